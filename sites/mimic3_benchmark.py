"""The mortality task as the MIMIC-III benchmark (Harutyunyan et al., 2019) writes it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import cached_cohort, closing_the_window, make_events, melt, read_values
from fedcl.data.many_tables import join_tables
from fedcl.data.reader import icu_reader
from fedcl.data.splits import TEST, TRAIN, VALIDATION
from fedcl.data.stays import read_outcomes
from fedcl.data.tables import read_table
from fedcl.data.values import read_hours
from fedcl.errors import DataError, listing

COLUMNS = {
    "Capillary refill rate": "Capillary refill",
    "Diastolic blood pressure": "Diastolic blood pressure",
    "Fraction inspired oxygen": "FiO2",
    "Glascow coma scale eye opening": "GCS eye",
    "Glascow coma scale motor response": "GCS motor",
    "Glascow coma scale total": "GCS total",
    "Glascow coma scale verbal response": "GCS verbal",
    "Glucose": "Glucose",
    "Heart Rate": "Heart rate",
    "Height": "Height",
    "Mean blood pressure": "Mean blood pressure",
    "Oxygen saturation": "Oxygen saturation",
    "Respiratory rate": "Respiratory rate",
    "Systolic blood pressure": "Systolic blood pressure",
    "Temperature": "Temperature",
    "Weight": "Weight",
    "pH": "pH",
}
_EPISODE = r"^(?P<patient>\d+)_episode(?P<episode>\d+)_timeseries\.csv$"
_FIO2_DIVIDED_TWICE = 0.0101


@icu_reader("select.episode")
def read(site: SiteConfig) -> Cohort:
    lists = _find_lists(site.path)
    files = [*lists.values(), *sorted(site.path.glob("t*/*_timeseries.csv"), key=str)]
    return cached_cohort(site.path, files, "benchmark", lambda: _read(site.path, lists))


def _find_lists(folder: Path) -> dict[str, Path]:
    names = {TRAIN: "train", VALIDATION: "val", TEST: "test"}
    outer = {split: folder / f"{name}_listfile.csv" for split, name in names.items()}
    inner = {split: folder / split / "listfile.csv" for split in (TRAIN, TEST)}
    for lists in outer, inner:
        if all(path.is_file() for path in lists.values()):
            return lists
    raise DataError(f"{folder}: expected a folder holding train/listfile.csv and test/listfile.csv")


def _read(folder: Path, lists: dict[str, Path]) -> Cohort:
    listed, outcomes = [], []
    for split, path in lists.items():
        table = read_table(path, ["stay", "y_true"])
        names = table.unique("stay").str.lower()
        parts = names.str.extract(_EPISODE)
        table.refuse(parts["patient"].isna(), names, "does not name an episode's file")
        listed.append(parts.astype({"episode": int}).assign(stay=names, split=split))
        outcomes.append(read_outcomes(table, "y_true"))
    rows = pd.concat(listed, ignore_index=True)
    if twice := rows["stay"][rows["stay"].duplicated()].tolist():
        raise DataError(f"{folder}: in more than one list file: {listing(twice)}")
    paths = pd.Series(
        folder / (TEST if split == TEST else TRAIN) / name
        for name, split in zip(rows["stay"], rows["split"], strict=True)
    )
    cohort = Cohort(folder, rows, pd.concat(outcomes, ignore_index=True))
    cohort = cohort.drop(~paths.map(Path.is_file), "missing file")
    stay_of = {paths[stay]: stay for stay in cohort.rows.index}

    table = join_tables(folder, ((p, p.read_bytes()) for p in stay_of), ["Hours", *COLUMNS])
    stays = np.array([stay_of[file] for file in table.files])[table.file_of]
    hours = closing_the_window(read_hours(table, table["Hours"]))
    texts, columns = melt(table, list(COLUMNS))
    variables = pd.Categorical(list(COLUMNS.values())).take(columns)
    values = read_values(table, texts, variables)
    # The benchmark divides FiO2 by 100 even where it is a fraction already.
    values[(variables == "FiO2") & (values < _FIO2_DIVIDED_TWICE)] *= 100
    events = make_events(stays[texts.index], hours[texts.index], variables, values)
    return replace(cohort, events=events)
