"""The PhysioNet/CinC Challenge 2012: a text file for each stay, in folders or archives."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import cached_cohort, closing_the_window, make_events
from fedcl.data.many_tables import JoinedTable, join_tables
from fedcl.data.reader import icu_reader
from fedcl.data.splits import TEST, TRAIN
from fedcl.data.stays import drop_unmeasured_stays, read_outcomes
from fedcl.data.tables import explained, name_key, read_table
from fedcl.data.values import is_blank, read_hours, read_numbers
from fedcl.data.variables import MORTALITY
from fedcl.errors import DataError, listing

MAX_RECORD_BYTES = 1 << 20
UNKNOWN = -1
PARAMETERS = {
    **{name: name for name in ("Age", "Height", "Weight", "Albumin", "ALT", "AST", "Bilirubin")},
    **{name: name for name in ("Cholesterol", "Creatinine", "FiO2", "Glucose", "Lactate")},
    **{name: name for name in ("PaCO2", "PaO2", "pH", "Platelets")},
    **dict.fromkeys(["DiasABP", "NIDiasABP"], "Diastolic blood pressure"),
    **dict.fromkeys(["MAP", "NIMAP"], "Mean blood pressure"),
    **dict.fromkeys(["SysABP", "NISysABP"], "Systolic blood pressure"),
    "ALP": "Alkaline phosphatase",
    "BUN": "Urea nitrogen",
    "GCS": "GCS total",
    "Gender": "Sex",
    "HCO3": "Bicarbonate",
    "HCT": "Hematocrit",
    "HR": "Heart rate",
    "K": "Potassium",
    "MechVent": "Mechanical ventilation",
    "Mg": "Magnesium",
    "Na": "Sodium",
    "RespRate": "Respiratory rate",
    "SaO2": "Oxygen saturation",
    "Temp": "Temperature",
    "TroponinI": "Troponin I",
    "TroponinT": "Troponin T",
    "Urine": "Urine output",
    "WBC": "White cells",
}
_VARIABLES = {name_key(parameter): name for parameter, name in PARAMETERS.items()}
_COLUMNS = ["Time", "Parameter", "Value"]
_RECORD = re.compile(r"\d+\.txt", re.IGNORECASE)


def read_records(path: Path) -> Cohort:
    """One record, or a folder or archive of them, without outcomes."""
    records = dict(_records(path))
    if not records:
        raise DataError(f"{path}: holds no record such as 132539.txt")
    table = join_tables(path, records.items(), _COLUMNS)
    names = pd.Series(list(map(str, table.files)), dtype="str")
    events, icu_types, ignored = _read_events(table)
    rows = pd.DataFrame({"patient": names, "stay": names, "icu_type": icu_types})
    cohort = Cohort(path, rows, pd.DataFrame(index=rows.index), {}, ignored, events=events)
    return drop_unmeasured_stays(cohort, events)


@icu_reader("test_sets", "select.icu_type", "select.sets", unlabelled=read_records)
def read(site: SiteConfig) -> Cohort:
    sets = _find_sets(site.path)
    if absent := sorted({*site.test_sets, *site.select.sets} - sets.keys()):
        raise DataError(f"{site.path}: no set {listing(absent)}; it has {listing(list(sets))}")
    if site.select.sets:
        sets = {name: sets[name] for name in sorted({*site.select.sets, *site.test_sets})}
    if not sets.keys() - set(site.test_sets):
        raise DataError(f"{site.path}: test_sets leaves no set to train on")
    outcomes = [_find_outcomes(site.path, name) for name in sets]
    files = [file for path in sets.values() for file in _files_of(path)]
    cohort = cached_cohort(
        site.path, [*files, *outcomes], list(sets), lambda: _read(site.path, sets, outcomes)
    )
    if not site.test_sets:
        return cohort
    splits = np.where(cohort.rows["set"].isin(site.test_sets), TEST, TRAIN)
    return replace(cohort, rows=cohort.rows.assign(split=splits))


def _find_sets(folder: Path) -> dict[str, Path]:
    """Each set's folder, or else its archive."""
    sets: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if named := re.fullmatch(r"set-(\w+)(|\.tar\.gz|\.tgz|\.tar|\.zip)", path.name.lower()):
            sets.setdefault(named[1], path)
    if not sets:
        raise DataError(f"{folder}: expected a folder holding set-a/ or set-a.tar.gz")
    return sets


