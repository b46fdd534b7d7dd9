"""Numbers, times and units as people write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import NAN
from hypothesis import given
from hypothesis import strategies as st

from fedcl.data.tables import Table
from fedcl.data.units import standardise
from fedcl.data.values import read_dates, read_hours, read_numbers
from fedcl.data.variables import built_in_variables
from fedcl.errors import DataError

VARIABLES = built_in_variables()


def column(*texts):
    cells = pd.DataFrame({"c": texts}, index=range(2, len(texts) + 2), dtype="str")
    return Table(Path("t.csv"), cells), cells["c"]


def clean(name, values, unit=""):
    return standardise(np.array(values, float), unit, VARIABLES[name], name)


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1.422e+04", "89+", "<0.01", "\N{MINUS SIGN}2", ".5"], [14220, 89, 0.01, -2, 0.5]),
        (["37,5", "1.200", "1.200,5", "7,401"], [37.5, 1200, 1200.5, 7.401]),
        (["37.5", "1,200", "1,200.5", "7.401"], [37.5, 1200, 1200.5, 7.401]),
        (["7.401", "12", "1 200", "1'200"], [7.401, 12, 1200, 1200]),
        (["(3.5)", "3.5-", "\uff18\uff10"], [-3.5, -3.5, 80]),
        (["37,5", "36.5"], [37.5, 36.5]),
        (["hemolysed", "inf", "120/80", "1,2,3", ""], [NAN] * 5),
    ],
)
def test_numbers(texts, numbers):
    np.testing.assert_array_equal(read_numbers(*column(*texts)), numbers)


def test_a_mark_that_could_mean_either_is_refused():
    with pytest.raises(DataError, match=r"t.csv.*decimal or a thousands.*line 3 \('1,200'\)"):
        read_numbers(*column("80", "1,200"))


@given(st.lists(st.integers(-(10**9), 10**9), max_size=8), st.booleans(), st.booleans())
def test_either_convention_gives_the_number_back(thousandths, european, grouped):
    numbers = [0.5, *(number / 1000 for number in thousandths)]
    texts = [format(number, ",.3f" if grouped else ".3f") for number in numbers]
    texts = [text.translate(str.maketrans(",.", ".,")) if european else text for text in texts]
    np.testing.assert_allclose(read_numbers(*column(*texts)), numbers, rtol=1e-12)


def test_elapsed_time():
    hours = read_hours(*column("47:30", "0:00:36", "-1:30", "2880", "5400 s"), "minutes")
    np.testing.assert_array_equal(hours, [47.5, 0.01, -1.5, 48, 1.5])
    with pytest.raises(DataError, match=r"line 2 \('noon'\)"):
        read_hours(*column("noon"))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%dT%H:%M:%S",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y %H:%M",
    ],
)
def test_dates_in_any_spelling_that_one_of_them_settles(spelling):
    moments = pd.to_datetime(["2024-03-02 14:05", "2024-03-13 01:00"])
    first, second = read_dates(*(column(text) for text in moments.strftime(spelling)))
    assert [first[0], second[0]] == list(moments)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["02/03/2024 10:00"], "day or the month"),
        (["13/03/2024", "03/13/2024"], "day or the month"),
        (["02/03/24 10:00"], "four-digit year"),
        (["2024-03-02 10:00+01:00", "2024-03-02 10:00"], "no time zone"),
        (["2024-02-30"], "no date"),
    ],
)
def test_doubtful_dates_are_refused(texts, cause):
    with pytest.raises(DataError, match=cause):
        read_dates(column(*texts))


def test_day_first_settles_dates_and_zones_are_applied():
    assert read_dates(column("02/03/2024"), day_first=True)[0][0] == pd.Timestamp("2024-03-02")
    (moments,) = read_dates(column("2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"))
    assert moments[1] - moments[0] == np.timedelta64(1, "h")


@pytest.mark.parametrize(
    ("name", "values", "unit", "expected", "converted"),
    [
        ("FiO2", [40, 0.5, 100, 1, 5], "", [0.4, 0.5, 1, 1, NAN], 2),
        ("FiO2", [40, 0.5], "percent", [0.4, 0.5], 1),
        ("Temperature", [98.6, 37, -17.8], "", [37, 37, NAN], 1),
        ("Temperature", [104], "deg F", [40], 1),
        ("Temperature", [310.15], "K", [37], 1),
        ("Height", [1.8, 70, 462], "", [180, 177.8, NAN], 2),
        ("Creatinine", [88.4], "umol/l", [1], 1),
        ("Glucose", [5.55], "mmol/L", [100], 1),
        ("Weight", [220.462], "lbs", [100], 1),
        ("Platelets", [200], "10³/µL", [200], 0),
        ("Oxygen saturation", [97, 1], "", [97, NAN], 0),
        ("Heart rate", [80, 9999], "bpm", [80, NAN], 0),
    ],
)
def test_units_are_converted(name, values, unit, expected, converted):
    result = clean(name, values, unit)
    np.testing.assert_allclose(result.values, expected, rtol=1e-3)
    assert result.converted == converted


@pytest.mark.parametrize(
    ("name", "values", "unit", "cause"),
    [
        ("Glucose", [5.5, 7], "", "impossible in mg/dL but ordinary in mmol/L"),
        ("Creatinine", [1] * 95 + [90] * 5, "mg/dL", "5 of 100 values.*ordinary in µmol/L"),
        ("Oxygen saturation", [0.97] * 5, "", "ordinary in fraction"),
        ("Weight", range(150, 200), "", "median, 174.5, is unusual in kg but ordinary in lb"),
        ("Sex", [1] * 47 + [2] * 3, "", "3 of 50 values, such as 2"),
        ("Urea nitrogen", np.linspace(3, 11, 30), "", "ordinary in mmol/L"),
        ("Hemoglobin", np.linspace(5, 8.6, 30), "", "ordinary in mmol/L"),
        ("Troponin I", [16], "", "may be in ng/mL, ng/L"),
        ("Lactate", [NAN] * 20, "", "such as text"),
        ("Glucose", [100], "g", "unknown unit 'g'; known: mg/dL, mmol/L"),
    ],
)
def test_a_mix_up_is_refused_and_not_masked_away(name, values, unit, cause):
    with pytest.raises(DataError, match=cause):
        clean(name, values, unit)


def test_a_declared_unit_is_believed_where_the_values_are_possible():
    assert clean("Weight", range(150, 200), "kg").values[0] == 150


@pytest.mark.parametrize("name", [name for name in VARIABLES if VARIABLES[name].evident_units])
def test_no_value_is_possible_in_two_evident_units(name):
    variable, spans = VARIABLES[name], []
    for unit in (variable.unit, *variable.evident_units):
        conversion = variable.units.get(unit, 1)
        factor, offset = conversion if isinstance(conversion, tuple) else (conversion, 0)
        spans.append([(end - offset) / factor for end in variable.range])
    assert np.all(np.diff(np.ravel(sorted(spans))) > 0)
