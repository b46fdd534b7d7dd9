"""Splitting by patient. A patient's place depends on their id, never on the row order."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.config.site import SplitSettings
from fedcl.data.cohort import Cohort
from fedcl.data.problems import complain
from fedcl.data.tables import Table
from fedcl.errors import listing
from fedcl.hashing import derive_seed

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")

_SPELLINGS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}


def read_split_column(table: Table) -> "pd.Series[str]":
    column = table["split"]
    splits = column.str.lower().map(_SPELLINGS)
    table.refuse(splits.isna(), column, "must be train, validation or test")
    return splits


def patient_lots(patients: Iterable[str], *purpose: object) -> NDArray[np.uint64]:
    """A random number for each patient that is fixed by their id and the purpose."""
    ids = np.array(list(patients), dtype=object)
    lots = pd.util.hash_array(ids, hash_key=f"{derive_seed(*purpose):016x}")
    return np.asarray(lots, dtype=np.uint64)


def draw_patients(patients: "pd.Series[str]", count: int, *purpose: object) -> "pd.Series[bool]":
    """Mark the rows of `count` patients. A smaller draw is part of a larger one."""
    ids = patients.drop_duplicates()
    return patients.isin(ids.iloc[np.argsort(patient_lots(ids, *purpose))[:count]])


def assign_splits(cohort: Cohort, settings: SplitSettings, seed: int) -> "pd.Series[str]":
    """Keep the supplied splits and draw the others: test once for all seeds, validation anew."""
    rows = cohort.rows if cohort.population is None else cohort.population
    patients = rows["patient"]
    splits = pd.Series(TRAIN, index=patients.index)
    if settings.official and "split" in rows:
        splits = rows["split"].copy()
        _refuse_overlap(patients, splits, cohort.source)

    groups = [patients]
    if cohort.population is not None:  # The few who come back often get their share too.
        last_episode = rows["episode"].groupby(patients).transform("max").clip(upper=3)
        groups = [group for _, group in patients.groupby(last_episode)]
    draws = [(TEST, settings.test, None), (VALIDATION, settings.validation, seed)]
    for split, share, repeat in draws:
        for group in () if (splits == split).any() else groups:
            pool = group[splits.loc[group.index] == TRAIN]
            # The share is of all patients, unless a large supplied split leaves too few.
            count = round(share * group.nunique())
            if count >= pool.nunique():
                count = round(share * pool.nunique())
            drawn = draw_patients(pool, max(count, 1), split, settings.seed, repeat)
            splits.loc[pool.index[drawn]] = split
    return splits.loc[cohort.rows.index]


def _refuse_overlap(patients: "pd.Series[str]", splits: "pd.Series[str]", source: Path) -> None:
    counts = splits.groupby(patients).nunique()
    if overlapping := list(counts.index[counts > 1]):
        complain(
            f"{source}: the supplied split puts patients in more than one part: "
            f"{listing(overlapping)}; mend it, or set official = false under [split]"
        )
