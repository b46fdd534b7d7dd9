"""Picking a few rows from a table of any size, in constant memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from fedcl.data.tables import Table, explained, find_header, name_key, open_text

_BLOCK_BYTES = 1 << 22
_ROWS_AT_ONCE = 200_000


def scan_table(
    path: Path, columns: Sequence[str], where: Mapping[str, Sequence[str]]
) -> Iterator[Table]:
    """Pieces of the table that hold the rows whose whole numbers are among those in `where`."""
    with explained(path):
        with open_text(path) as file:
            header = find_header(path, file, columns)
        wanted = {name_key(name): name for name in columns}
        names = [wanted.get(name_key(name), str(place)) for place, name in enumerate(header.names)]
        batches = csv.open_csv(
            pa.input_stream(str(path), "gzip" if path.suffix.lower() == ".gz" else None),
            csv.ReadOptions(column_names=names, skip_rows=header.line, block_size=_BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: (
                    "error" if row.text.replace(header.separator, "").strip() else "skip"
                ),
            ),
            csv.ConvertOptions(
                include_columns=columns, column_types=dict.fromkeys(columns, pa.string())
            ),
        )
        choices = {name: pa.array(values, pa.string()) for name, values in where.items()}
        line, held = header.line + 1, []
        for batch in batches:
            numbered = batch.append_column("", pa.array(np.arange(line, line + len(batch))))
            line += len(batch)
            for name, values in choices.items():
                numbered = numbered.filter(_is_among(numbered[name], values))
            held.append(numbered)
            if sum(map(len, held)) >= _ROWS_AT_ONCE:
                yield _as_table(path, held)
                held = []
        if held:
            yield _as_table(path, held)


def _is_among(column: pa.Array, numbers: pa.Array) -> pa.Array:
    """Also where a data frame has written 211 as 211.0."""
    encoded = column.dictionary_encode()
    whole = compute.replace_substring_regex(encoded.dictionary, r"^\s*0*(\d+)([.,]0*)?\s*$", r"\1")
    return compute.is_in(whole, numbers).take(encoded.indices)


def _as_table(path: Path, batches: list[pa.RecordBatch]) -> Table:
    rows = pa.Table.from_batches(batches)
    lines = pd.Index(rows[""].to_numpy())
    cells = {
        name: pd.Series(rows[name], index=lines, dtype="str").str.strip()
        for name in rows.column_names[:-1]
    }
    return Table(path, pd.DataFrame(cells))
