"""CheXpert (Irvin et al., 2019). Its radiologist-labelled `valid.csv` is the test split."""

from pathlib import Path

import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.demographics import read_demographics
from fedcl.data.labels import read_chexpert_labels
from fedcl.data.radiographs import FRONTAL
from fedcl.data.splits import TEST, TRAIN
from fedcl.data.tables import find_file, read_table, require_file


def read(site: SiteConfig) -> Cohort:
    files = {TRAIN: require_file(site.path, "train.csv"), TEST: find_file(site.path, "valid.csv")}
    parts = [_read_part(path, split, site) for split, path in files.items() if path]
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    targets = pd.concat([part.targets for part in parts], ignore_index=True)
    return Cohort(site.path, rows, targets)


def _read_part(path: Path, split: str, site: SiteConfig) -> Cohort:
    table = read_table(path, required=["Path", "Frontal/Lateral", "AP/PA"])
    listed = table.unique("Path")
    # The first folder is the release's name, which users often change.
    parts = listed.str.replace("\\", "/").str.extract(r"([^/]+/(patient\d+)/.+)$")
    table.refuse(parts[1].isna(), listed, "is not of the form train/patient00001/...")
    side, projection = table["Frontal/Lateral"].str.lower(), table["AP/PA"]
    rows = pd.DataFrame(
        {
            "patient": parts[1],
            "path": f"{site.path}/" + parts[0],
            "view": projection.where((side == FRONTAL) & (projection != ""), side),
            "split": split,
            **read_demographics(table),
        }
    )
    return Cohort(path, rows, read_chexpert_labels(table, site))
