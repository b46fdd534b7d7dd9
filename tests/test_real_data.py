import numpy as np
import pytest
from helpers import cohort_of

from fedcl.data.images import decode_image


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
