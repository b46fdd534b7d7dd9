"""Numbers and times as people write them. Each distinct text is parsed once."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from fedcl.data.tables import BLANKS, Table, name_key

HOURS_IN = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1.0, "days": 24.0}

_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789.,-"}
_PLAIN_SIGNS = _FULL_WIDTH | {ord("\N{MINUS SIGN}"): ord("-")}
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
_DAY_AND_MONTH = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b,?"
_ZONE = r":\d\d(?:\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def is_blank(column: "pd.Series[str]") -> "pd.Series[bool]":
    return column.isin([text for text in column.unique() if text.lower() in BLANKS])


def code_key(text: str) -> str:
    """As `name_key`, but a number keeps its sign and point, and 2.0 is 2."""
    return repr(float(text)) if re.fullmatch(r"-?\d+(\.\d*)?", text) else name_key(text)


def read_numbers(table: Table, column: "pd.Series[str]") -> NDArray[np.float64]:
    """NaN for other text. A bound such as `> 89` is its number; the decimal mark may be a comma."""
    codes, distinct = pd.factorize(column)
    texts = (
        pd.Series(distinct, dtype="str")
        .str.translate(_PLAIN_SIGNS)
        .str.replace(r"^\(([\d.,]+)\)$", r"\1-", regex=True)
        .str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
        .str.replace(r"^[<>≤≥]=?\s*|\+$", "", regex=True)
        .str.replace("(\\d)[ '\u00a0\u202f\u2019](\\d{3})", r"\1\2", regex=True)
    )
    decimal, unsure = {}, {}
    for mark, other in (",", "."), (".", ","):
        grouped = _GROUPED.format(mark=re.escape(mark))
        whole = rf"(?:[+-]?\d*|{_GROUPED.format(mark=re.escape(other))})"
        unsure[mark] = texts.str.fullmatch(grouped)
        decimal[mark] = texts.str.fullmatch(rf"{whole}\{mark}\d+(?:[eE][+-]?\d+)?") & ~unsure[mark]
    # One stray comma among many points settles nothing.
    commas, points = (bool(10 * decimal[a].sum() > decimal[b].sum()) for a, b in (",.", ".,"))
    if commas == points and (open_to_doubt := unsure[","] | (unsure["."] & commas)).any():
        table.refuse(
            pd.Series(open_to_doubt.to_numpy()[codes], column.index),
            column,
            "has numbers whose mark may be a decimal or a thousands separator",
        )
    with_comma = decimal[","] | ((unsure[","] | unsure["."]) & commas)
    texts = texts.mask(with_comma, texts.str.replace(".", "").str.replace(",", "."))
    texts = texts.mask(decimal["."] | unsure[","], texts.str.replace(",", ""))
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)[codes]


def read_words(column: "pd.Series[str]", words: Mapping[str, float]) -> NDArray[np.float64]:
    """NaN for other text. A word may follow its own score, as in `4 Spontaneously`."""
    known = {code_key(word): value for word, value in words.items()}
    codes, texts = pd.factorize(column)
    values = [
        known.get(code_key(text), known.get(code_key(re.sub(r"^[\d.]+\s", "", text)), np.nan))
        for text in texts
    ]
    return np.array(values, dtype=np.float64)[codes]


def read_hours(table: Table, column: "pd.Series[str]", unit: str = "hours") -> NDArray[np.float64]:
    """Elapsed time: a number in `unit`, `hours:minutes`, or seconds such as `90 s`."""
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct, dtype="str")
    parts = texts.str.extract(r"^(?:(-?)(\d+):([0-5]\d)(?::([0-5]\d))?|(-?[\d.e+]+) s)$")
    hours, minutes, seconds, duration = (pd.to_numeric(parts[n], "coerce") for n in range(1, 5))
    clock = (hours + minutes / 60 + seconds.fillna(0) / 3600) * np.where(parts[0] == "-", -1, 1)
    result = clock.fillna(duration / 3600).to_numpy(np.float64, na_value=np.nan)[codes]
    plain = np.isnan(result)
    # Rounded, or 2,880 minutes might fall a hair short of 48 hours.
    result[plain] = np.round(read_numbers(table, column[plain]) * HOURS_IN[unit], 9)
    table.refuse(
        pd.Series(result, column.index).isna(),
        column,
        f"holds neither a number of {unit} nor hours:minutes",
    )
    return result


def read_dates(
    *columns: tuple[Table, "pd.Series[str]"], day_first: bool | None = None
) -> list[NDArray[np.datetime64]]:
    """Moments in one spelling, which any of the columns may settle. A blank is NaT."""
    factorised = [pd.factorize(column) for _, column in columns]
    texts = pd.Series(pd.concat([pd.Series(texts) for _, texts in factorised]).array, dtype="str")
    starts = np.cumsum([0, *(len(texts) for _, texts in factorised)])
    places = [start + codes for start, (codes, _) in zip(starts, factorised, strict=False)]

    def refuse(bad: "pd.Series[Any]", cause: str) -> None:
        for (table, column), place in zip(columns, places, strict=True):
            table.refuse(pd.Series(bad.to_numpy(bool)[place], column.index), column, cause)

    blank = texts.str.lower().isin(BLANKS)
    refuse(~blank & ~texts.str.contains(r"\d{4}"), "holds no date with a four-digit year")
    if (zoned := texts.str.contains(_ZONE)).any():
        refuse(~blank & ~zoned, "has no time zone, although other times have one")
    if (short := texts.str.match(_DAY_AND_MONTH)).any():
        parts = texts[short].str.extract(_DAY_AND_MONTH).astype(int)
        if day_first is None:
            day_first = bool((parts[0] > 12).any())
            if day_first == (parts[1] > 12).any():
                refuse(
                    short,
                    "has dates that may begin with the day or the month "
                    "(write them as 2024-12-31, or set day_first under [events])",
                )
        order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
        texts = texts.str.replace(_DAY_AND_MONTH, order, regex=True)
        # The parser would swap a month above 12 with the day.
        refuse(texts.str.match(r"\d{4}-(?:1[3-9]|[2-9]\d)-"), "holds dates that do not exist")
    # The first date's format is far quicker than working out each one's.
    usual = next((guess_datetime_format(text) for text in texts[~blank]), None)
    dates = pd.to_datetime(texts.mask(blank), format=usual or "mixed", utc=True, errors="coerce")
    rest = texts[dates.isna() & ~blank]
    dates = dates.fillna(pd.to_datetime(rest, format="mixed", utc=True, errors="coerce"))
    refuse(dates.isna() & ~blank, "holds text that is no date")
    moments = dates.dt.tz_localize(None).to_numpy("datetime64[ms]")
    return [moments[place] for place in places]


def hours_between(start: NDArray[np.datetime64], end: NDArray[np.datetime64]) -> NDArray[Any]:
    return np.asarray((end - start) / np.timedelta64(1, "h"))
