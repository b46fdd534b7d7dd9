"""Any hospital's own table: `path`, `patient_id`, and a column for each finding."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.demographics import AGE_COLUMNS, SEX_COLUMNS, read_demographics
from fedcl.data.dicom_headers import read_headers
from fedcl.data.images import is_dicom
from fedcl.data.labels import is_finding, read_label_columns
from fedcl.data.radiographs import FRONTAL, drop_missing_files
from fedcl.data.reader import Reader
from fedcl.data.splits import read_split_column
from fedcl.data.tables import Table, name_key, read_table
from fedcl.errors import DataError

_VIEW_COLUMNS = ("view", "view_position")
_NOT_FINDINGS = {
    name_key(name)
    for name in (
        *("path", "patient_id", "split", *_VIEW_COLUMNS),
        *(*SEX_COLUMNS, *AGE_COLUMNS),
        *("study_id", "study_date", "date"),
    )
}


def _read(site: SiteConfig) -> Cohort:
    table, rows = _read_rows(site.path)
    if site.split.official and table.optional("split") is not None:
        rows["split"] = read_split_column(table)
    others = [name for name in table.cells.columns if name_key(name) not in _NOT_FINDINGS]
    findings = [name for name in others if is_finding(table[name], site)]
    targets = read_label_columns(table, findings, site, blank="mask")
    ignored = tuple(name for name in others if name not in findings)
    return _with_views(Cohort(table.path, rows, targets, ignored_columns=ignored), table)


def _read_unlabelled(path: Path) -> Cohort:
    table, rows = _read_rows(path)
    return _with_views(Cohort(path, rows, pd.DataFrame(index=rows.index)), table)


read = Reader(_read, unlabelled=_read_unlabelled)


def _read_rows(path: Path) -> tuple[Table, pd.DataFrame]:
    if path.is_dir():
        raise DataError(f"{path}: a folder, but image-table's path names the CSV file")
    table, folder = read_table(path, required=["path", "patient_id"]), str(path.parent)
    columns: dict[str, Any] = {
        "patient": table.identifiers("patient_id"),
        "path": [
            os.path.normpath(os.path.join(folder, name))  # noqa: PTH118 (Path is slow)
            for name in table.unique("path").str.replace("\\", "/")
        ],
    }
    return table, pd.DataFrame(columns | read_demographics(table))


def _with_views(cohort: Cohort, table: Table) -> Cohort:
    """A table without views lists frontal images, except where a DICOM header says otherwise."""
    if (stated := table.optional(*_VIEW_COLUMNS)) is not None:
        return replace(cohort, rows=cohort.rows.assign(view=stated))
    cohort = drop_missing_files(cohort)
    paths = cohort.rows["path"]
    dicoms = paths[[is_dicom(Path(path)) for path in paths]]
    if dicoms.empty:
        return cohort
    views = read_headers(dicoms, cohort.source)["ViewPosition"].reindex(paths.index, fill_value="")
    return replace(cohort, rows=cohort.rows.assign(view=views.replace("", FRONTAL)))
