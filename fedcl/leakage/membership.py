"""How well a score tells a site's training patients from its test patients."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from fedcl.learning.metrics import CONFIDENCE

FALSE_POSITIVE_RATE = 0.01
RESAMPLES = 1000


def separation(members: NDArray[Any], others: NDArray[Any]) -> dict[str, float]:
    """AUC and true-positive rate, with intervals over patients. A high score says "member".

    The rate is blank with fewer than 199 others, whose top hundredth would be a guess.
    """
    with warnings.catch_warnings(action="ignore"):  # Of the blank rate.
        low, high = stats.bootstrap(
            (members, others),
            _auc_and_rate,
            n_resamples=RESAMPLES,
            batch=50,
            confidence_level=CONFIDENCE,
            method="percentile",
            rng=np.random.default_rng(0),
        ).confidence_interval
    return {
        f"{measure}{bound}": float(values[index])
        for index, measure in enumerate(("auc", "tpr"))
        for bound, values in (("", _auc_and_rate(members, others)), ("_low", low), ("_high", high))
    }


def _auc_and_rate(members: NDArray[Any], others: NDArray[Any], axis: int = -1) -> NDArray[Any]:
    wins = stats.mannwhitneyu(members, others, axis=axis, method="asymptotic").statistic
    # A new non-member tops the k-th highest of n with the chance k / (n + 1).
    rank = int(FALSE_POSITIVE_RATE * (others.shape[axis] + 1))
    threshold = np.sort(others, axis).take([-rank], axis)
    found = np.where(rank >= 2, (members > threshold).mean(axis=axis), np.nan)
    return np.stack([wins / (members.shape[axis] * others.shape[axis]), found])
