"""NIH ChestX-ray14 (Wang et al., 2017), as published by the NIH or repacked on Kaggle."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.demographics import read_demographics
from fedcl.data.labels import CHESTXRAY14_LABELS, canonical_label, select_labels
from fedcl.data.splits import TEST, TRAIN
from fedcl.data.tables import Table, name_key, read_table, require_file
from fedcl.errors import DataError, listing

_TABLES = ("Data_Entry_2017*.csv", "sample_labels.csv")
_IMAGE_FOLDERS = ("images", "images/images", "images_*/images", "sample/images")
_OFFICIAL_LISTS = {TRAIN: "train_val_list.txt", TEST: "test_list.txt"}


def read(site: SiteConfig) -> Cohort:
    table = read_table(
        require_file(site.path, *_TABLES),
        required=["Image Index", "Finding Labels", "Patient ID", "View Position"],
    )
    names, patients = table.unique("Image Index"), table.identifiers("Patient ID")
    files = {
        file.name: str(file)
        for folder in _IMAGE_FOLDERS
        for file in sorted(site.path.glob(f"{folder}/*"))
    }
    rows = pd.DataFrame(
        {
            "patient": patients,
            "path": [files.get(name) or str(site.path / "images" / name) for name in names],
            "view": table["View Position"],
            **read_demographics(table),
        }
    )
    cohort = Cohort(table.path, rows, _targets(table, site))
    if site.split.official and (official := _official_splits(site.path)):
        rows["split"] = names.map(official)
        return cohort.drop(rows["split"].isna(), "not in the official lists")
    return cohort


def _targets(table: Table, site: SiteConfig) -> pd.DataFrame:
    column = table.filled("Finding Labels")
    codes, combinations = pd.factorize(column)
    findings = [
        {name_key(canonical_label(name, site)) for name in text.split("|")} for text in combinations
    ]
    allowed = {name_key(canonical_label(n, site)) for n in (*CHESTXRAY14_LABELS, "No Finding")}
    unknown = np.array([not found <= allowed for found in findings])[codes]
    table.refuse(pd.Series(unknown, column.index), column, "names an unknown finding")
    targets = {
        label: np.array([name_key(label) in found for found in findings])[codes]
        for label in select_labels(CHESTXRAY14_LABELS, site, table.path)
    }
    return pd.DataFrame(targets, index=column.index, dtype=np.float32)


def _official_splits(folder: Path) -> dict[str, str]:
    lists = {split: folder / name for split, name in _OFFICIAL_LISTS.items()}
    if not any(path.exists() for path in lists.values()):
        return {}
    names = {}
    for split, path in lists.items():
        try:
            names[split] = set(path.read_text(encoding="utf-8-sig").split())
        except (OSError, UnicodeDecodeError) as error:
            raise DataError(
                f"{path}: the official split needs both lists, as UTF-8 text ({error}); "
                "mend it, or set official = false under [split]"
            ) from None
        if not names[split]:
            raise DataError(f"{path}: the list is empty")
    if twice := sorted(names[TRAIN] & names[TEST]):
        raise DataError(f"{lists[TEST]}: also in {lists[TRAIN].name}: {listing(twice)}")
    return {name: split for split in names for name in names[split]}
