"""Bringing one variable's values into its unit, and telling a wrong unit from a stray value."""

import re
import unicodedata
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
_ROUNDING = 1e-6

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


def standardise(values: Values, unit: str, variable: Variable, subject: str) -> Standardised:
    """`values` in the variable's unit, without the impossible ones. A NaN is unreadable text.

    `unit` is the one that the site declares, or empty. Errors begin with `subject`.
    """
    units = [variable.unit, *variable.units]
    known = {_unit_key(name): name for name in units}
    if unit and _unit_key(unit) not in known:
        raise DataError(f"{subject}: unknown unit {unit!r}; known: {', '.join(units)}")
    assumed = known[_unit_key(unit)] if unit else variable.unit
    result = _in_range(_convert(values, assumed, variable), variable)
    converted = 0 if assumed == variable.unit else np.count_nonzero(~np.isnan(result))
    for evident in (variable.unit, *variable.evident_units) if variable.evident_units else ():
        before = np.isnan(result)
        result[before] = _in_range(_convert(values[before], evident, variable), variable)
        converted += np.count_nonzero(~np.isnan(result[before])) * (evident != variable.unit)

    masked = values[np.isnan(result)]
    advice = "give its unit under [variables] in the site file"
    for other in (name for name in units if name != assumed):
        explained = np.abs(scaled(_convert(masked, other, variable), variable)) < _ORDINARY_SPREADS
        if explained.sum() >= max(MIXED_UP_SHARE * len(values), min(3, len(values) / 2)):
            raise DataError(
                f"{subject}: {explained.sum():,} of {len(values):,} values, such as "
                f"{masked[explained][0]:g}, are impossible in {assumed} but ordinary in {other}; "
                f"{advice}"
            )
    if len(values) >= ENOUGH_VALUES and len(masked) > MASKED_SHARE * len(values):
        low, high = variable.range
        example = "text" if np.isnan(masked[0]) else f"{masked[0]:g}"
        raise DataError(
            f"{subject}: {len(masked):,} of {len(values):,} values, such as {example}, are not "
            f"numbers from {low:g} to {high:g} {variable.unit}; {advice}, with words for any "
            "text, or list the codes for 'not measured' under [events] missing"
        )
    if not unit and len(values) - len(masked) >= ENOUGH_VALUES:
        median = np.nanmedian(result, keepdims=True)
        distances = {u: abs(scaled(_convert(median, u, variable), variable)[0]) for u in units}
        nearest = min(units, key=distances.__getitem__)
        if distances[assumed] > 2 and distances[nearest] < 1:
            raise DataError(
                f"{subject}: the median, {median[0]:g}, is unlikely in {assumed} but ordinary in "
                f"{nearest}; {advice}"
            )
    return Standardised(result, int(converted))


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
