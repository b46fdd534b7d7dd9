"""Thousands of small tables with the same columns, read as one."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from fedcl.data.tables import Table, explained, parse_table


@dataclass(frozen=True)
class JoinedTable(Table):
    files: Sequence[Path]
    file_of: NDArray[np.intp]
    line_of: NDArray[np.intp]

    def refuse(self, bad: "pd.Series[bool]", column: "pd.Series[str]", cause: str) -> None:
        """Names the first file that has a bad row."""
        if bad.any():
            values = column[bad]
            files, values = self.file_of[values.index], values.set_axis(self.line_of[values.index])
            first = Table(self.files[files[0]], values.to_frame())
            first.refuse(pd.Series(files == files[0], values.index), values, cause)


def join_tables(
    source: Path, contents: Iterable[tuple[Path, bytes]], columns: Sequence[str]
) -> JoinedTable:
    """Files that are still as published are parsed in one go; edited ones, one by one."""
    header = ",".join(columns).encode() + b"\n"
    plain: dict[Path, bytes] = {}
    edited: list[Table] = []
    for path, content in contents:
        lines = content.replace(b"\r\n", b"\n")
        if lines.startswith(header) and _is_plain(lines, len(columns)):
            plain[path] = lines[len(header) :]
        else:
            edited.append(_parse(path, content, columns))
    options = csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.large_string()))
    try:
        cells = csv.read_csv(
            io.BytesIO(b"".join([header, *plain.values()])), convert_options=options
        )
    except pa.ArrowInvalid:
        for path, body in plain.items():
            _parse(path, header + body, columns)  # Names the file and line.
        raise
    bulk = pd.DataFrame({name: pd.Series(cells[name], dtype="str").str.strip() for name in columns})
    counts = [body.count(b"\n") for body in plain.values()]
    numbers = [np.arange(2, 2 + count) for count in counts]
    numbers += [table.cells.index.to_numpy() for table in edited]
    frames = [pd.DataFrame({name: table[name] for name in columns}) for table in edited]
    return JoinedTable(
        source,
        pd.concat([bulk, *frames], ignore_index=True),
        [*plain, *(table.path for table in edited)],
        np.repeat(np.arange(len(numbers)), [len(lines) for lines in numbers]),
        np.concatenate([np.arange(0), *numbers]),
    )


def _is_plain(lines: bytes, width: int) -> bool:
    """Whether each line is one row, and none is empty."""
    empty_row = b"\n" + b"," * (width - 1) + b"\n"
    return (
        lines.isascii()
        and lines.endswith(b"\n")
        and lines.count(b",") == lines.count(b"\n") * (width - 1)
        and not any(odd in lines for odd in (b'"', b"\r", b"\n\n", empty_row))
    )


def _parse(path: Path, content: bytes, columns: Sequence[str]) -> Table:
    with explained(path):
        return parse_table(path, io.StringIO(content.decode("utf-8-sig"), newline=""), columns)
