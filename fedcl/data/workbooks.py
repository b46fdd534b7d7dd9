"""An Excel workbook's sheets as lines of text, so that they are read like any other table."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import time, timedelta
from pathlib import Path
from typing import Any

from fedcl.errors import DataError, listing

MAX_WORKBOOK_BYTES = 1 << 26
"""Unpacked."""
MAX_WORKBOOK_CELLS = 1 << 22


def sheet_lines(path: Path) -> dict[str, list[str]]:
    """By sheet, a line for each row. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise DataError(
                    f"{path}: over the limit of {MAX_WORKBOOK_BYTES:,} unpacked bytes; use CSV"
                )
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            values, formulas = (
                load_workbook(file, data_only=True),
                load_workbook(file, read_only=True),
            )
            return {
                sheet.title: list(_lines(path, sheet, formulas[sheet.title]))
                for sheet in values.worksheets
            }
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise DataError(f"{path}: not an .xlsx workbook; save it as one, or as CSV") from None


def _lines(path: Path, sheet: Any, formulas: Any) -> Iterator[str]:
    if sheet.max_row * sheet.max_column > MAX_WORKBOOK_CELLS:
        raise DataError(f"{path}: over the limit of {MAX_WORKBOOK_CELLS:,} cells in a sheet")
    formulas.reset_dimensions()  # Some programs misstate them.
    computed = (sheet[c.coordinate] for row in formulas.rows for c in row if c.data_type == "f")
    if unsaved := [c.coordinate for c in computed if c.value is None and c.data_type == "n"]:
        raise DataError(
            f"{path}: sheet {sheet.title!r} has formulas without a saved value, in "
            f"{listing(unsaved)}; open it in a spreadsheet program and save it"
        )
    rows = [list(map(_text, cells)) for cells in sheet.values]
    for merged in sheet.merged_cells.ranges:  # Each of its cells means what the first one says.
        for row, column in merged.cells:
            rows[row - 1][column - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    for cells in rows:
        line = io.StringIO()
        csv.writer(line).writerow(cells)
        yield line.getvalue()


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):  # Its bare number would lose the unit.
        return f"{cell.total_seconds()} s"
    if isinstance(cell, time):
        return cell.isoformat("seconds")
    return "" if cell is None else " ".join(str(cell).splitlines())