def _find_outcomes(folder: Path, name: str) -> Path:
    for path in sorted(folder.iterdir()):
        if path.name.lower() in (f"outcomes-{name}.txt", f"outcomes-{name}.csv"):
            return path
    raise DataError(
        f"{folder}: set {name} has no Outcomes-{name}.txt; to do without that set, "
        "list the others in [select] sets"
    )


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted((file for file in path.rglob("*") if _RECORD.fullmatch(file.name)), key=str)


def _records(path: Path) -> Iterator[tuple[Path, bytes]]:
    """An archive is read where it is; nothing is unpacked."""

    def wanted(name: str, size: int) -> bool:
        is_record = path.suffix.lower() == ".txt" or bool(
            _RECORD.fullmatch(PurePosixPath(name).name)
        )
        if is_record and size > MAX_RECORD_BYTES:
            raise DataError(f"{path / name}: over the limit of {MAX_RECORD_BYTES:,} bytes")
        return is_record

    try:
        with explained(path):
            if path.is_dir() or path.suffix.lower() == ".txt":
                for file in _files_of(path):
                    if wanted(file.name, file.stat().st_size):
                        yield file, file.read_bytes()
            elif path.suffix.lower() == ".zip":
                with zipfile.ZipFile(path) as zipped:
                    for entry in zipped.infolist():
                        if wanted(entry.filename, entry.file_size):
                            yield path / entry.filename, zipped.read(entry)
            else:
                with tarfile.open(path) as tarred:
                    for member in tarred:
                        if member.isfile() and wanted(member.name, member.size):
                            yield path / member.name, tarred.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise DataError(f"{path}: damaged, or not an archive ({error})") from None


def _read(source: Path, sets: dict[str, Path], outcome_files: list[Path]) -> Cohort:
    records = {name: dict(_records(path)) for name, path in sets.items()}
    if empty := [sets[name] for name, files in records.items() if not files]:
        raise DataError(f"{empty[0]}: holds no record such as 132539.txt")
    set_of = {file: name for name, files in records.items() for file in files}
    contents = (record for files in records.values() for record in files.items())
    table = join_tables(source, contents, _COLUMNS)
    ids = pd.Series([str(int(file.stem)) for file in table.files], dtype="str")
    if (twice := ids.duplicated(keep=False)).any():
        files = list(compress(table.files, ids == ids[twice].iloc[0]))
        raise DataError(f"{source}: one record is there twice: {listing(files)}")
    rows = pd.DataFrame({"patient": ids, "stay": ids, "set": [set_of[f] for f in table.files]})

    # The other columns of an outcomes file give the label away, so they are never read.
    outcomes = [read_table(file, ["RecordID", "In-hospital_death"]) for file in outcome_files]
    targets = pd.DataFrame({MORTALITY: np.nan}, index=rows.index, dtype=np.float32)
    without_record = 0
    for name, listed in zip(sets, outcomes, strict=True):
        died = read_outcomes(listed, "In-hospital_death").set_axis(
            listed.unique_identifiers("RecordID")
        )
        own = rows["set"] == name
        targets.loc[own, MORTALITY] = died[MORTALITY].reindex(ids[own]).to_numpy()
        without_record += int((~died.index.isin(ids[own])).sum())
    events, rows["icu_type"], ignored = _read_events(table)
    dropped = {"outcome without a record": without_record} if without_record else {}
    return Cohort(source, rows, targets, dropped, ignored, events=events)


def _read_events(table: JoinedTable) -> tuple[pd.DataFrame, np.ndarray, tuple[str, ...]]:
    """The measurements, each record's ICU type, and the parameters that are not known."""
    codes, parameters = pd.factorize(table["Parameter"])
    keys = pd.Series([name_key(parameter) for parameter in parameters], dtype="str")
    hours = closing_the_window(read_hours(table, table["Time"]))
    values = read_numbers(table, table["Value"])
    known = (values != UNKNOWN) & ~is_blank(table["Value"]).to_numpy()

    icu_types = np.zeros(len(table.files), int)
    typed = (keys == "icutype").to_numpy()[codes] & np.isin(values, (1, 2, 3, 4))
    icu_types[table.file_of[typed]] = values[typed]
    variables = pd.Categorical(keys.map(_VARIABLES)).take(codes)
    known &= ~variables.isna()
    events = make_events(table.file_of[known], hours[known], variables[known], values[known])
    ignored = parameters[~keys.isin([*_VARIABLES, "recordid", "icutype", ""])]
    return events, icu_types, tuple(ignored)
