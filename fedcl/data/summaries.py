"""A stay's hourly inputs, summed up for each variable."""

import numpy as np
from numpy.typing import NDArray

from fedcl.data.events import HOURS

SUMMARIES = 12
_STAYS_AT_ONCE = 256


def summarise(hourly: NDArray[np.float16]) -> NDArray[np.float16]:
    """Stays by summaries by variables. All are 0 for a variable that was never measured."""
    pieces = np.split(hourly, range(_STAYS_AT_ONCE, len(hourly), _STAYS_AT_ONCE))
    return np.concatenate([_summarise(piece.astype(np.float32)) for piece in pieces])


def _summarise(hourly: NDArray[np.float32]) -> NDArray[np.float16]:
    values, flags = np.split(hourly, 2, axis=2)
    count, is_new = flags.sum(axis=1), flags > 0
    measured, last = count > 0, values[:, -1]
    mean = (values * flags).sum(axis=1) / count.clip(min=1)
    variance = ((values - mean[:, None]) ** 2 * flags).sum(axis=1) / count.clip(min=1)
    summaries = [
        *(last, np.abs(last), mean, np.abs(mean), np.sqrt(variance)),
        np.where(measured, values.min(axis=1, where=is_new, initial=np.inf), 0),
        np.where(measured, values.max(axis=1, where=is_new, initial=-np.inf), 0),
        values[:, : HOURS // 2].mean(axis=1),
        values[:, -HOURS // 4 :].mean(axis=1),
        measured,
        # How often staff measure says how worried they are.
        np.log1p(count) / 2,
        np.log1p(flags[:, HOURS // 2 :].sum(axis=1)) / 2,
    ]
    return np.stack(summaries, axis=1).astype(np.float16)
