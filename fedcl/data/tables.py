"""Reading delimited tables as people save them."""

import csv
import gzip
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedcl.errors import DataError, listing

SEPARATORS = ",;\t|"
BLANKS = ["", "na", "n/a", "#n/a", "nan", "null"]
HEADER_SEARCH_LINES = 50
MAX_TABLE_CHARACTERS = 1 << 30


def name_key(name: str) -> str:
    """What is left of a name without letter case, spacing, dots, dashes and underscores."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Table:
    """Cells as stripped text, indexed by line number. Columns are found by `name_key`."""

    path: Path
    cells: pd.DataFrame

    def optional(self, *names: str) -> "pd.Series[str] | None":
        """The first of these columns that the table has."""
        columns = {name_key(column): column for column in self.cells.columns}
        found = (self.cells[columns[key]] for key in map(name_key, names) if key in columns)
        return next(found, None)

    def __getitem__(self, name: str) -> "pd.Series[str]":
        column = self.optional(name)
        if column is None:
            raise DataError(f"{self.path}: no column {name!r}")
        return column

    def filled(self, name: str) -> "pd.Series[str]":
        column = self[name]
        self.refuse(column == "", column, "is empty")
        return column

    def unique(self, name: str) -> "pd.Series[str]":
        column = self.filled(name)
        self.refuse(column.duplicated(keep=False), column, "repeats a value")
        return column

    def identifiers(self, name: str) -> "pd.Series[str]":
        """Ids that stay the same when a spreadsheet changes their case, zeros or decimals."""
        column = self.filled(name)
        spelled = column.str.normalize("NFKC").str.casefold()
        self.refuse(spelled.isin(BLANKS), column, "holds no id")
        rounded = spelled.str.fullmatch(r"\d([.,]\d+)?e\+\d+")
        self.refuse(rounded, column, "holds ids that a spreadsheet has rounded")
        ids = spelled.str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)
        spellings = ids[~spelled.duplicated()]
        ambiguous = spellings.duplicated(keep=False).reindex(ids.index, fill_value=False)
        self.refuse(ambiguous, column, "spells one number in several ways, for one id or several")
        return ids

    def refuse(self, bad: "pd.Series[bool]", column: "pd.Series[str]", cause: str) -> None:
        """Raise if any row is `bad`, naming its line and its value in `column`."""
        if bad.any():
            places = [
                f"line {line} ({value!r})" if value else f"line {line}"
                for line, value in column[bad].items()
            ]
            raise DataError(f"{self.path}: column {column.name!r} {cause}: {listing(places)}")


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a UTF-8 table, plain or gzipped. Its header is the first line naming `required`."""
    try:
        return _parse(path, _lines(path), required)
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def find_file(folder: Path, *patterns: str) -> Path | None:
    """The file that the earliest pattern matches, the latest version if it matches several."""
    for pattern in patterns:
        if matches := sorted(folder.glob(pattern)):
            return matches[-1]
    return None


def require_file(folder: Path, *patterns: str) -> Path:
    found = find_file(folder, *patterns)
    if found is None:
        raise DataError(f"{folder}: expected a folder holding {' or '.join(patterns)}")
    return found


def _lines(path: Path) -> Iterator[str]:
    too_large = DataError(f"{path}: over the limit of {MAX_TABLE_CHARACTERS:,} characters")
    if path.stat().st_size > MAX_TABLE_CHARACTERS:
        raise too_large
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    allowance = MAX_TABLE_CHARACTERS
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        while line := file.readline(allowance + 1):
            allowance -= len(line)
            if allowance < 0:
                raise too_large
            yield line


def _find_header(
    path: Path, lines: Iterator[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    fewest_missing = list(required)
    for number, line in enumerate(itertools.islice(lines, HEADER_SEARCH_LINES), start=1):
        for separator in SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            keys = set(map(name_key, cells))
            missing = [name for name in required if name_key(name) not in keys]
            if not missing:
                return number, separator, [cell.strip() for cell in cells]
            fewest_missing = min(fewest_missing, missing, key=len)
    raise DataError(
        f"{path}: no column {listing([repr(name) for name in fewest_missing])} "
        f"in any of the first {HEADER_SEARCH_LINES} lines"
    )


def _parse(path: Path, lines: Iterator[str], required: Sequence[str]) -> Table:
    header_line, separator, header = _find_header(path, lines, required)
    while not header[-1]:
        header.pop()
    width = len(header)
    keys = [name_key(name) for name in header]
    if twice := sorted({name for name in header if name and keys.count(name_key(name)) > 1}):
        raise DataError(f"{path}: more than one column is named {listing(twice)}")

    rows: dict[int, list[str]] = {}
    # Strict, or a stray quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if not "".join(row).strip():
                continue
            line = header_line + reader.line_num
            if len(row) < width or "".join(row[width:]).strip():
                raise DataError(f"{path}: line {line} has {len(row)} cells, the header {width}")
            rows[line] = row[:width]
    except csv.Error as error:
        raise DataError(f"{path}: line {header_line + reader.line_num}: {error}") from None
    if not rows:
        raise DataError(f"{path}: no rows below the header")
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype="str")
    # A column without a name is a spreadsheet's margin or a saved row index.
    named = {name: cells[name].str.strip() for name in header if name}
    return Table(path, pd.DataFrame(named))
