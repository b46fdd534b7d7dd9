"""A hospital's data, opened as training needs it."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.demographics import groups_of
from fedcl.data.reader import find_reader
from fedcl.data.samples import Samples
from fedcl.data.splits import SPLITS, TRAIN, assign_splits, draw_patients, patient_lots
from fedcl.data.tables import name_key
from fedcl.errors import DataError
from fedcl.hashing import digest
from fedcl.learning.task import Task
from fedcl.progress import Report, unreported


def read_samples(site: SiteConfig, task: Task) -> Cohort:
    """All that the site file selects, with or without a label."""
    read = find_reader(site, task.name)
    if not site.path.exists():
        raise DataError(f"{site.path}: does not exist (the path of site {site.name!r})")
    cohort = read(site)
    if cohort.rows.empty:
        raise DataError(f"{site.path}: the reader {site.reader} found no sample")
    if site.select.part:
        part, parts = site.select.part
        elsewhere = patient_lots(cohort.rows["patient"], "part") % parts != part - 1
        cohort = cohort.drop(pd.Series(elsewhere, cohort.rows.index), "patient in another part")
    return task.select(cohort, site)


def read_cohort(site: SiteConfig, task: Task) -> Cohort:
    cohort = read_samples(site, task)
    cohort = cohort.drop(cohort.targets.isna().all(axis=1), "no known label")
    return replace(cohort, targets=cohort.targets.dropna(axis=1, how="all").sort_index(axis=1))


class Holding:
    def __init__(self, site: SiteConfig, task: Task, report: Report = unreported) -> None:
        self.site = site
        self.cohort = read_cohort(site, task)
        # Drawn first, so that a bad split is refused before hours of decoding, not after.
        self.reference_splits = self.splits(seed=0)
        self.inputs, self._inputs_digest = task.load_inputs(self.cohort, report)

    def splits(self, seed: int) -> "pd.Series[str]":
        return assign_splits(self.cohort, self.site.split, seed)

    def obstacle(self) -> str | None:
        """Why a study cannot use this site, if it cannot."""
        splits = self.reference_splits
        if (splits == TRAIN).sum() >= 2 and splits.nunique() == len(SPLITS):
            return None
        return (
            f"{self.cohort.source}: too few patients ({self.cohort.rows['patient'].nunique()}) "
            "to leave two training samples beside the validation and test splits"
        )

    @cached_property
    def fingerprint(self) -> str:
        """One digest of all that determines training and scores here."""
        targets = self.cohort.targets
        return digest(
            self._inputs_digest,
            self.cohort.rows["patient"].tolist(),
            self.reference_splits.tolist(),
            self.site.split.model_dump(),
            targets.columns.tolist(),
            hashlib.sha256(targets.fillna(-1).to_numpy(np.int8).tobytes()).hexdigest(),
        )

    @cached_property
    def groups(self) -> pd.DataFrame:
        return groups_of(self.cohort)

    @property
    def groups_digest(self) -> str:
        """Apart from the fingerprint, as a corrected age calls for no new training."""
        return digest(self.fingerprint, self.groups.to_numpy(bool).tobytes().hex())

    def has_labels(self, labels: Sequence[str]) -> list[bool]:
        own = {name_key(label) for label in self.cohort.targets.columns}
        return [name_key(label) in own for label in labels]

    def samples(self, split: str, labels: Sequence[str], seed: int, share: float = 1.0) -> Samples:
        """A split, or a share of its patients, with one target column for each of `labels`."""
        patients = self.cohort.rows["patient"]
        chosen = self.splits(seed) == split
        if share < 1:
            count = math.ceil(round(share * patients[chosen].nunique(), 6))
            chosen &= patients.isin(
                patients[chosen][draw_patients(patients[chosen], count, "share", seed)]
            )
        targets = self.cohort.targets.rename(columns=name_key)
        everything = Samples(
            self.inputs,
            np.arange(len(patients)),
            targets.reindex(columns=[name_key(label) for label in labels]).to_numpy(np.float32),
            pd.factorize(patients)[0],
        )
        return everything.subset(chosen.to_numpy())
