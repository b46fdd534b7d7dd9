"""How well a score tells a site's training patients from its test patients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from fedcl.learning.metrics import CONFIDENCE

FALSE_POSITIVE_RATE = 0.01
RESAMPLES = 1000


def separation(members: NDArray[Any], others: NDArray[Any]) -> dict[str, float]:
    """AUC and true-positive rate, with intervals over patients. A high score says "member"."""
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
    threshold = np.quantile(others, 1 - FALSE_POSITIVE_RATE, axis, method="higher", keepdims=True)
    found = (members > threshold).mean(axis=axis)
    return np.stack([wins / (members.shape[axis] * others.shape[axis]), found])
