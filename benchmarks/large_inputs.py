"""Generated inputs of the sizes that real studies have."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fedcl.data.labels import CXR_LABELS

_FILES_IN_A_FOLDER = 1000
_MIMIC_IDS = ("subject_id", "hadm_id", "icustay_id")
_MIMIC_TABLES = ("PATIENTS", "ADMISSIONS", "ICUSTAYS", "CHARTEVENTS", "LABEVENTS")


def write_settings(path: Path, /, **values: Any) -> Path:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {text(each)}" for key, each in value.items()) + "}"
        return json.dumps(value, default=str)

    path.write_text("".join(f"{key} = {text(value)}\n" for key, value in values.items()), "utf-8")
    return path


def write_noise_site(folder: Path, images: int, seed: int = 0, **settings: Any) -> Path:
    """Tiny pictures of noise, three to a patient, with 21 labels. Gives the site file."""
    generator = np.random.default_rng(seed)
    names = [f"{number // _FILES_IN_A_FOLDER}/{number}.png" for number in range(images)]
    for name in names[::_FILES_IN_A_FOLDER]:
        (folder / name).parent.mkdir(parents=True)
    for name in names:
        Image.fromarray(generator.integers(256, size=(8, 8), dtype=np.uint8)).save(folder / name)
    patients = np.arange(images) // 3
    facts = {"path": names, "patient_id": patients, "view": "PA", "age": 20 + patients % 70}
    labels = {label: (generator.random(images) < 0.15).astype(int) for label in CXR_LABELS}
    table = pd.DataFrame({**facts, "sex": np.where(patients % 2, "F", "M"), **labels})
    table.to_csv(folder / "labels.csv", index=False)
    site = {"name": folder.name, "reader": "image-table", "path": "labels.csv"}
    return write_settings(folder / "site.toml", **site, **settings)


def repeat_mimic(demo: Path, folder: Path, times: int) -> Path:
    """MIMIC-III's demo that many times, each under other ids. Gives the site file."""
    folder.mkdir()
    for name in _MIMIC_TABLES:
        table = pd.read_csv(demo / f"{name}.csv.gz", dtype=str)
        for column in (each for each in table.columns if each.lower() in _MIMIC_IDS):
            table[column] = "\x01" + table[column].str.zfill(6)
        header, rows = table.to_csv(index=False).encode().split(b"\n", 1)
        with gzip.open(folder / f"{name}.csv.gz", "wb", compresslevel=1) as file:
            file.write(header + b"\n")
            for copy in range(1, times + 1):
                file.write(rows.replace(b"\x01", b"%d" % copy))
    return write_settings(folder / "site.toml", name="mimic", reader="mimic3", path=".")
