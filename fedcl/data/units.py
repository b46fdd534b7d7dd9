"""Bringing one variable's values into its unit, and telling a wrong unit from a stray value."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedcl.config.models import Variable
from fedcl.data.variables import scaled
from fedcl.errors import DataError

Values = NDArray[np.float64]

MIXED_UP_SHARE = 0.02
"""Of a variable's values: this many impossible ones that another unit explains are no accident."""
MASKED_SHARE = 0.25
ENOUGH_VALUES = 20
_ORDINARY_SPREADS = 2.5
_UNUSUAL_MEDIAN_SPREADS = 0.9
_ROUNDING = 1e-6
_ADVICE = "an event-table site can give its unit under [variables]"

_SPELLINGS = {
    "c": "degc celsius degreesc degreescelsius",
    "f": "degf fahrenheit degreesf degreesfahrenheit",
    "%": "percent pct",
    "/min": "bpm 1/min beats/min breaths/min insp/min permin",
    "mmhg": "torr",
    "lb": "lbs pound pounds",
    "in": "inch inches",
    "years": "year yr yrs y",
    "s": "sec seconds",
    "u/l": "iu/l units/l",
    "ph": "units",
    "ml": "cc",
    "10^9/l": "109/l 10*9/l 10e9/l x10^9/l k/ul k/mcl 10^3/ul 103/ul 10*3/ul x10^3/ul /nl",
    "/ul": "/mm3 cells/ul",
}
_USUAL = {other: usual for usual, others in _SPELLINGS.items() for other in others.split()}


class Standardised(NamedTuple):
    values: Values
    """NaN where masked."""
    converted: int


def standardise(
    values: Values, unit: str, variable: Variable, subject: str, missing: Sequence[float] = ()
) -> Standardised:
    """`values` in the variable's unit, without the impossible ones. A NaN is unreadable text.

    `unit` is the one that the site declares, or empty. Impossible values that are among the codes
    in `missing` raise no suspicion. Errors begin with `subject`.
    """
    known = {_unit_key(name): name for name in (variable.unit, *variable.units)}
    choices = ", ".join(known.values())
    if unit and _unit_key(unit) not in known:
        raise DataError(
            f"{subject}: unknown unit {unit!r}; known: {choices} "
            "([events] unit_spellings translates others)"
        )
    if not unit and variable.needs_unit:
        raise DataError(f"{subject}: may be in {choices}; {_ADVICE}")
    assumed = known[_unit_key(unit)] if unit else variable.unit
    result = _in_range(_convert(values, assumed, variable), variable)
    converted = 0 if assumed == variable.unit else np.count_nonzero(~np.isnan(result))
    is_code = np.isnan(result) & np.isin(values, missing)
    for evident in (variable.unit, *variable.evident_units) if variable.evident_units else ():
        left = np.isnan(result) & ~is_code
        result[left] = _in_range(_convert(values[left], evident, variable), variable)
        converted += np.count_nonzero(~np.isnan(result[left])) * (evident != variable.unit)

    doubts = _doubts_about_masked(values[~is_code], result[~is_code], assumed, variable)
    if doubt := next(doubts, None) or (None if unit else _doubt_about_median(result, variable)):
        raise DataError(f"{subject}: {doubt}")
    return Standardised(result, int(converted))


def _doubts_about_masked(
    values: Values, result: Values, assumed: str, variable: Variable
) -> Iterator[str]:
    masked = values[np.isnan(result)]
    no_accident = max(MIXED_UP_SHARE * len(values), min(3, len(values)), 1)
    for other in (name for name in (variable.unit, *variable.units) if name != assumed):
        explained = np.abs(scaled(_convert(masked, other, variable), variable)) < _ORDINARY_SPREADS
        if explained.sum() >= no_accident:
            yield (
                f"{explained.sum():,} of {len(values):,} values, such as {masked[explained][0]:g}, "
                f"are impossible in {assumed} but ordinary in {other}; {_ADVICE}"
            )
    # A score or a flag has no stray numbers, so any that it has are another coding.
    is_recoded = bool(variable.words) and np.count_nonzero(~np.isnan(masked)) >= no_accident
    if is_recoded or (len(values) >= ENOUGH_VALUES and len(masked) > MASKED_SHARE * len(values)):
        low, high = variable.range
        example = "text" if np.isnan(masked).all() else f"{masked[~np.isnan(masked)][0]:g}"
        yield (
            f"{len(masked):,} of {len(values):,} values, such as {example}, are not numbers from "
            f"{low:g} to {high:g} ({variable.unit}); {_ADVICE}, or its words, or its codes for "
            "missing values"
        )


def _doubt_about_median(result: Values, variable: Variable) -> str | None:
    """Some mix-ups, such as pounds for kilograms, leave most values possible."""
    if np.count_nonzero(~np.isnan(result)) < ENOUGH_VALUES:
        return None
    median = np.nanmedian(result, keepdims=True)
    distance = abs(scaled(median, variable)[0])
    for other in variable.units if distance > _UNUSUAL_MEDIAN_SPREADS else ():
        if abs(scaled(_convert(median, other, variable), variable)[0]) < distance / 3:
            return (
                f"the median, {median[0]:g}, is unusual in {variable.unit} but ordinary in "
                f"{other}; {_ADVICE}"
            )
    return None


def _unit_key(unit: str) -> str:
    key = unicodedata.normalize("NFKC", unit.replace("º", "")).casefold().replace("μ", "u")
    key = re.sub(r"[\s.°\[\]]", "", key)
    return _USUAL.get(key, key)


def _convert(values: Values, unit: str, variable: Variable) -> Values:
    conversion = variable.units.get(unit, 1.0)
    factor, offset = conversion if isinstance(conversion, tuple) else (conversion, 0.0)
    return values * factor + offset


def _in_range(values: Values, variable: Variable) -> Values:
    low, high = variable.range
    slack = _ROUNDING * (high - low)
    return np.where((values >= low - slack) & (values <= high + slack), values, np.nan)
