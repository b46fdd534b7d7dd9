"""Scores for each label and their mean, with a bootstrap over patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse

from fedcl.data.labels import MACRO

Metric = Literal["auroc", "auprc", "sensitivity", "specificity"]
RANKING: tuple[Metric, ...] = ("auroc", "auprc")
AT_THRESHOLD: tuple[Metric, ...] = ("sensitivity", "specificity")
"""Where a probability above one half, a logit above 0, counts as a positive call."""
METRICS = (*RANKING, *AT_THRESHOLD)
CONFIDENCE = 0.95
_WEIGHTS_AT_ONCE = 1 << 20


class Score(BaseModel):
    """None stands for undefined: a label needs a positive and a negative sample."""

    label: str
    metric: Metric
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@dataclass(frozen=True)
class Predictions:
    """A model's logits for the labels that a site has, beside the truth."""

    labels: Sequence[str]
    targets: NDArray[np.float32]
    logits: NDArray[Any]
    patients: NDArray[np.intp]

    def of(self, chosen: NDArray[np.bool_]) -> Self:
        targets, logits, patients = self.targets[chosen], self.logits[chosen], self.patients[chosen]
        return replace(self, targets=targets, logits=logits, patients=patients)

    def scorable(self, at_least: int) -> Self:
        """Masks each label that fewer patients than this have, or lack."""
        enough = scorable(self.targets, self.patients, at_least)
        return replace(self, targets=np.where(enough, self.targets, np.nan))

    def by_label(self) -> Iterator[tuple[str, NDArray[np.bool_], NDArray[Any], NDArray[np.intp]]]:
        for label, targets, logits in zip(self.labels, self.targets.T, self.logits.T, strict=True):
            known = ~np.isnan(targets)
            if 0 < np.nansum(targets) < known.sum():
                yield label, targets[known] == 1, logits[known], self.patients[known]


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


class Ranking:
    """One label's samples, counted by patient at each score that a positive sample has.

    A resample only reweights patients, so its curves follow from a sparse product, unsorted.
    """

    def __init__(
        self, truth: NDArray[np.bool_], scores: NDArray[Any], patients: NDArray[np.intp], total: int
    ) -> None:
        thresholds = np.unique(-scores[truth])
        places = np.searchsorted(thresholds, -scores)

        def count(rows: NDArray[np.bool_], at: NDArray[np.intp] = places) -> Any:
            ones, shape = np.ones(rows.sum(), np.float32), (len(thresholds) + 1, total)
            return sparse.csr_array((ones, (at[rows], patients[rows])), shape)

        self._positives, self._negatives = count(truth), count(~truth)
        self._tied_negatives = count(~truth & np.isin(-scores, thresholds))
        self._correct = count(truth == (scores > 0), (~truth).astype(np.intp))[:2]

    def weighted(self, weights: NDArray[Any], metrics: Sequence[Metric] = METRICS) -> NDArray[Any]:
        """The metrics for each column of patient weights; NaN where a class is absent."""
        positives = self._positives @ weights
        at_or_above = _running_sum(self._negatives @ weights)
        classes = np.stack([positives.sum(axis=0), at_or_above[-1]], dtype=float)
        found: dict[Metric, NDArray[Any]] = {}
        with np.errstate(invalid="ignore"):
            above = at_or_above - self._tied_negatives @ weights / 2
            found["auroc"] = 1 - (positives * above).sum(axis=0, dtype=float) / classes.prod(axis=0)
            if "auprc" in metrics:
                so_far = _running_sum(positives)
                precision = so_far / np.maximum(so_far + at_or_above, 1)
                found["auprc"] = (positives * precision).sum(axis=0, dtype=float) / classes[0]
            if set(AT_THRESHOLD) & set(metrics):
                found |= zip(AT_THRESHOLD, self._correct @ weights / classes, strict=True)
        return np.where(classes.all(axis=0), [found[metric] for metric in metrics], np.nan)


def _running_sum(rows: NDArray[Any]) -> NDArray[Any]:
    return torch.from_numpy(rows).cumsum(dim=0).numpy()


def score_labels(
    predictions: Predictions, resamples: int, seed: int, metrics: Sequence[Metric] = RANKING
) -> list[Score]:
    """Scores for each label, then `macro`: the mean over the labels that are defined."""
    values, draws = _values_and_draws(predictions, resamples, seed, metrics)
    results = []
    for label in (*predictions.labels, MACRO):
        for index, metric in enumerate(metrics):
            low, high = interval(draws[label][index]) if label in draws else (None, None)
            value = float(values[label][index]) if label in values else None
            results.append(Score(label=label, metric=metric, value=value, ci_low=low, ci_high=high))
    return results


def macro_draws(predictions: Predictions, resamples: int, seed: int) -> tuple[float, ...]:
    """The macro AUROC of each resample."""
    _, draws = _values_and_draws(predictions, resamples, seed, ["auroc"])
    return tuple(draws[MACRO][0].round(4).tolist()) if draws else ()


def _values_and_draws(
    predictions: Predictions, resamples: int, seed: int, metrics: Sequence[Metric]
) -> tuple[dict[str, list[float]], dict[str, NDArray[np.float64]]]:
    ids, numbers = np.unique(predictions.patients, return_inverse=True)
    values, rankings = {}, []
    for label, truth, logits, patients in replace(predictions, patients=numbers).by_label():
        values[label] = [_value(metric, truth, logits) for metric in metrics]
        rankings.append(Ranking(truth, logits, patients, len(ids)))

    draws: dict[str, NDArray[np.float64]] = {}
    if values:
        points = np.array(list(values.values()))
        if resamples:
            chunks = [
                [ranking.weighted(weights, metrics) for ranking in rankings]
                for weights in _resampled_weights(len(ids), resamples, seed)
            ]
            resampled = np.concatenate(chunks, axis=-1)
            draws = dict(zip(values, resampled, strict=True))
            # A label undefined in a resample keeps its point value, so the mean keeps its labels.
            draws[MACRO] = np.where(np.isnan(resampled), points[..., None], resampled).mean(axis=0)
        values[MACRO] = list(points.mean(axis=0))
    return values, draws


def _value(metric: Metric, truth: NDArray[np.bool_], logits: NDArray[Any]) -> float:
    from sklearn.metrics import average_precision_score, roc_auc_score  # It takes a second.

    if metric in RANKING:
        return float(
            (roc_auc_score if metric == "auroc" else average_precision_score)(truth, logits)
        )
    return float(np.mean(logits[truth] > 0 if metric == "sensitivity" else logits[~truth] <= 0))


def _resampled_weights(patients: int, resamples: int, seed: int) -> Iterator[NDArray[np.float32]]:
    """Patients by resamples. Single precision holds the counts exactly, and is twice as quick."""
    generator, at_once = np.random.default_rng(seed), min(_WEIGHTS_AT_ONCE // patients + 16, 500)
    for start in range(0, resamples, at_once):
        drawn = generator.integers(patients, size=(min(at_once, resamples - start), patients))
        yield np.stack([np.bincount(row, minlength=patients) for row in drawn], 1, dtype=np.float32)


def interval(draws: NDArray[np.float64]) -> tuple[float | None, float | None]:
    defined = draws[~np.isnan(draws)]
    if not len(defined):
        return None, None
    low, high = np.quantile(defined, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
