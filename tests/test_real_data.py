import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cohort_of, site_config
from icu_helpers import run_icu

from fedcl.config.site import SiteConfig
from fedcl.data.images import decode_image
from fedcl.usage.check import check_site


def test_nih(real_data):
    cohort = cohort_of(real_data / "nih", "chestxray14")
    assert (len(cohort.rows), cohort.rows["patient"].nunique()) == (3608, 2472)
    assert cohort.targets["Hernia"].sum() == 24
    assert len(cohort_of(real_data / "nih", "chestxray14", select={"view": "PA"}).rows) == 2255


def test_guangzhou(real_data):
    cohort = cohort_of(real_data / "guangzhou/labels.csv")
    assert (len(cohort.rows), cohort.rows["patient"].nunique()) == (2326, 1231)
    assert cohort.targets.sum().to_dict() == {"Pneumonia": 1718}


@pytest.mark.parametrize(
    ("name", "shape", "bright", "dark"),
    [
        ("JPEGLosslessP14SV1_1s_1f_u_16_16", (535, 800), (65, 45), (35, 75)),  # cloth, leaves
        ("RG1_J2KI", (1955, 1841), (60, 52), (25, 30)),  # heart, lung
        ("RG2_JLSN", (2140, 1760), (10, 15), (90, 40)),  # spine, air
        ("RG2_JPLY_fixed", (2140, 1760), (10, 15), (90, 40)),
        ("RG3_J2KR", (1760, 1760), (83, 48), (70, 30)),  # ankle, air
        ("mlut_18", (512, 512), (25, 15), (25, 50)),  # the test pattern's white and black bars
        ("vlut_04", (512, 512), (25, 15), (25, 50)),
    ],
)
def test_dicom_files_show_the_right_picture(name, shape, bright, dark, real_data):
    path = real_data / "dicom" / f"{name}.dcm"
    assert decode_image(path).shape == shape
    image = decode_image(path, 100)
    assert image[bright] > image[dark] + 0.15


def test_two_encodings_of_one_picture_agree(real_data):
    for pair in [("RG2_JLSN", "RG2_JPLY_fixed"), ("mlut_18", "vlut_04")]:
        first, second = (decode_image(real_data / "dicom" / f"{name}.dcm", 224) for name in pair)
        assert np.abs(first - second).mean() < 0.005


def test_a_table_of_dicom_files_drops_the_lateral(real_data, tmp_path):
    rows = [f"{path},{n},{n % 2}" for n, path in enumerate(sorted(real_data.glob("dicom/*.dcm")))]
    (tmp_path / "labels.csv").write_text("\n".join(["path,patient_id,Mass", *rows]))
    assert cohort_of(tmp_path / "labels.csv").dropped == {"lateral view": 1}
    assert decode_image(real_data / "dicom/tiny_lateral.dcm").shape == (16, 16)


def test_physionet2012(real_data):
    facts = check_site(site_config(real_data / "physionet2012", "physionet2012", test_sets="b"), 0)
    assert (facts["samples"], facts["positives"]) == (8000, {"Mortality": 554 + 568})
    assert facts["splits"]["test"]["samples"] == 4000
    assert facts["variables"]["pH"]["masked"] > 0
    assert facts["ignored_columns"] == []


def test_the_mimic3_demo_gives_the_benchmarks_cohort(real_data):
    folder = real_data / "mimic3_demo"
    stays = pd.read_csv(folder / "ICUSTAYS.csv.gz")
    stays = stays.query("first_careunit == last_careunit and first_wardid == last_wardid")
    stays = stays.drop_duplicates("hadm_id", keep=False).query("los >= 2")
    stays = stays.merge(pd.read_csv(folder / "ADMISSIONS.csv.gz"), on=["hadm_id", "subject_id"])
    stays = stays.merge(pd.read_csv(folder / "PATIENTS.csv.gz"), on="subject_id")
    adults = stays[stays["intime"].str[:4].astype(int) - stays["dob"].str[:4].astype(int) > 18]
    facts = check_site(site_config(folder, "mimic3"), 0)
    assert facts["samples"] == len(adults) == 57
    assert facts["positives"]["Mortality"] == adults["hospital_expire_flag"].sum() == 17
    assert 36.5 < facts["variables"]["Temperature"]["median"] < 37.5
    assert facts["masked_values"] < 20


def test_the_documented_site_file_reads_the_eicu_demo(real_data, tmp_path):
    text = re.search(r"(?s)```toml\n(# eicu.toml.*?)```", (ROOT / "docs/icu-sites.md").read_text())
    (tmp_path / "eicu.toml").write_text(text[1])
    (tmp_path / "eicu_demo").symlink_to(real_data / "eicu_demo")
    facts = check_site(SiteConfig.load(tmp_path / "eicu.toml"), 0)
    assert (facts["samples"], facts["patients"]) == (904, 783)
    assert facts["positives"] == {"Mortality": 105}
    assert facts["variables"]["FiO2"]["median"] == pytest.approx(0.4)
    assert facts["variables"]["Age"]["stays"] == 903
    assert "GCS total" in facts["missing_variables"]


def test_the_defaults_learn_from_a_site_of_300_stays(real_data, tmp_path):
    site = {"name": "few", "reader": "physionet2012", "path": real_data / "physionet2012"}
    site |= {"select": {"part": [1, 4]}, "split": {"test": 0.85, "validation": 0.02}}
    results = run_icu(tmp_path, [site], ["cblstm"], model={}, training={})
    assert results.summary["auroc"].item() > 0.74
