"""Scores for each label and their mean, with a bootstrap over patients."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

from fedcl.data.labels import MACRO

Metric = Literal["auroc", "auprc", "sensitivity", "specificity"]
RANKING: tuple[Metric, ...] = ("auroc", "auprc")
AT_THRESHOLD: tuple[Metric, ...] = ("sensitivity", "specificity")
"""Where a probability above one half, a logit above 0, counts as a positive call."""
METRICS = (*RANKING, *AT_THRESHOLD)
CONFIDENCE = 0.95
_RESAMPLES_AT_ONCE = 100


class Score(BaseModel):
    """None stands for undefined: a label needs a positive and a negative sample."""

    label: str
    metric: Metric
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


class Ranking:
    """One label's samples, counted by patient at each score that a positive sample has.

    A resample only reweights patients, so its curves follow from a sparse product, unsorted.
    """

    def __init__(
        self, truth: NDArray[np.bool_], scores: NDArray[Any], patients: NDArray[np.intp], total: int
    ) -> None:
        thresholds = np.unique(-scores[truth])

        def count(rows: NDArray[np.bool_], side: Literal["left", "right"]) -> Any:
            places = np.searchsorted(thresholds, -scores[rows], side), patients[rows]
            return sparse.csr_array((np.ones(rows.sum()), places), (len(thresholds) + 1, total))

        self._positives = count(truth, "left")
        self._negatives_from = count(~truth, "left")
        self._negatives_after = count(~truth, "right")
        called = scores > 0
        self._correct = np.stack(
            [
                np.bincount(patients[rows], minlength=total)
                for rows in (truth & called, ~truth & ~called)
            ]
        )

    def weighted(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """The `METRICS` for each column of patient weights; NaN where a class is absent."""
        positives = self._positives @ weights
        at_or_above = np.cumsum(self._negatives_from @ weights, axis=0)
        above = np.cumsum(self._negatives_after @ weights, axis=0)
        found = np.cumsum(positives, axis=0)
        pairs = found[-1] * above[-1]
        with np.errstate(invalid="ignore"):
            auroc = 1 - (positives * (above + at_or_above)).sum(axis=0) / (2 * pairs)
            precision = found / np.maximum(found + at_or_above, 1)
            auprc = (positives * precision).sum(axis=0) / found[-1]
            shares = self._correct @ weights / np.stack([found[-1], above[-1]])
        return np.where(pairs > 0, [auroc, auprc, *shares], np.nan)


def scorable(
    targets: NDArray[np.float32], patients: NDArray[np.intp], at_least: int
) -> NDArray[np.bool_]:
    """For each label, whether enough patients have it and enough do not."""
    return np.array(
        [
            min(len(np.unique(patients[column == value])) for value in (0, 1)) >= at_least
            for column in targets.T
        ]
    )


def score_labels(
    labels: Sequence[str],
    targets: NDArray[np.float32],
    scores: NDArray[Any],
    patients: NDArray[np.intp],
    resamples: int,
    seed: int,
    metrics: Sequence[Metric] = RANKING,
) -> list[Score]:
    """Scores for each label, then `macro`: the mean over the labels that are defined."""
    values, draws = _values_and_draws(labels, targets, scores, patients, resamples, seed)
    results = []
    for label in (*labels, MACRO):
        for metric in metrics:
            index = METRICS.index(metric)
            low, high = interval(draws[label][index]) if label in draws else (None, None)
            value = float(values[label][index]) if label in values else None
            results.append(Score(label=label, metric=metric, value=value, ci_low=low, ci_high=high))
    return results


def macro_draws(
    labels: Sequence[str],
    targets: NDArray[np.float32],
    scores: NDArray[Any],
    patients: NDArray[np.intp],
    resamples: int,
    seed: int,
) -> tuple[float, ...]:
    """The macro AUROC of each resample."""
    _, draws = _values_and_draws(labels, targets, scores, patients, resamples, seed)
    return tuple(draws[MACRO][METRICS.index("auroc")].round(4).tolist()) if draws else ()


def _values_and_draws(
    labels: Sequence[str],
    targets: NDArray[np.float32],
    scores: NDArray[Any],
    patients: NDArray[np.intp],
    resamples: int,
    seed: int,
) -> tuple[dict[str, list[float]], dict[str, NDArray[np.float64]]]:
    ids, patients = np.unique(patients, return_inverse=True)
    values, rankings = {}, []
    for column, label in enumerate(labels):
        known = ~np.isnan(targets[:, column])
        truth, predicted = targets[known, column] == 1, scores[known, column]
        if truth.any() and not truth.all():
            values[label] = [f(truth, predicted) for f in (roc_auc_score, average_precision_score)]
            values[label] += [np.mean(predicted[truth] > 0), np.mean(predicted[~truth] <= 0)]
            rankings.append(Ranking(truth, predicted, patients[known], len(ids)))

    draws: dict[str, NDArray[np.float64]] = {}
    if values:
        points = np.array(list(values.values()))
        if resamples:
            resampled = _bootstrap(rankings, len(ids), resamples, seed)
            draws = dict(zip(values, resampled, strict=True))
            # A label undefined in a resample keeps its point value, so the mean keeps its labels.
            draws[MACRO] = np.where(np.isnan(resampled), points[..., None], resampled).mean(axis=0)
        values[MACRO] = list(points.mean(axis=0))
    return values, draws


def _bootstrap(
    rankings: list[Ranking], patients: int, resamples: int, seed: int
) -> NDArray[np.float64]:
    """Labels by metrics by resamples."""
    generator = np.random.default_rng(seed)
    chunks = []
    for start in range(0, resamples, _RESAMPLES_AT_ONCE):
        drawn = generator.integers(
            patients, size=(min(_RESAMPLES_AT_ONCE, resamples - start), patients)
        )
        weights = np.stack([np.bincount(row, minlength=patients) for row in drawn], 1, dtype=float)
        chunks.append([ranking.weighted(weights) for ranking in rankings])
    return np.concatenate(chunks, axis=-1)


def interval(draws: NDArray[np.float64]) -> tuple[float | None, float | None]:
    defined = draws[~np.isnan(draws)]
    if not len(defined):
        return None, None
    low, high = np.quantile(defined, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
