"""A hospital's own ICU tables."""

import io

import numpy as np
import pandas as pd
import pytest
from icu_helpers import PLACES, events_of, hourly_of, stays_of

from fedcl.errors import DataError

STAYS = "stay_id,patient_id,died,age,sex\n1,a,0,> 89,Female\n2,b,1,50,Male\n"
WIDE = "stay_id,hour,Heart rate,Temperature\n1,0.5,80,36.5\n1,30,,38\n2,47.5,110,\n2,48,20,30\n"
LONG = "stay_id,hour,variable,value\n1,1,pH,7.4\n"
ADMITTED = {
    "table": "stay_id,patient_id,died,start\n1,a,0,2024-01-01 22:00\n",
    "stays": {"admitted": "start"},
}
EXPECTED = [
    ("1", 0, "Age", 89),
    ("1", 0, "Sex", 0),
    ("1", 0.5, "Heart rate", 80),
    ("1", 0.5, "Temperature", 36.5),
    ("1", 30, "Temperature", 38),
    ("2", 0, "Age", 50),
    ("2", 0, "Sex", 1),
    ("2", 47.5, "Heart rate", 110),
]


@pytest.fixture
def site(tmp_path):
    def write(wide=WIDE, table=STAYS, stays=None, **sections):
        (tmp_path / "events.csv").write_text(wide)
        (tmp_path / "stays.csv").write_text(table or "")
        stays = ({"path": tmp_path / "stays.csv"} if table else {}) | (stays or {})
        return {"reader": "event-table", "path": tmp_path / "events.csv", "stays": stays} | sections

    return write


def test_a_wide_table_with_the_usual_names_needs_no_mapping(site):
    assert events_of(site()) == EXPECTED
    assert stays_of(site()).targets["Mortality"].tolist() == [0, 1]


def test_a_long_table_with_the_hospitals_own_names_units_and_dates(site):
    events = """Export Intensivstation

Fall;Zeit;Parameter;Wert;Einheit
001;12.03.2024 08:30;HF;80;Schläge
001;12.03.2024 08:30;temp;97,7;°F
001;13.03.2024 14:00;TEMP;38;°C
001;13.03.2024 14:00;Laune;gut;
001;13.03.2024 15:00;HF;999;
;;;;
002;14.03.2024 07:30;HF;110;
002;12.03.2024 07:59;HF;20;
003;12.03.2024 09:00;HF;20;
"""
    stays = """Nr;Person;Tod;Aufnahme;Alter;G
1;a;no;12.03.2024 08:00;>89;-1.0
2;b;YES;12.03.2024 08:00;50;1"""
    names = {"stay": "Fall", "time": "Zeit", "variable": "Parameter", "value": "Wert"}
    config = site(
        events,
        stays,
        {"stay": "Nr", "patient": "Person", "outcome": "Tod", "admitted": "Aufnahme"},
        events=names | {"unit": "Einheit", "unit_spellings": {"Schläge": "/min"}},
        variables={
            "HF": {"name": "heart rate", "missing": [999]},
            "temp": {"name": "Temperature", "unit": "K"},
            "Alter": "Age",
            "G": {"name": "Sex", "words": {"1": 1, "-1": 0}},
        },
    )
    assert events_of(config) == EXPECTED
    cohort = stays_of(config)
    assert (cohort.ignored_columns, cohort.dropped) == (
        ("Laune",),
        {"not in the table of stays": 1},
    )


@pytest.mark.parametrize("long", [False, True])
def test_one_table_can_hold_everything(long, site):
    events = pd.read_csv(io.StringIO(WIDE))
    events = events.melt(["stay_id", "hour"]) if long else events
    merged = events.merge(pd.read_csv(io.StringIO(STAYS)))
    found = events_of(site(merged.to_csv(index=False), None))
    assert {(stay, name, value) for stay, _, name, value in found} == {
        (stay, name, value) for stay, _, name, value in EXPECTED
    }
    merged.loc[0, "died"] = 1
    with pytest.raises(DataError, match="'died' changes within a stay"):
        stays_of(site(merged.to_csv(index=False), None))


@pytest.mark.parametrize("time", ["minutes", "duration", "timestamp"])
def test_parquet_reads_like_csv(time, site, tmp_path):
    events, stays = (pd.read_csv(io.StringIO(text)) for text in (WIDE, STAYS))
    stays["start"] = pd.Timestamp("2024-01-01 08:00", tz="UTC")
    elapsed = pd.to_timedelta(events["hour"], "h")
    spellings = {"minutes": events["hour"] * 60, "duration": elapsed}
    events["hour"] = spellings.get(time, stays["start"][0] + elapsed)
    events.astype({"stay_id": float}).to_parquet(tmp_path / "events.parquet")
    stays.astype({"died": bool, "sex": "category"}).to_parquet(tmp_path / "stays.parquet")
    config = site(
        stays={"path": tmp_path / "stays.parquet", "admitted": "start"},
        events={"time_unit": "minutes"},
        path=tmp_path / "events.parquet",
    )
    assert events_of(config) == EXPECTED


def test_short_stays_are_dropped_and_a_summary_of_the_stay_is_no_input(site):
    stays = "stay_id,patient_id,died,days,Mechanical ventilation\n1,a,0,2,1\n2,b,1,1.99,1\n"
    cohort = stays_of(site(table=stays, stays={"length": "days", "length_unit": "days"}))
    assert cohort.rows["stay"].tolist() == ["1"]
    assert cohort.ignored_columns == ("Mechanical ventilation",)


