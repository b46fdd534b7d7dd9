"""From cleaned measurements to the model's inputs: one step for each hour of a stay."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.data.events import HOURS
from fedcl.data.variables import Vocabulary, scaled

CLIP = 5.0
_GCS_PARTS = ("GCS eye", "GCS motor", "GCS verbal")


def hourly_inputs(
    events: pd.DataFrame, stays: "pd.Index[int]", vocabulary: Vocabulary
) -> NDArray[np.float16]:
    """Stays by hours by inputs: each variable's latest scaled value, then whether it is new.

    A variable is 0, its typical value, until it is first measured.
    """
    hours, values = events["hour"].to_numpy(), events["value"].to_numpy()
    slots = stays.get_indexer(pd.Index(events["stay"])) * HOURS + hours.astype(int)
    rows_of = events.groupby("variable", observed=True).indices
    size = len(stays) * HOURS

    def binned(name: str) -> NDArray[np.float64]:
        """NaN for an hour without a value. Values at one time are averaged."""
        rows = np.asarray(rows_of.get(name, []), dtype=np.intp)
        if not vocabulary[name].summed:
            latest = np.zeros(size)
            np.maximum.at(latest, slots[rows], hours[rows])
            rows = rows[hours[rows] == latest[slots[rows]]]
        counts = np.bincount(slots[rows], minlength=size)
        divisors = np.minimum(counts, 1) if vocabulary[name].summed else counts
        with np.errstate(invalid="ignore"):
            return np.asarray(np.bincount(slots[rows], values[rows], minlength=size) / divisors)

    inputs = np.zeros((2, len(vocabulary), len(stays), HOURS), np.float16)
    for place, (name, variable) in enumerate(vocabulary.items()):
        grid = binned(name)
        if name == "GCS total":  # Some systems chart only its parts.
            grid = np.where(np.isnan(grid), sum(binned(part) for part in _GCS_PARTS), grid)
        grid = grid.reshape(len(stays), HOURS)
        is_new = ~np.isnan(grid)
        grid[is_new] = scaled(grid[is_new], variable).clip(-CLIP, CLIP)
        grid[~is_new] = 0
        last_measured = np.maximum.accumulate(is_new * np.arange(HOURS), axis=1)
        inputs[0, place] = np.take_along_axis(grid, last_measured, axis=1)
        inputs[1, place] = is_new
    return np.ascontiguousarray(inputs.reshape(-1, len(stays), HOURS).transpose(1, 2, 0))
