"""Reading tables as people save them."""

import csv
import gzip
import itertools
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple, Self

import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet

from fedcl.data.problems import complain
from fedcl.data.workbooks import sheet_lines
from fedcl.errors import DataError, listing

SEPARATORS = ",;\t|"
BLANKS = ["", "na", "n/a", "#n/a", "nan", "null"]
_PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_PARQUET, *_WORKBOOKS)
HEADER_SEARCH_LINES = 50
MAX_TABLE_CHARACTERS = 1 << 30
MAX_PARQUET_CELLS = 1 << 28
_ROWS_AT_ONCE = 500  # Few enough that the garbage collector never sees them grow old.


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
        self.refuse(column.duplicated(keep=False) & (column != ""), column, "repeats a value")
        return column

    def identifiers(self, name: str) -> "pd.Series[str]":
        """Ids that stay the same when a spreadsheet changes their case, zeros or decimals."""
        column = self.filled(name)
        if column.duplicated().any():  # An event table names each stay hundreds of times.
            once = column.drop_duplicates()
            ids = self.part(once.index).identifiers(name)
            return ids.take(pd.Index(once).get_indexer(pd.Index(column))).set_axis(column.index)
        spelled = column.str.normalize("NFKC").str.casefold()
        self.refuse(spelled.isin(BLANKS) & (column != ""), column, "holds no id")
        rounded = spelled.str.fullmatch(r"\d([.,]\d+)?e\+\d+")
        self.refuse(rounded, column, "holds ids that a spreadsheet has rounded")
        ids = spelled.str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)
        spellings = ids[~spelled.duplicated()]
        ambiguous = spellings.duplicated(keep=False).reindex(ids.index, fill_value=False)
        self.refuse(ambiguous, column, "spells one number in several ways, for one id or several")
        return ids

    def unique_identifiers(self, name: str) -> "pd.Series[str]":
        ids = self.identifiers(name)
        self.refuse(ids.duplicated(keep=False), self[name], "repeats a value")
        return ids

    def part(self, lines: "pd.Index[int]") -> Self:
        return replace(self, cells=self.cells.loc[lines])

    def refuse(self, bad: "pd.Series[bool]", column: "pd.Series[str]", cause: str) -> None:
        """Complain if any row is `bad`, naming its line and its value in `column`."""
        if bad.any():
            places = [
                f"line {line} ({value!r})" if value else f"line {line}"
                for line, value in column[bad].items()
            ]
            complain(f"{self.path}: column {column.name!r} {cause}: ", places)


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read Parquet, a workbook or UTF-8 text. The header is the first line with `required`."""
    with explained(path):
        if path.suffix.lower() in _PARQUET:
            return _read_parquet(path, required)
        is_workbook = path.suffix.lower() in _WORKBOOKS
        table = parse_table(path, _sheet(path, required) if is_workbook else _lines(path), required)
    if table.cells.empty:
        raise DataError(f"{path}: no rows below the header")
    return table


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns a failure to read `path` into a message that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def open_text(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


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


def _sheet(path: Path, required: Sequence[str]) -> Iterator[str]:
    """The lines of the one sheet that has these columns."""
    sheets, fitting = sheet_lines(path), []
    for title, lines in sheets.items():
        with suppress(DataError):
            find_header(path, iter(lines), required)
            fitting.append(title)
    if len(fitting) > 1:
        raise DataError(f"{path}: the sheets {listing(fitting)} all hold such a table; keep one")
    longest: list[str] = max(sheets.values(), key=len, default=[])
    return iter(sheets[fitting[0]] if fitting else longest)


def _lines(path: Path) -> Iterator[str]:
    too_large = DataError(f"{path}: over the limit of {MAX_TABLE_CHARACTERS:,} characters")
    if path.stat().st_size > MAX_TABLE_CHARACTERS:
        raise too_large
    allowance = MAX_TABLE_CHARACTERS
    with open_text(path) as file:
        while line := file.readline(allowance + 1):
            allowance -= len(line)
            if allowance < 0:
                raise too_large
            yield line


def find_header(path: Path, lines: Iterator[str], required: Sequence[str]) -> Header:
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
                return Header(number, separator, [cell.strip() for cell in cells])
            fewest_missing = min(fewest_missing, missing, key=len)
    raise DataError(
        f"{path}: no column {listing([repr(name) for name in fewest_missing])} "
        f"in any of the first {HEADER_SEARCH_LINES} lines"
    )


def parse_table(path: Path, lines: Iterator[str], required: Sequence[str]) -> Table:
    header = find_header(path, lines, required)
    names = header.names
    while not names[-1]:
        names.pop()
    numbers: list[int] = []
    rows = _rows(path, lines, header, numbers)
    chunks = []
    while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        chunks.append(pa.array(chunk, pa.list_(pa.large_string())))
    cells = pa.chunked_array(chunks, pa.list_(pa.large_string()))
    columns = [compute.list_element(cells, place) for place in range(len(names))]
    return _as_table(path, names, columns, pd.Index(numbers, dtype=int))


def _rows(
    path: Path, lines: Iterator[str], header: Header, numbers: list[int]
) -> Iterator[list[str]]:
    """The rows that are not empty. Each one's line number is added to `numbers`."""
    width = len(header.names)
    # Strict, or a stray quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if not "".join(row).strip():
                continue
            line = header.line + reader.line_num
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                complain(f"{path}: line {line} has {len(row)} cells, the header {width}")
                continue
            numbers.append(line)
            yield row
    except csv.Error as error:
        raise DataError(f"{path}: line {header.line + reader.line_num}: {error}") from None


def _read_parquet(path: Path, required: Sequence[str]) -> Table:
    with parquet.ParquetFile(path) as file:
        if file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS:
            raise DataError(f"{path}: over the limit of {MAX_PARQUET_CELLS:,} cells")
        names = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]
        if missing := [name for name in required if name_key(name) not in map(name_key, names)]:
            raise DataError(f"{path}: no column {listing([repr(name) for name in missing])}")
        if not file.metadata.num_rows:
            raise DataError(f"{path}: no rows")
        columns = file.read(names).columns
    texts = [_as_text(column).fill_null("") for column in columns]
    return _as_table(path, names, texts, pd.RangeIndex(1, len(texts[0]) + 1))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_duration(column.type):  # Its bare number would lose the unit.
        seconds = compute.divide(column, pa.scalar(1, pa.duration("s"))).cast(pa.large_string())
        unit, space = (pa.scalar(text, pa.large_string()) for text in ("s", " "))
        return compute.binary_join_element_wise(seconds, unit, space)
    if pa.types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):  # Whole numbers may be ids, which need all their digits.
            column = column.cast(pa.int64())
    return column.cast(pa.large_string())


def _as_table(
    path: Path, names: Sequence[str], columns: Sequence[pa.ChunkedArray], lines: "pd.Index[int]"
) -> Table:
    keys = Counter(name_key(name) for name in names if name)
    if twice := sorted({name for name in names if name and keys[name_key(name)] > 1}):
        raise DataError(f"{path}: more than one column is named {listing(twice)}")
    # A column without a name is a spreadsheet's margin or a saved row index.
    named = {
        name: pd.Series(column, index=lines, dtype="str").str.strip()
        for name, column in zip(names, columns, strict=True)
        if name
    }
    return Table(path, pd.DataFrame(named))
