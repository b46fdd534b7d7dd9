"""Two synthetic hospitals, written as real files in the ChestX-ray14 and MIMIC-CXR layouts.

The pictures are drawings in which each finding is a small texture. All 21 occur at both sites, but
each site labels only its own 14, and their machines render them differently.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.uid import DigitalXRayImageStorageForPresentation, generate_uid

from fedcl.data.labels import CHESTXRAY14_LABELS, CHEXPERT_LABELS, CXR_LABELS

SIZE = 96
_CELL = 24
_PREVALENCE = 0.2
_TABLE_PATIENTS = 400
_FINDINGS = [label for label in CXR_LABELS if label != "No Finding"]
_Picture = NDArray[np.float64]


class _Study(NamedTuple):
    patient: int
    number: int
    findings: list[str]
    picture: _Picture


def write_chestxray14(folder: Path, patients: int, seed: int = 0) -> None:
    generator = np.random.default_rng([seed, 14])
    (folder / "images").mkdir(parents=True)
    rows, lists = [], {"train_val_list.txt": "", "test_list.txt": ""}
    for patient, number, findings, picture in _studies(patients, generator):
        name = f"{patient:08d}_{number:03d}.png"
        Image.fromarray(np.rint(255 * picture).astype(np.uint8)).save(folder / "images" / name)
        labelled = [label.replace(" ", "_") for label in findings if label in CHESTXRAY14_LABELS]
        view = generator.choice(["PA", "AP"])
        rows.append([name, "|".join(labelled) or "No Finding", number, patient, view])
        lists["train_val_list.txt" if patient % 5 else "test_list.txt"] += f"{name}\n"
    columns = ["Image Index", "Finding Labels", "Follow-up #", "Patient ID", "View Position"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "Data_Entry_2017_v2020.csv", index=False)
    for name, text in lists.items():
        (folder / name).write_text(text, encoding="utf-8")


def write_mimic_cxr(folder: Path, patients: int, seed: int = 0) -> None:
    generator = np.random.default_rng([seed, 21])
    records, labels = [], []
    for patient, number, findings, picture in _studies(patients, generator):
        subject, study = 10_000_000 + patient, 50_000_000 + 10 * patient + number
        # Another machine: a steeper response curve, and more noise.
        picture = np.clip(picture**1.2 + generator.normal(0, 0.02, picture.shape), 0, 1)
        views = {str(generator.choice(["PA", "AP"])): picture}
        if generator.random() < 0.1:
            views["LATERAL"] = picture.T
        for view, pixels in views.items():
            image = generator.bytes(16).hex()
            path = f"files/p10/p{subject}/s{study}/{image}.dcm"
            _write_dicom(folder / path, pixels, view, inverted=patient % 4 == 0)
            records.append([subject, study, image, path])
        labels.append({"subject_id": subject, "study_id": study} | _report(findings, generator))
    columns = ["subject_id", "study_id", "dicom_id", "path"]
    pd.DataFrame(records, columns=columns).to_csv(folder / "cxr-record-list.csv.gz", index=False)
    pd.DataFrame(labels).rename(columns={"Effusion": "Pleural Effusion"}).to_csv(
        folder / "mimic-cxr-2.0.0-chexpert.csv.gz", index=False
    )


def write_image_table(folder: Path, site: int) -> None:
    """A small site in a hospital's own format. Neighbouring sites share one of three findings."""
    generator = np.random.default_rng([site, 3])
    (folder / "images").mkdir(parents=True)
    labels, rows = _FINDINGS[2 * site : 2 * site + 3], []
    for patient, number, findings, picture in _studies(_TABLE_PATIENTS, generator, labels):
        path = f"images/{patient:04d}-{number}.png"
        pixels = np.rint(255 * picture ** (1 + 0.2 * site)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / path)
        rows.append(
            {"path": path, "patient_id": patient, "view": "PA"}
            | {"sex": "FM"[patient % 2], "age": 20 + 7 * patient % 60}
            | {label: int(label in findings) for label in labels}
        )
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)


