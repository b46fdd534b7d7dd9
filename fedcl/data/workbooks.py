"""An Excel workbook's sheets as lines of text, so that they are read like any other table."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import time, timedelta
from pathlib import Path
from typing import Any

from fedcl.errors import DataError

MAX_WORKBOOK_BYTES = 1 << 28
"""Unpacked."""
MAX_WORKBOOK_CELLS = 1 << 24


def sheet_lines(path: Path) -> dict[str, list[str]]:
    """By sheet, a line for each row. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise DataError(f"{path}: over the limit of {MAX_WORKBOOK_BYTES:,} unpacked bytes")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: list(_lines(path, sheet)) for sheet in book.worksheets}
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise DataError(f"{path}: not an .xlsx workbook; save it as one, or as CSV") from None


def _lines(path: Path, sheet: Any) -> Iterator[str]:
    sheet.reset_dimensions()  # Some programs misstate them.
    rows, width = [], 0
    for cells in sheet.iter_rows(values_only=True):
        rows.append(cells)
        if len(rows) * (width := max(width, len(cells))) > MAX_WORKBOOK_CELLS:
            raise DataError(f"{path}: over the limit of {MAX_WORKBOOK_CELLS:,} cells in a sheet")
    for cells in rows:
        line = io.StringIO()
        csv.writer(line).writerow([*map(_text, cells), *[""] * (width - len(cells))])
        yield line.getvalue()


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):  # Its bare number would lose the unit.
        return f"{cell.total_seconds()} s"
    if isinstance(cell, time):
        return cell.isoformat("seconds")
    return "" if cell is None else " ".join(str(cell).splitlines())
