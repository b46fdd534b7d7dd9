from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import NAN, cohort_of, site_config
from PIL import Image

from fedcl.config.models import ImageArchitecture
from fedcl.data.labels import CHESTXRAY14_LABELS, CHEXPERT_LABELS, CXR_LABELS, label_order
from fedcl.errors import DataError
from fedcl.federation.holding import Holding
from fedcl.learning.cxr import ChestXray
from fedcl.sites.synthetic_cxr import write_chestxray14, write_mimic_cxr

VIEWS = ["PA", "AP", "LATERAL", "LL", ""]
CHEXPERT_COLUMNS = [label.replace("Effusion", "Pleural Effusion") for label in CHEXPERT_LABELS]


def touch_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (16, 16)).save(path)


def write_table(folder, **columns):
    count = len(next(iter(columns.values())))
    names = [f"{index}.png" for index in range(count)]
    for name in names:
        touch_image(folder / name)
    table = pd.DataFrame({"path": names, "patient_id": range(count)} | columns)
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def write_chexpert(folder, name, rows):
    lines = [",".join(["Path,Sex,Age,Frontal/Lateral,AP/PA", *CHEXPERT_COLUMNS])]
    for patient, side, projection, atelectasis in rows:
        path = f"{name}/patient{patient:05d}/study1/view1_{side.lower()}.jpg"
        touch_image(folder / path)
        lines.append(f"CheXpert-v1.0-small/{path},Male,50,{side},{projection},{atelectasis}")
        lines[-1] += ",0.0" * 13
    (folder / f"{name}.csv").write_text("\n".join(lines))


@pytest.fixture
def chexpert(tmp_path):
    codes = ["1.0", "0.0", "-1.0", ""]
    rows = [(patient, "Frontal", "AP", code) for patient, code in enumerate(codes)]
    write_chexpert(tmp_path, "train", [*rows, (0, "Lateral", "", "1.0")])
    write_chexpert(tmp_path, "valid", [(9, "Frontal", "PA", "1.0")])
    return tmp_path


@pytest.mark.parametrize(
    ("labels", "uncertain"), [({}, 0), ({"uncertain": "ones"}, 1), ({"uncertain": "mask"}, NAN)]
)
def test_chexpert_coding_follows_the_uncertainty_policy(labels, uncertain, chexpert):
    cohort = cohort_of(chexpert, "chexpert", labels=labels)
    np.testing.assert_array_equal(cohort.targets["Atelectasis"], [1, 0, uncertain, 0, 1])
    assert cohort.rows["split"].tolist() == ["train"] * 4 + ["test"]
    assert cohort.rows["patient"].iloc[-1] == "patient00009"
    assert cohort.dropped == {"lateral view": 1}


def test_hernia_is_masked_at_a_chexpert_site(chexpert):
    holding = Holding(
        site_config(chexpert, "chexpert"), ChestXray(ImageArchitecture(image_size=16))
    )
    targets = holding.samples("test", ["Hernia", "Atelectasis", "Effusion"], seed=0).targets
    np.testing.assert_array_equal(targets, [[NAN, 1, 0]])


def test_the_papers_labels_are_seven_shared_and_seven_of_each():
    assert len(CXR_LABELS) == 21
    assert len(set(CHESTXRAY14_LABELS)) == len(set(CHEXPERT_LABELS)) == 14


def test_chestxray14_in_kaggles_layout_with_the_2017_header(tmp_path):
    touch_image(tmp_path / "images_001/images/00000001_000.png")
    touch_image(tmp_path / "images_002/images/00000013_005.png")
    (tmp_path / "Data_Entry_2017.csv").write_text(
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Sex,View Position,"
        "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],\n"
        "00000001_000.png,Pleural_Thickening|Effusion,0,1,58,M,PA,2682,2749,0.143,0.143,\n"
        "00000013_005.png,No Finding,5,00000013,060Y,M,AP,3056,2544,0.139,0.139\n"
        "00000014_000.png,Mass,0,14,61,F,PA,2048,2500,0.171,0.171,\n"
    )
    cohort = cohort_of(tmp_path, "chestxray14")
    assert cohort.rows["patient"].tolist() == ["1", "13"]
    assert cohort.targets.sum(axis=1).tolist() == [2, 0]
    assert cohort.targets.iloc[0][["Pleural Thickening", "Effusion"]].tolist() == [1, 1]
    assert set(cohort.targets) == set(CHESTXRAY14_LABELS)
    assert cohort.dropped == {"missing file": 1}


