import gzip

import pytest

from fedcl.data import tables
from fedcl.data.tables import read_table
from fedcl.errors import DataError

CLEAN = "path,patient_id,Edema\na.png,007,1\nb.png,NA,\n"


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / name, ["path", "patient_id"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("Edema", "Edema,"),
        CLEAN.replace("path,patient_id,Edema", '"PATH","Patient ID",edema'),
        'Export; "ward" 3, March\n\n' + CLEAN,
        ",path,patient_id,Edema\n0,a.png,007,1\n1,b.png,NA,\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(text, tmp_path):
    table = read(tmp_path, text)
    columns = [table[name].tolist() for name in ("path", "patient_id", "Edema")]
    assert columns == [["a.png", "b.png"], ["007", "NA"], ["1", ""]]
    assert table.cells.shape == (2, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column 'path', 'patient_id'"),
        ("path,patient\n", "no column 'patient_id'"),
        ("path,patient_id\n", "no rows"),
        ("title\n" + CLEAN + "c.png,1", "line 5 has 2 cells"),
        (CLEAN + "c.png,1,0,1\n", "line 4 has 4 cells"),
        ("path,patient_id,Edema,EDEMA\n", "more than one column is named EDEMA, Edema"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + 'c.png,1,"0\nd.png,2,1\n', "line 5"),
    ],
)
def test_a_bad_table_gets_its_file_and_cause_named(content, cause, tmp_path):
    with pytest.raises(DataError, match=rf"table\.csv: .*{cause}"):
        read(tmp_path, content)


def test_a_cut_or_oversized_archive_is_refused(tmp_path, monkeypatch):
    packed = gzip.compress((CLEAN + "c.png,1,0\n" * 1000).encode())
    with pytest.raises(DataError, match=r"t\.csv\.gz: .*ended"):
        read(tmp_path, packed[:-20], "t.csv.gz")
    monkeypatch.setattr(tables, "MAX_TABLE_CHARACTERS", 1000)
    with pytest.raises(DataError, match="over the limit"):
        read(tmp_path, packed, "t.csv.gz")
