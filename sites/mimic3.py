"""The raw tables of MIMIC-III, with the cohort of the benchmark by Harutyunyan et al. (2019)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import (
    cached_cohort,
    closing_the_window,
    join_events,
    make_events,
    read_values,
)
from fedcl.data.large_tables import scan_table
from fedcl.data.reader import icu_reader
from fedcl.data.stays import drop_short_stays, drop_unmeasured_stays, number_episodes
from fedcl.data.tables import Table, read_table
from fedcl.data.values import hours_between, is_blank, read_dates, read_numbers
from fedcl.data.variables import MORTALITY
from fedcl.errors import DataError

# Unlike the benchmark's list, this has no urine or other fluid, and it has CareVue's set FiO2 (190)
# and MetaVision's capillary refill.
_ITEMS = {
    ("Capillary refill", "1 if slow"): "115 3348 8377 223951 224308",
    ("Diastolic blood pressure", "mmHg"): (
        "8368 8440 8441 8502 8503 8504 8506 8507 8555 220051 220180 224643 225310"
    ),
    ("FiO2", "fraction"): "189 190 727 3420 3422 223835",
    ("GCS eye", "points"): "184 220739",
    ("GCS motor", "points"): "454 223901",
    ("GCS total", "points"): "198",
    ("GCS verbal", "points"): "723 223900",
    ("Glucose", "mg/dL"): "807 811 1529 3745 50809 50931 220621 225664 226537",
    ("Heart rate", "/min"): "211 220045",
    ("Height", "cm"): "226730",
    ("Height", "in"): "1394 226707",
    ("Mean blood pressure", "mmHg"): (
        "52 224 456 3312 3314 3316 3320 3322 6702 220052 220181 224322 225312"
    ),
    ("Oxygen saturation", "%"): "646 834 8498 50817 220227 220277",
    ("Respiratory rate", "/min"): "614 615 618 651 3603 220210 224422 224689 224690",
    ("Systolic blood pressure", "mmHg"): (
        "51 442 455 3313 3315 3317 3321 3323 6701 220050 220179 224167 225309 227243"
    ),
    ("Temperature", "°C"): "676 677 3655 223762",
    ("Temperature", "°F"): "678 679 3654 223761",
    ("Weight", "kg"): "763 3580 3693 224639 226512",
    ("Weight", "lb"): "3581 226531",
    ("Weight", "oz"): "3582",
    ("pH", "pH"): "780 860 1126 1673 3839 4202 4753 50820 220274 223830",
}
ITEMS = (
    pd.DataFrame(
        [(item, *meaning) for meaning, items in _ITEMS.items() for item in items.split()],
        columns=["item", "variable", "unit"],
    )
    .set_index("item")
    .astype("category")
)
_TABLES = ("PATIENTS", "ADMISSIONS", "ICUSTAYS", "CHARTEVENTS", "LABEVENTS")
_ICU_TYPES = {"CCU": 1, "CSRU": 2, "MICU": 3, "SICU": 4, "TSICU": 4}
_HOURS_IN_A_YEAR = 24 * 365
_ADULT, _OLDEST = 18, 90  # Ages over 89 are published as about 300.


@icu_reader("select.episode", "select.icu_type")
def read(site: SiteConfig) -> Cohort:
    present = {path.name.upper(): path for path in site.path.glob("*")}
    files = {}
    for name in _TABLES:
        if not (file := present.get(f"{name}.CSV") or present.get(f"{name}.CSV.GZ")):
            raise DataError(f"{site.path}: expected a folder holding {name}.csv or {name}.csv.gz")
        files[name] = file
    return cached_cohort(site.path, files.values(), "mimic3", lambda: _read(site.path, files))


def _read(source: Path, files: dict[str, Path]) -> Cohort:
    cohort = _select(source, _stays(files))
    stays = cohort.rows
    charted = join_events(
        [*_events(files["CHARTEVENTS"], stays, "error"), *_events(files["LABEVENTS"], stays)]
    )
    described = [
        make_events(known.index, np.zeros(len(known)), [name] * len(known), known.to_numpy())
        for name in ("Age", "Sex")
        if len(known := stays[name].dropna())
    ]
    cohort = drop_unmeasured_stays(cohort, charted)
    rows = cohort.rows[["patient", "stay", "episode", "icu_type"]]
    return replace(cohort, rows=rows, events=join_events([charted, *described]))


def _stays(files: dict[str, Path]) -> pd.DataFrame:
    """Every ICU stay, with what the other tables say of it."""
    wards = ["first_careunit", "last_careunit", "first_wardid", "last_wardid"]
    icu = read_table(
        files["ICUSTAYS"], ["subject_id", "hadm_id", "icustay_id", "intime", "los", *wards]
    )
    admissions = read_table(files["ADMISSIONS"], ["hadm_id", "admittime", "dischtime", "deathtime"])
    patients = read_table(files["PATIENTS"], ["subject_id", "gender", "dob", "dod"])
    admission, patient = _places(icu, admissions, "hadm_id"), _places(icu, patients, "subject_id")
    entered, admitted, discharged, died_there, born, died = read_dates(
        (icu, icu.filled("intime")),
        *((admissions, admissions[name]) for name in ("admittime", "dischtime", "deathtime")),
        *((patients, patients[name]) for name in ("dob", "dod")),
    )
    deaths = np.stack([died_there[admission], died[patient]])
    in_hospital = (admitted[admission] <= deaths) & (deaths <= discharged[admission])
    first_unit, last_unit, first_ward, last_ward = (icu[name].str.upper() for name in wards)
    return pd.DataFrame(
        {
            "patient": icu.identifiers("subject_id"),
            "stay": icu.unique_identifiers("icustay_id"),
            "admission": icu.identifiers("hadm_id"),
            "entered": entered,
            "hours": 24 * read_numbers(icu, icu["los"]),
            "moved": (first_unit != last_unit) | (first_ward != last_ward),
            "icu_type": first_unit.map(_ICU_TYPES),
            "Age": np.minimum(hours_between(born[patient], entered) / _HOURS_IN_A_YEAR, _OLDEST),
            "Sex": patients["gender"].str.upper().map({"M": 1, "F": 0}).to_numpy(float)[patient],
            MORTALITY: in_hospital.any(axis=0).astype(np.float32),
        }
    )


def _places(table: Table, other: Table, key: str) -> np.ndarray:
    places = pd.Index(other.unique_identifiers(key)).get_indexer(pd.Index(table.identifiers(key)))
    table.refuse(pd.Series(places < 0, table.cells.index), table[key], f"is not in {other.path}")
    return np.asarray(places)


def _select(source: Path, stays: pd.DataFrame) -> Cohort:
    """In the benchmark's order, on which its cohort and its episode numbers depend."""
    cohort = Cohort(source, stays, stays[[MORTALITY]])
    cohort = cohort.drop(stays["moved"], "transferred between wards or units")
    several = cohort.rows["admission"].duplicated(keep=False)
    cohort = cohort.drop(several, "several ICU stays in the admission")
    cohort = cohort.drop(~(stays["Age"] >= _ADULT), f"younger than {_ADULT}")
    rows = cohort.rows.assign(episode=number_episodes(cohort.rows, cohort.rows["entered"]))
    return drop_short_stays(replace(cohort, rows=rows), rows["hours"])


def _events(path: Path, stays: pd.DataFrame, *flags: str) -> Iterator[pd.DataFrame]:
    """The stays' measurements, without those for which a column in `flags` is 1."""
    admissions = pd.Index(stays["admission"])
    columns = ["hadm_id", "itemid", "charttime", "value", *flags]
    for table in scan_table(
        path, columns, {"itemid": list(ITEMS.index), "hadm_id": list(admissions)}
    ):
        usable = ~is_blank(table["value"]) & ~is_blank(table["charttime"])
        for flag in flags:
            usable &= read_numbers(table, table[flag]) != 1
        if not usable.any():
            continue
        table = table.part(table.cells.index[usable])
        places = admissions.get_indexer(pd.Index(table.identifiers("hadm_id")))
        items = ITEMS.index.get_indexer(pd.Index(table.identifiers("itemid")))
        variables, units = (pd.Categorical(ITEMS[name]).take(items) for name in ITEMS)
        (charted,) = read_dates((table, table["charttime"]))
        hours = closing_the_window(hours_between(stays["entered"].to_numpy()[places], charted))
        values = read_values(table, table["value"], variables)
        yield make_events(stays.index[places], hours, variables, values, units)