def test_chestxray14_follows_its_official_lists(tmp_path):
    write_chestxray14(tmp_path, patients=10)
    rows = cohort_of(tmp_path, "chestxray14").rows
    tested = {Path(path).name for path in rows["path"][rows["split"] == "test"]}
    assert tested == set((tmp_path / "test_list.txt").read_text().split())
    (tmp_path / "test_list.txt").write_text("00000001_000.png\n")
    with pytest.raises(DataError, match=r"also in train_val_list\.txt: 00000001_000\.png"):
        cohort_of(tmp_path, "chestxray14")
    (tmp_path / "test_list.txt").unlink()
    with pytest.raises(DataError, match="needs both lists"):
        cohort_of(tmp_path, "chestxray14")


def test_chestxray14_refuses_an_unknown_finding(tmp_path):
    (tmp_path / "Data_Entry_2017.csv").write_text(
        "Image Index,Finding Labels,Patient ID,View Position\na.png,Mass|Nodul,1,PA\n"
    )
    with pytest.raises(DataError, match=r"unknown finding: line 2 \('Mass\|Nodul'\)"):
        cohort_of(tmp_path, "chestxray14")


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"ViewPosition": "LL"}, "lateral view"),
        ({"ViewPosition": ""}, "unknown view"),
        ({"ImageType": ["DERIVED", "SECONDARY"]}, "secondary image"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "not for presentation"),
        ({"PhotometricInterpretation": "RGB"}, "not monochrome"),
        ({"BodyPartExamined": "ABDOMEN"}, "not a chest"),
        ({"PatientOrientation": ["A", "F"]}, "not upright and frontal"),
        ({"PatientOrientation": ["F", "R"]}, "not upright and frontal"),
        ({"PatientOrientation": "", "BodyPartExamined": "PORT CHEST"}, None),
    ],
)
def test_mimic_dicom_is_filtered_by_its_attributes(attributes, reason, tmp_path):
    write_mimic_cxr(tmp_path, patients=3)
    before = cohort_of(tmp_path, "mimic-cxr")
    path = before.rows["path"].iloc[0]
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)
    after = cohort_of(tmp_path, "mimic-cxr")
    assert (path in set(after.rows["path"])) == (reason is None)
    assert after.dropped.get(reason, 0) - before.dropped.get(reason, 0) == (reason is not None)


def test_mimic_jpg_joins_labels_by_study_and_counts_what_it_drops(tmp_path):
    images = pd.DataFrame({"dicom_id": list("abcdef"), "study_id": [52, 51, 51, 52, 52, 53]})
    images["subject_id"] = 10000000 + images["study_id"]
    for image, study, subject in images.to_numpy():
        touch_image(tmp_path / f"files/p10/p{subject}/s{study}/{image}.jpg")
    labels = pd.DataFrame(NAN, index=range(2), columns=CHEXPERT_COLUMNS)
    tables = {
        "metadata": images.assign(ViewPosition=[*VIEWS, "PA"]),
        "split": images.assign(split=images["study_id"].map({51: "validate"}).fillna("train")),
        "chexpert": labels.assign(study_id=[51, 52], **{"Pleural Effusion": [-1.0, 1.0]}),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"mimic-cxr-2.0.0-{name}.csv.gz", index=False)
    cohort = cohort_of(tmp_path, "mimic-cxr")
    assert cohort.dropped == {"study has no labels": 1, "lateral view": 2, "unknown view": 1}
    assert cohort.rows["split"].tolist() == ["validation", "train"]
    assert cohort.targets["Effusion"].tolist() == [0, 1]


def test_views_are_filtered_and_counted(tmp_path):
    table = write_table(tmp_path, view=VIEWS, Edema=[1, 0, 1, 0, 1])
    assert cohort_of(table).dropped == {"lateral view": 2, "unknown view": 1}
    assert cohort_of(table, select={"view": "AP"}).rows["view"].tolist() == ["AP"]
    assert len(cohort_of(table, select={"view": "any"}).rows) == 5