def _report(findings: list[str], generator: np.random.Generator) -> dict[str, float]:
    """CheXpert's coding: an absent finding is mostly unmentioned, else denied or uncertain."""
    absent = generator.choice([np.nan, 0, -1], len(CHEXPERT_LABELS), p=[0.8, 0.17, 0.03])
    present = set(findings) & set(CHEXPERT_LABELS) or {"No Finding"}
    return {
        label: 1.0 if label in present else value
        for label, value in zip(CHEXPERT_LABELS, absent, strict=True)
    }


def _studies(
    patients: int, generator: np.random.Generator, possible: list[str] = _FINDINGS
) -> Iterator[_Study]:
    textures = _textures()
    across = SIZE // _CELL
    for patient in range(1, patients + 1):
        for number in range(1 + (generator.random() < 0.25)):
            healthy = generator.random() < 0.08
            findings = [f for f in possible if generator.random() < _PREVALENCE and not healthy]
            picture = _chest(generator)
            cells = generator.permutation(across**2)
            for finding, cell in zip(findings, cells, strict=False):
                top, left = _CELL * np.array(divmod(cell, across))
                patch = picture[top : top + _CELL, left : left + _CELL]
                patch += generator.uniform(0.3, 0.45) * textures[finding]
            yield _Study(patient, number, findings, np.clip(picture, 0, 1))


def _chest(generator: np.random.Generator) -> _Picture:
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j] * generator.uniform(0.9, 1.1)
    lungs = np.exp(-(((np.abs(x) - 0.45) / 0.3) ** 4) - (y / 0.7) ** 4)
    heart = np.exp(-(((x - 0.15) / 0.3) ** 2) - ((y - 0.35) / 0.3) ** 2)
    noise = generator.normal(0, 0.015, (SIZE, SIZE))
    return np.asarray(0.55 - 0.12 * lungs * (1 - heart) + noise)


def _textures() -> dict[str, _Picture]:
    """Ten shapes, each bright and dark, that stay distinct when mirrored."""
    y, x = np.mgrid[:_CELL, :_CELL] - (_CELL - 1) / 2
    radius = np.hypot(x, y)

    def stripes(position: _Picture, period: float) -> NDArray[np.bool_]:
        return np.cos(2 * np.pi * position / period) > 0

    shapes = [
        *(stripes(axis, period) for axis in (x, y) for period in (4.5, 10)),
        stripes(x, 6) & stripes(y, 6),
        stripes(x + y, 9),
        stripes(x, 10) ^ stripes(y, 10),
        radius < 11,
        radius < 4.5,
        np.abs(radius - 9) < 1.3,
    ]
    signed = [sign * (shape & (radius < 12)).astype(float) for sign in (1, -1) for shape in shapes]
    return dict(zip(_FINDINGS, signed, strict=True))


def _write_dicom(path: Path, picture: _Picture, view: str, *, inverted: bool) -> None:
    dataset = Dataset()
    dataset.SOPClassUID = DigitalXRayImageStorageForPresentation
    dataset.SOPInstanceUID = generate_uid(entropy_srcs=[path.name])
    dataset.Modality = "DX"
    dataset.ImageComments = "Synthetic"
    dataset.ImageType = ["DERIVED", "PRIMARY"]
    dataset.PresentationIntentType = "FOR PRESENTATION"
    dataset.BodyPartExamined = "CHEST"
    dataset.ViewPosition = view
    dataset.PatientOrientation = ["A" if view == "LATERAL" else "L", "F"]
    stored = np.rint(4095 * (1 - picture if inverted else picture)).astype(np.uint16)
    polarity = "MONOCHROME1" if inverted else "MONOCHROME2"
    dataset.set_pixel_data(stored, polarity, bits_stored=12, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
