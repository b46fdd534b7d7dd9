"""What a report needs of a final model beyond its scores. All of it is over groups of patients."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from scipy.special import expit

from fedcl.learning.metrics import Predictions, score_labels

MAX_BINS = 20
PATIENTS_IN_A_BIN = 10
PATIENTS_IN_A_GROUP = 20
OF_EACH_CLASS = 5
"""Patients behind a group's score or a threshold."""
_GROUP_RESAMPLES = 200
# A grid, so that a threshold is no patient's own score.
_THRESHOLDS = np.linspace(-12, 12, 2401)

Fraction = Annotated[float, Field(ge=0, le=1)]


class Bin(BaseModel):
    """Samples with similar probabilities."""

    label: str
    probability: Fraction
    samples: PositiveInt
    positives: NonNegativeInt


class Group(BaseModel):
    group: str
    patients: PositiveInt
    labels: PositiveInt
    auroc: Fraction
    ci_low: float | None
    ci_high: float | None


class Details(BaseModel):
    bins: tuple[Bin, ...] = ()
    groups: tuple[Group, ...] = ()
    draws: tuple[Fraction, ...] = ()
    """The macro AUROC in resamples of the patients that are the same for every model."""
    thresholds: dict[str, Fraction] = Field(default_factory=dict)


def bin_predictions(predictions: Predictions, at_least: int) -> Iterator[Bin]:
    """As many bins of about equal size as leave enough patients in each."""
    at_least = max(at_least, PATIENTS_IN_A_BIN)
    for label, truth, logits, patients in predictions.by_label():
        for count in range(min(MAX_BINS, len(truth) // at_least), 1, -1):
            places = np.searchsorted(np.quantile(logits, np.arange(1, count) / count), logits)
            bins = [places == place for place in np.unique(places)]
            if all(len(np.unique(patients[members])) >= at_least for members in bins):
                for members in bins:
                    yield Bin(
                        label=label,
                        probability=float(f"{expit(logits[members]).mean():.3g}"),
                        samples=int(members.sum()),
                        positives=int(truth[members].sum()),
                    )
                break


def score_groups(
    predictions: Predictions,
    groups: Mapping[Any, NDArray[np.bool_]],
    min_patients: int,
    min_scored: int,
    resamples: int,
) -> Iterator[Group]:
    for name, members in groups.items():
        part = predictions.of(members).scorable(max(min_scored, OF_EACH_CLASS))
        patients, labels = len(np.unique(part.patients)), len(list(part.by_label()))
        if labels and patients >= max(min_patients, PATIENTS_IN_A_GROUP):
            macro = score_labels(part, min(resamples, _GROUP_RESAMPLES), 0, ["auroc"])[-1]
            interval = macro.model_dump(include={"ci_low", "ci_high"})
            auroc = min(macro.value or 0, 1)
            yield Group(group=name, patients=patients, labels=labels, auroc=auroc, **interval)


def choose_thresholds(predictions: Predictions) -> dict[str, float]:
    """For each label, the probability at which sensitivity plus specificity is greatest."""
    thresholds = {}
    for label, truth, logits, _ in predictions.scorable(OF_EACH_CLASS).by_label():
        missed, cleared = (
            np.searchsorted(np.sort(part), _THRESHOLDS) / len(part)
            for part in (logits[truth], logits[~truth])
        )
        if (gain := (cleared - missed).max()) > 0:
            best = np.flatnonzero(np.isclose(cleared - missed, gain))
            thresholds[label] = float(f"{expit(_THRESHOLDS[best[len(best) // 2]]):.6g}")
    return thresholds
