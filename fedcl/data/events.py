"""Measurements in the form that every ICU reader returns, and their cache."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import ArrayLike, NDArray

from fedcl.data.cache import cache_folder, file_signature
from fedcl.data.cohort import Cohort
from fedcl.data.problems import raise_noted
from fedcl.data.tables import Table, explained
from fedcl.data.values import is_blank, read_numbers, read_words
from fedcl.data.variables import built_in_variables
from fedcl.hashing import digest
from fedcl.storage import write_atomically

HOURS = 48
"""The model sees a stay from admission until just before this hour."""
FORMAT = 3  # Of the cache. Raise it whenever a reader's result changes.
_FRAMES = ("rows", "targets", "events")


def make_events(
    stay: ArrayLike, hour: ArrayLike, variable: Any, value: ArrayLike, unit: Any = None
) -> pd.DataFrame:
    """One row for each measurement in the first 48 hours; a blank cell is no measurement.

    `stay` is the index of the stay in the cohort's rows, `hour` counts from admission, and
    `variable` is a name from the vocabulary. `value` is NaN for unreadable text. `unit` is the
    built-in variable's by default; an empty one says that nobody has declared it.
    """
    variable = pd.Categorical(variable)
    if unit is None:
        usual = [built_in_variables()[name].unit for name in variable.categories]
        unit = pd.Categorical(usual).take(variable.codes)
    columns = {"stay": stay, "hour": hour, "variable": variable, "value": value, "unit": unit}
    events = pd.DataFrame(columns).astype({"hour": float, "value": float, "unit": "category"})
    return events[(events["hour"] >= 0) & (events["hour"] < HOURS)].reset_index(drop=True)


def join_events(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """As `pd.concat`, which would spell out the categories of every row."""
    parts = [part for part in parts if len(part)] or [make_events([], [], [], [])]
    names = ["variable", "unit"]
    joined = pd.concat([part.drop(columns=names) for part in parts], ignore_index=True)
    for name in names:
        joined[name] = pd.api.types.union_categoricals([part[name] for part in parts])
    return joined


def closing_the_window(hours: NDArray[np.float64]) -> NDArray[np.float64]:
    """The published data sets count a measurement at exactly 48:00 as the last of the window."""
    return np.where(hours == HOURS, np.nextafter(HOURS, 0), hours)


def melt(table: Table, columns: Sequence[str]) -> tuple["pd.Series[str]", NDArray[np.intp]]:
    """A wide table's filled cells, indexed as its rows are, and each one's place in `columns`."""
    filled = [table[name][~is_blank(table[name])] for name in columns]
    texts = pd.concat(filled) if filled else pd.Series([], pd.Index([], int), dtype="str")
    return texts.rename("value"), np.repeat(np.arange(len(filled)), [len(one) for one in filled])


def read_values(
    table: Table, texts: "pd.Series[str]", variables: "pd.Categorical[str]"
) -> NDArray[np.float64]:
    """Numbers, or the words that the vocabulary has for each text's variable."""
    values = read_numbers(table, texts)
    unread, known = np.isnan(values), built_in_variables()
    for name in variables[unread].unique():
        rows = unread & (variables == name)
        if name in known and known[name].words:
            values[rows] = read_words(texts[rows], known[name].words)
    return values


def cached_cohort(
    source: Path, files: Iterable[Path], settings: object, read: Callable[[], Cohort]
) -> Cohort:
    """`read()`, or its stored result while `files` and the JSON value `settings` are unchanged."""
    folder = cache_folder("stays", str(source), settings)
    with explained(source):
        state = digest(FORMAT, [file_signature(str(file)).hex() for file in files])
    index = folder / "index.json"
    with FileLock(folder / "lock"):
        if index.exists() and (facts := json.loads(index.read_bytes()))["state"] == state:
            frames: dict[str, Any] = {name: pd.read_parquet(folder / name) for name in _FRAMES}
            return Cohort(
                source, **frames, dropped=facts["dropped"], ignored_columns=tuple(facts["ignored"])
            )
        cohort = read()
        raise_noted()
        index.unlink(missing_ok=True)
        for name in _FRAMES:
            write_atomically(folder / name, getattr(cohort, name).to_parquet())
        facts = {"state": state, "dropped": cohort.dropped, "ignored": cohort.ignored_columns}
        write_atomically(index, json.dumps(facts))
    return cohort
