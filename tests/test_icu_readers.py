"""The published ICU data sets, on files written by hand."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import site_config
from icu_helpers import events_of, hourly_of, series, stays_of

from fedcl.data.splits import assign_splits
from fedcl.errors import ConfigError, DataError
from fedcl.sites.mimic3_benchmark import COLUMNS
from fedcl.sites.synthetic_icu import write_benchmark, write_physionet2012
from fedcl.usage.check import check_site

OUTCOMES = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"


def physionet(folder, *records, name="a", first=1, outcome="1,1,5,-1,0"):
    (folder / f"set-{name}").mkdir(parents=True, exist_ok=True)
    ids = range(first, first + len(records))
    for number, lines in zip(ids, records, strict=True):
        rows = ["Time,Parameter,Value", f"00:00,RecordID,{number}", *lines.split(), ""]
        (folder / f"set-{name}/{number}.txt").write_text("\n".join(rows))
    outcomes = "".join(f"{number},{outcome}\n" for number in ids)
    (folder / f"Outcomes-{name}.txt").write_text(OUTCOMES + outcomes)
    return {"reader": "physionet2012", "path": folder}


def test_minus_one_is_unknown_inside_a_series(tmp_path):
    site = physionet(tmp_path, "00:10,DiasABP,60 01:10,DiasABP,-1 02:10,NIDiasABP,80")
    values, mask = series(site, "Diastolic blood pressure")
    assert mask[:4].tolist() == [1, 0, 1, 0]
    np.testing.assert_allclose(values[[0, 1, 2, 47]], [60, 60, 80, 80], atol=0.05)


def test_an_impossible_value_is_masked_and_counted(tmp_path):
    site = physionet(tmp_path, "00:10,HR,70 01:10,HR,9999 00:00,Height,-1")
    assert series(site, "Heart rate")[1].sum() == 1
    facts = check_site(site_config(tmp_path, "physionet2012"), 0)
    assert (facts["variables"]["Heart rate"]["masked"], facts["masked_values"]) == (1, 1)


def test_hour_49_and_the_outcome_do_not_reach_the_features(tmp_path):
    lines = "00:10,HR,70 48:00,HR,90"
    plain = physionet(tmp_path / "plain", lines)
    late = physionet(tmp_path / "late", f"{lines} 48:01,HR,20 49:00,GCS,3", outcome="9,9,2,2,1")
    np.testing.assert_array_equal(hourly_of(plain), hourly_of(late))
    assert series(plain, "Heart rate")[0][47] == pytest.approx(90, abs=0.05)
    assert [stays_of(site).targets.squeeze() for site in (plain, late)] == [0, 1]


def test_an_hour_has_its_latest_value_or_its_total_whatever_the_order(tmp_path):
    lines = ["03:50,HR,100", "03:50,HR,120", "03:05,HR,60", "03:00,Urine,1.5e+02", "03:30,Urine,50"]
    site = physionet(tmp_path, " ".join(lines), " ".join(lines[::-1]), "")
    inputs = hourly_of(site)
    np.testing.assert_array_equal(inputs[0], inputs[1])
    np.testing.assert_allclose(series(site, "Heart rate")[0][2:5], [85, 110, 110], atol=0.05)
    assert series(site, "Urine output")[0][3] == pytest.approx(200, abs=0.3)
    assert not inputs[2].any()


def test_a_stays_inputs_do_not_depend_on_other_stays(tmp_path):
    alone = physionet(tmp_path / "alone", "00:10,HR,70")
    among = physionet(tmp_path / "among", "00:10,HR,70", "00:10,HR,200 00:00,Age,20")
    np.testing.assert_array_equal(hourly_of(alone)[0], hourly_of(among)[0])


@pytest.mark.parametrize("archive", ["gztar", "zip"])
def test_an_archive_reads_like_its_folder(archive, tmp_path):
    write_physionet2012(tmp_path, stays=5)
    site = {"reader": "physionet2012", "path": tmp_path}
    expected = events_of(site)
    path = shutil.make_archive(tmp_path / "set-a", archive, tmp_path, "set-a")
    shutil.rmtree(tmp_path / "set-a")
    assert events_of(site) == expected
    with open(path, "r+b") as file:  # noqa: PTH123
        file.truncate(900)
    with pytest.raises(DataError, match=r"set-a\.(tar\.gz|zip): "):
        events_of(site)


def test_a_record_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    site = physionet(tmp_path, "00:10,Temp,36.5", "00:10,Temp,37.5")
    expected = events_of(site)
    saved = "\ufeffRecord 1\r\n\r\ntime; parameter ;VALUE\r\n0:10:00;temp;36,5\r\n;;"
    (tmp_path / "set-a/1.txt").write_text(saved, newline="")
    assert events_of(site) == expected


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("00:10,HR,70 later,HR,70", "column 'Time' .*line 4"),
        ("00:10,HR 0:20,HR,7,0", "line 3 has 2"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(lines, cause, tmp_path):
    with pytest.raises(DataError, match=rf"2\.txt: {cause}"):
        stays_of(physionet(tmp_path, "00:10,HR,70", lines))


@pytest.mark.parametrize(
    "settings",
    [
        {"test_sets": ["b"], "select": {"icu_type": 3}},
        {"select": {"icu_type": [3], "test_sets": ["B"]}},
        {"select": {"icu_type": 3}, "split": {"test_sets": "b"}},
    ],
)
def test_a_unit_trains_on_one_set_and_is_tested_on_another(settings, tmp_path):
    records = [f"00:05,HR,80 00:00,ICUType,{unit}" for unit in (3, 3, 1)]
    physionet(tmp_path, *records)
    cohort = stays_of(physionet(tmp_path, *records, name="b", first=4) | settings)
    assert cohort.rows.set_index("stay")["split"].to_dict() == {
        "1": "train",
        "2": "train",
        "4": "test",
        "5": "test",
    }
    assert cohort.dropped == {"in another unit": 2}


def test_what_is_missing_or_twice_in_a_physionet_folder_is_named(tmp_path):
    site = physionet(tmp_path, "00:10,HR,70")
    with pytest.raises(DataError, match="no set c; it has a"):
        stays_of(site | {"test_sets": ["c"]})
    with pytest.raises(DataError, match="no set to train on"):
        stays_of(site | {"test_sets": ["a"]})
    physionet(tmp_path, "00:10,HR,70", name="b")
    with pytest.raises(DataError, match=r"there twice: .*set-a/1.txt, .*set-b/1.txt"):
        stays_of(site)
    (tmp_path / "Outcomes-b.txt").unlink()
    with pytest.raises(DataError, match=r"no Outcomes-b\.txt"):
        stays_of(site)
    assert len(stays_of(site | {"select": {"sets": "a"}}).rows) == 1


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        ({"reader": "physionet2012", "select": {"episode": 2}}, "has no select.episode"),
        ({"reader": "mimic3", "test_sets": ["b"]}, "has no test_sets"),
        ({"reader": "mimic3", "select": {"view": "PA"}}, "has no select.view"),
        ({"reader": "chestxray14"}, 'is for task = "cxr", not "icu"'),
        ({"reader": "mimic3", "select": {"episode": 0}}, "a number from 1"),
    ],
)
def test_a_setting_that_the_reader_would_ignore_is_refused(site, cause, tmp_path):
    with pytest.raises(ConfigError, match=cause):
        stays_of(site | {"path": tmp_path})


def benchmark(folder, rows):
    for part, name in ("train", "7_episode1_timeseries.csv"), ("test", "8_episode2_timeseries.csv"):
        (folder / part).mkdir()
        pd.DataFrame(rows, columns=["Hours", *COLUMNS]).to_csv(folder / part / name, index=False)
        (folder / part / "listfile.csv").write_text(f"stay,y_true\n{name},1\n")
    return {"reader": "mimic3-benchmark", "path": folder}


def test_glasgow_spellings_are_one_value_and_add_up(tmp_path):
    eye, motor, verbal = (name for name in COLUMNS if "opening" in name or "response" in name)
    site = benchmark(
        tmp_path,
        [
            {"Hours": 0.5, verbal: "No Response", eye: "None", motor: "Flex-withdraws"},
            {
                "Hours": 1.5,
                verbal: "1 No Response",
                eye: "1 No Response",
                motor: "4 Flex-withdraws",
            },
            {"Hours": 2.5, verbal: "1.0 ET/Trach", eye: "To Speech", motor: "2 Abnorm extensn"},
            {"Hours": 3.5, verbal: "No Response-ETT"},
        ],
    )
    np.testing.assert_array_equal(*hourly_of(site)[0, :2])
    assert series(site, "GCS verbal")[0][:4].tolist() == [1, 1, 1, 1]
    values, mask = series(site, "GCS total")
    assert (values[:4].tolist(), mask[:4].tolist()) == ([6, 6, 6, 6], [1, 1, 1, 0])


def test_the_benchmarks_fio2_fault_is_undone(tmp_path):
    rows = [
        {"Hours": hour, "Fraction inspired oxygen": v} for hour, v in enumerate([0.005, 0.4, 0.01])
    ]
    values, _ = series(benchmark(tmp_path, rows), "FiO2")
    np.testing.assert_allclose(values[:3], [0.5, 0.4, 1], atol=1e-3)


def test_the_benchmarks_own_lists_give_the_splits(tmp_path):
    write_benchmark(tmp_path, patients=10)
    site = {"reader": "mimic3-benchmark", "path": tmp_path}
    assert set(stays_of(site).rows.query("split == 'test'")["patient"]) == {"5", "10"}
    train = pd.read_csv(tmp_path / "train/listfile.csv")
    is_held_out = train["stay"].str.startswith("3_")
    train[is_held_out].to_csv(tmp_path / "val_listfile.csv", index=False)
    train[~is_held_out].to_csv(tmp_path / "train_listfile.csv", index=False)
    shutil.copy(tmp_path / "test/listfile.csv", tmp_path / "test_listfile.csv")
    assert set(stays_of(site).rows.query("split == 'validation'")["patient"]) == {"3"}


@pytest.mark.parametrize("official", [True, False])
def test_a_patient_is_in_the_same_split_in_every_episode(official, tmp_path):
    write_benchmark(tmp_path, patients=60)
    site, parts = {"reader": "mimic3-benchmark", "path": tmp_path}, []
    settings = site_config(tmp_path, split={"official": official}).split
    for episode in (1, 2, "3+"):
        cohort = stays_of(site | {"select": {"episode": episode}})
        parts.append(cohort.rows.assign(split=assign_splits(cohort, settings, seed=3)))
    stays = pd.concat(parts)
    assert sorted(stays["stay"]) == stays_of(site).rows["stay"].tolist()
    assert parts[2]["episode"].max() > 3
    assert set(stays.groupby("patient")["split"].nunique()) == {1}


@pytest.fixture
def raw_mimic(tmp_path):
    """Stays 11 and 12 are patient 1's, and 21 is a very old patient's. No other qualifies."""
    tables = {
        "PATIENTS": """SUBJECT_ID,GENDER,DOB,DOD
            1,F,2100-01-01 00:00:00,2160-01-05 00:00:00
            2,M,1850-01-01 00:00:00,2150-03-01 00:00:00
            3,M,2140-01-01 00:00:00,
            4,M,2100-01-01 00:00:00,""",
        "ADMISSIONS": "HADM_ID,ADMITTIME,DISCHTIME,DEATHTIME\n"
        "112,2160-01-01 00:00:00,2160-01-05 10:00:00,2160-01-05 10:00:00\n"
        + "".join(
            f"{admission},2150-01-01 00:00:00,2150-01-20 00:00:00,\n"
            for admission in (111, 121, 131, 141, 142, 144, 145)
        ),
        "ICUSTAYS": "SUBJECT_ID,HADM_ID,ICUSTAY_ID,FIRST_CAREUNIT,LAST_CAREUNIT,FIRST_WARDID,"
        """LAST_WARDID,INTIME,LOS
            1,112,12,CCU,CCU,7,7,2160-01-01 10:00:00,4
            1,111,11,MICU,MICU,5,5,2150-01-01 10:00:00,2
            2,121,21,MICU,MICU,5,5,2150-01-01 10:00:00,3
            3,131,31,MICU,MICU,5,5,2150-01-01 10:00:00,3
            4,141,41,MICU,MICU,5,6,2150-01-01 10:00:00,3
            4,142,42,MICU,MICU,5,5,2150-01-01 10:00:00,3
            4,142,43,MICU,MICU,5,5,2150-01-09 10:00:00,3
            4,144,44,MICU,MICU,5,5,2150-01-01 10:00:00,1.99
            4,145,45,MICU,MICU,5,5,2150-01-01 10:00:00,3""",
        "CHARTEVENTS": """"ROW_ID","HADM_ID","ITEMID","CHARTTIME","VALUE","ERROR"
            1,111,678,2150-01-01 11:00:00,"98.6",
            2,111,223835,2150-01-01 11:30:00,"40",0
            3,111,220739,2150-01-01 12:00:00,"None",0
            4,111,211,2150-01-01 12:00:00,"250",1
            5,111,1,2150-01-01 12:00:00,"a remark,
            over two lines",0
            6,111,211,2150-01-03 11:00:00,"30",0
            7,111,211,2150-01-01 09:59:00,"30",0

            8,112.0,226531,2160-01-01 10:00:00,"220.462",0
            9,121,190,2150-01-01 10:00:00,".5",
            10,145,211,2150-01-04 10:00:00,"80",0""",
        "LABEVENTS": """HADM_ID,ITEMID,CHARTTIME,VALUE
            111,50820,2150-01-01 13:00:00,7.31
            111,51491,2150-01-01 13:00:00,7.0
            111,51478,2150-01-01 13:00:00,1000
            ,50931,2150-01-01 13:00:00,100""",
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(map(str.strip, text.splitlines())) + "\n")
    return {"reader": "mimic3", "path": tmp_path}


def test_raw_mimic_follows_the_benchmarks_rules(raw_mimic):
    cohort = stays_of(raw_mimic)
    assert cohort.rows[["stay", "episode"]].to_numpy().tolist() == [["11", 1], ["12", 2], ["21", 1]]
    assert cohort.targets["Mortality"].tolist() == [0, 1, 0]
    assert list(cohort.dropped.values()) == [1, 2, 1, 1, 1]
    assert [event for event in events_of(raw_mimic) if event[2] not in ("Age", "Sex")] == [
        ("11", 1, "Temperature", 37),
        ("11", 1.5, "FiO2", 0.4),
        ("11", 2, "GCS eye", 1),
        ("11", 3, "pH", 7.31),
        ("12", 0, "Weight", 100),
        ("21", 0, "FiO2", 0.5),
    ]
    assert ("21", 0, "Age", 90) in events_of(raw_mimic)
    assert stays_of(raw_mimic | {"select": {"icu_type": 1}}).rows["stay"].tolist() == ["12"]


def test_raw_mimic_may_be_gzipped_and_in_lower_case(raw_mimic, tmp_path):
    expected = events_of(raw_mimic)
    for path in list(tmp_path.glob("*.csv")):
        header, rest = path.read_bytes().split(b"\n", 1)
        packed = tmp_path / f"{path.name.lower()}.gz"
        packed.write_bytes(gzip.compress(header.lower() + b"\n" + rest))
        path.unlink()
    assert events_of(raw_mimic) == expected
    packed = tmp_path / "chartevents.csv.gz"
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"chartevents\.csv\.gz: "):
        events_of(raw_mimic)