def test_views_and_ids_as_hospitals_spell_them(tmp_path):
    views = ["Chest PA", "ap_mobile", "Postero-Anterior", "AP oblique", "left lateral", "AP/PA"]
    table = write_table(tmp_path, view=views, Edema=[1] * 6, patient_id=["007", "8.0", *"Aabc"])
    cohort = cohort_of(table)
    assert cohort.dropped == {"lateral view": 1, "other view": 2}
    assert cohort.rows["patient"].tolist() == ["7", "8", "a"]


def test_an_image_table_aligns_labels_by_name_and_synonym(tmp_path):
    columns = {
        "pleural_effusion": ["Yes", "no"],
        "Lungenentzündung": ["1,0", "0,0"],
        "TB": [True, False],
    }
    table = write_table(tmp_path, age=[40, 50], Remarks=["seen", "no"], row=[1, 2], **columns)
    assert cohort_of(table).ignored_columns == ("Remarks", "row")
    targets = cohort_of(table, labels={"synonyms": {"lungenentzündung": "pneumonia"}}).targets
    assert list(targets) == ["Effusion", "Pneumonia", "TB"]
    np.testing.assert_array_equal(targets, [[1, 1, 1], [0, 0, 0]])
    assert list(cohort_of(table, select={"labels": ["Effusion"]}).targets) == ["Effusion"]
    assert label_order(["Edema"], ["tb", "Edema", "TB", "Cyst"]) == ("Edema", "Cyst", "TB")


def test_a_blank_in_an_image_table_is_masked_unless_the_site_says_otherwise(tmp_path):
    table = write_table(tmp_path, Edema=[1, 0, "", ""], Mass=[1, 0, 0, ""])
    cohort = cohort_of(table)
    np.testing.assert_array_equal(cohort.targets["Edema"], [1, 0, NAN])
    assert cohort.dropped == {"no known label": 1}
    assert cohort_of(table, labels={"blank": "zeros"}).targets["Edema"].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"Edema": [1, "maybe"]}, r"column 'Edema' holds values other .*line 3 \('maybe'\)"),
        ({"Edema": [1, 2]}, "line 3"),
        ({"Edema": [1, -1, ""]}, "positives and blanks but no 0"),
        ({"Edema": [1, 0], "patient_id": ["007", "7"]}, "spells one number in several ways"),
        ({"Edema": [1, 0], "patient_id": ["1", "N/A"]}, "holds no id: line 3"),
        ({"Edema": [1, 0], "patient_id": ["1", "1.23457E+11"]}, "a spreadsheet has rounded"),
        ({"Edema": [1, 0], "patient_id": [1, ""]}, "'patient_id' is empty: line 3"),
        ({"Edema": [1, 0], "path": ["0.png", "./0.png"]}, "listed more than once"),
        ({"Edema": [1, 0], "path": ["x.png", "y.png"]}, r"none of its images exists.*x\.png"),
        ({"Edema": [1, 0], "split": ["train", ""]}, "must be train, validation or test: line 3"),
        ({"Edema": [1, 0], "Oedema": [1, 0]}, "all mean the label 'Edema'"),
        ({"=SUM(A1)": [1, 0]}, "cannot name a label"),
        ({"Macro": [1, 0]}, "cannot name a label"),
        ({"age": [1, 0]}, "0 label columns"),
    ],
)
def test_an_image_table_is_never_guessed_at(columns, cause, tmp_path):
    with pytest.raises(DataError, match=rf"labels\.csv: .*{cause}"):
        cohort_of(write_table(tmp_path, **columns))


@pytest.mark.parametrize(
    "cuts",
    [
        [{"part": [part, 3]} for part in (1, 2, 3)],
        [{"view": view, "one_view_per_patient": True} for view in ("PA", "AP")],
    ],
)
def test_sites_cut_from_one_data_set_divide_its_patients(cuts, tmp_path):
    write_chestxray14(tmp_path, patients=60)
    groups = [set(cohort_of(tmp_path, "chestxray14", select=cut).rows["patient"]) for cut in cuts]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 60