def test_a_variable_that_a_site_lacks_is_masked(site):
    inputs = hourly_of(site())
    assert inputs.shape == (2, 48, 2 * len(PLACES))
    assert not inputs[..., [PLACES["Lactate"], len(PLACES) + PLACES["Lactate"]]].any()


def test_a_study_can_define_a_variable(site):
    config = site(
        "stay_id,hour,pct\n1,1,1500\n2,1,\n", variables={"pct": {"name": "PCT", "unit": "ng/L"}}
    )
    with pytest.raises(DataError, match=r"unknown variable 'PCT'.*\[model.variables\]"):
        stays_of(config)
    own = {
        "unit": "ng/mL",
        "range": [0, 500],
        "typical": 0.5,
        "spread": 2,
        "units": {"ng/L": 0.001},
    }
    inputs = hourly_of(config, variables={"PCT": own})
    np.testing.assert_array_equal(inputs[0, :3, [len(PLACES), -1]], [[0, 0.5, 0.5], [0, 1, 0]])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"variables": {"Temperatur": "Temperature"}}, "no column 'Temperatur'.*did you mean"),
        ({"variables": {"Temperature": "Temperatur"}}, "did you mean 'Temperature'"),
        ({"wide": "stay_id,hour,hf\n1,1,80\n"}, "it names no variable .hf."),
        ({"wide": "stay_id,hour,pH\n7,1,7.4\n"}, "none of its stays is in"),
        ({"wide": "stay_id,hour,pH\n1,,7.4\n"}, "'hour' is empty: line 2"),
        ({"wide": "stay_id,hour,pH\n1,2024-01-01 10:00,7.4\n"}, "holds dates"),
        ({"wide": "stay_id,hour,Glucose\n1,1,5.5\n"}, "events.csv: Glucose: .*mmol/L"),
        ({"wide": "stay_id,hour,pH\n1,NULL,7.4\n"}, "'hour' is empty: line 2"),
        ({"wide": "stay_id,offset,pH\n1,90,7.4\n", "events": {"time": "offset"}}, "time_unit"),
        ({"wide": "stay_id,hour,pH\n1,23:00,7.4\n", **ADMITTED}, "times of day"),
        ({"wide": "stay_id,hour,pH\n1,2024-01-02,7.4\n", **ADMITTED}, "no time of day: line 2"),
        ({"wide": LONG, "events": {"unit": "uom"}}, "no column 'uom'"),
        ({"table": "stay_id,patient_id,died\n1,a,0\nA,b,0\na,c,0"}, "'stay_id' repeats a value"),
        ({"variables": {"age": "Lactate"}}, "'age'.*at_admission"),
        ({"table": STAYS + "2,c,0,40,Male\n"}, "'stay_id' repeats a value"),
        ({"table": STAYS + "3,,0,40,Male\n"}, "'patient_id' is empty: line 4"),
        ({"table": STAYS + "3,c,2,40,Male\n"}, r"'died' holds values .*line 4 \('2'\)"),
    ],
)
def test_mistakes_are_named(changes, cause, site):
    with pytest.raises(DataError, match=cause):
        stays_of(site(**changes))


def test_a_changed_table_or_mapping_is_read_again(site):
    assert events_of(site()) == EXPECTED
    assert ("1", 0.5, "Heart rate", 90) in events_of(site(WIDE.replace("80", "90")))
    config = site()
    events_of(config)
    assert ("1", 0.5, "PTT", 80) in events_of(config | {"variables": {"Heart rate": "PTT"}})


def test_nothing_from_after_hour_48_passes_for_a_value_at_admission(site):
    columns = "stay_id,patient_id,died,hour,variable,value,weight\n"
    one_table = site(columns + "1,a,0,1,pH,7.4,\n1,a,0,49,pH,7.1,99\n", None)
    assert events_of(one_table) == [("1", 1, "pH", 7.4)]
    stays, mapping = "stay_id,patient_id,died,lact\n1,a,0,15\n", {"lact": "Lactate"}
    two_tables = site("stay_id,hour,lact\n1,1,2\n", stays, variables=mapping)
    assert events_of(two_tables) == [("1", 1, "Lactate", 2)]
    mapping = {"lact": {"name": "Lactate", "at_admission": True}}
    assert ("1", 0, "Lactate", 15) in events_of(site(LONG, stays, variables=mapping))


def test_a_code_for_missing_spares_the_variables_where_it_is_a_value(site):
    rows = "".join(f"1,{hour},0,0\n" for hour in range(30))
    config = site(f"stay_id,hour,Oxygen saturation,Urine output\n{rows}", events={"missing": [0]})
    measured = stays_of(config).measured
    assert measured["values"][["Oxygen saturation", "Urine output", "Sex"]].tolist() == [0, 30, 1]


def test_a_repeated_row_counts_once_and_similar_names_stay_apart(site):
    rows = ["Urine output,100", "Urine output,100", "pH,7.4", "Ph,3", "211.0,80", "21.1,5"]
    table = "stay_id,hour,variable,value\n" + "".join(f"1,1,{row}\n" for row in rows)
    found = events_of(site(table, variables={"Ph": "Phosphate", "211": "Heart rate"}))
    assert [(name, value) for _, hour, name, value in found if hour] == [
        *(("Heart rate", 80), ("Phosphate", 3), ("Urine output", 100), ("pH", 7.4))
    ]


def test_a_stay_that_has_not_ended_counts_once_it_is_long_enough(site):
    stays = "stay_id,patient_id,died,hours\n1,a,,\n2,b,0,\n"
    cohort = stays_of(site(table=stays, stays={"length": "hours"}))
    assert (cohort.rows["stay"].tolist(), cohort.dropped) == (["2"], {"shorter than 48 hours": 1})
