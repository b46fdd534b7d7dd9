"""A new user's first steps: init, check, and their own tables."""

import json
import zipfile
from datetime import datetime, timedelta

import openpyxl
import pandas as pd
import pytest
from helpers import cohort_of, write_table_site, write_toml
from icu_helpers import events_of, write_event_site
from PIL import Image
from rich.console import Console
from typer.testing import CliRunner

import fedcl
from fedcl.cli import app
from fedcl.config.site import SiteConfig
from fedcl.data import workbooks
from fedcl.data.demographics import read_demographics
from fedcl.data.tables import read_table
from fedcl.data.values import read_dates, read_hours
from fedcl.errors import DataError
from fedcl.usage.check import check_site


@pytest.mark.parametrize("task", ["cxr", "icu"])
def test_init_writes_a_study_that_learns_and_never_overwrites(task, tmp_path):
    assert CliRunner().invoke(app, ["init", str(tmp_path), "--task", task]).exit_code == 0
    results = fedcl.run_study(
        tmp_path / "study.toml", tmp_path / "run", "inline", Console(quiet=True)
    )
    assert results.overall["auroc"].min() > 0.65
    (tmp_path / "study.toml").write_text("mine")
    assert CliRunner().invoke(app, ["init", str(tmp_path)]).exit_code == 1
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_check_shows_views_missing_files_and_a_contact_sheet(tmp_path):
    site = write_table_site(tmp_path, "a", patients=4)
    pd.read_csv(site["path"]).assign(view=["PA", "ap"] * 4).to_csv(site["path"], index=False)
    (tmp_path / "a/p001.png").unlink()
    file = write_toml(tmp_path / "a.toml", site)
    facts = json.loads(CliRunner().invoke(app, ["check", str(file), "--json"]).stdout)
    assert facts["views"] == {"PA": 4, "AP": 3}
    assert facts["missing_files"] == [str(tmp_path / "a/p001.png")]
    with Image.open(facts["contact_sheet"]) as sheet:
        assert sheet.convert("L").getextrema()[0] < 20


def test_check_lists_every_bad_row_and_file_at_once(tmp_path):
    site = write_table_site(tmp_path, "a")
    table = pd.read_csv(site["path"], dtype=str)
    table.loc[10:24, "Edema"], table.loc[3, "Mass"], table.loc[4, "patient_id"] = "maybe", "2", ""
    table.loc[6, "path"] = table["path"][5]
    (tmp_path / "a/labels.csv").write_text(table.to_csv(index=False) + "p059.png,p9\n")
    for name in ("p040.png", "p041.png"):
        (tmp_path / "a" / name).write_bytes(b"")
    (tmp_path / "a/p042.png").unlink()
    with pytest.raises(DataError) as caught:
        check_site(SiteConfig(**site), 32)
    for text in (
        *(f"line {line} ('maybe')" for line in range(12, 27)),
        *("line 5 ('2')", "is empty: line 6", "line 8 ('p005.png')", "line 62 has 2 cells"),
        *("p040.png: cannot be decoded", "p041.png: cannot be decoded", "p042.png"),
    ):
        assert text in str(caught.value)


def test_what_a_check_read_past_is_not_cached_for_training(tmp_path):
    site = write_event_site(tmp_path, "a", 8)
    stays = pd.read_csv(site["stays"]["path"])
    stays.assign(died=[2, *stays["died"][1:]]).to_csv(site["stays"]["path"], index=False)
    for read in (lambda: check_site(SiteConfig(**site), 32), lambda: events_of(site)):
        with pytest.raises(DataError, match="line 2"):
            read()


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_reads_like_the_clean_table(tmp_path):
    site = write_table_site(tmp_path, "a", patients=4)
    table = pd.read_csv(site["path"]).assign(patient_id=[7, 7, 8, 8, 9, 9, 10, 10])
    table.to_csv(site["path"], index=False)
    rows = [
        [path, patient, bool(a), float(b), "two\nlines"] for path, patient, a, b in table.to_numpy()
    ]
    labels = [
        ["Export"],
        [],
        ["Path", "Patient ID", "EDEMA ", "Mass", "note"],
        *rows[:3],
        [],
        *rows[3:],
    ]
    book = save_workbook(tmp_path / "a/labels.XLSX", notes=[["see the next sheet"]], labels=labels)
    found, clean = cohort_of(book), cohort_of(site["path"])
    assert found.rows.to_numpy().tolist() == clean.rows.to_numpy().tolist()
    assert found.targets.to_numpy().tolist() == clean.targets.to_numpy().tolist()

    with pytest.raises(DataError, match="the sheets one, two all hold"):
        cohort_of(save_workbook(book, one=labels, two=labels))
    rows[4][2] = "#REF!"
    with pytest.raises(DataError, match=r"line 9 \('#REF!'\)"):
        cohort_of(save_workbook(book, labels=labels))


def test_a_merged_cell_counts_for_its_rows_and_an_unsaved_formula_is_refused(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", t=[["a", "b"], ["x", 1], ["y", None], ["z", None]])
    book = openpyxl.load_workbook(path)
    book["t"].merge_cells("B2:B3")
    book.save(path)
    assert list(read_table(path, ["a"])["b"]) == ["1", "1", ""]
    with pytest.raises(DataError, match="formulas without a saved value, in B2"):
        read_table(save_workbook(path, t=[["a", "b"], ["x", "=1+0"]]), ["a"])


def test_a_workbooks_times_keep_their_meaning(tmp_path):
    rows = [["when", "since"], [datetime(2024, 3, 2, 1, 30), timedelta(hours=30, minutes=30)]]
    table = read_table(save_workbook(tmp_path / "t.xlsx", t=rows), ["when"])
    assert str(read_dates((table, table["when"]))[0][0]).startswith("2024-03-02T01:30")
    assert read_hours(table, table["since"]).tolist() == [30.5]


def test_a_broken_or_huge_workbook_is_refused(tmp_path, monkeypatch):
    (tmp_path / "old.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    zipfile.ZipFile(tmp_path / "empty.xlsx", "w").close()
    for name in ("old.xls", "empty.xlsx"):
        with pytest.raises(DataError, match=f"{name}: not an .xlsx workbook"):
            read_table(tmp_path / name, ["a"])
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(DataError, match="over the limit"):
        read_table(save_workbook(tmp_path / "big.xlsx", t=[["a"]]), ["a"])


def test_an_age_or_sex_that_is_not_plain_is_unknown(tmp_path):
    rows = ["F,054Y", "Male,\uff15\uff14", "1,6 months", "?,> 89", ",\u0665", 'm,"7,5"']
    (tmp_path / "t.csv").write_text("\n".join(["Sex,Age", *rows]), encoding="utf-8")
    found = read_demographics(read_table(tmp_path / "t.csv", ["age"]))
    assert found["sex"].fillna("").tolist() == ["female", "male", "", "", "", "male"]
    assert found["age"].fillna(-1).tolist() == [54, 54, -1, 89, -1, 7]
