"""Aligning label names across sites, and reading label values."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.tables import Table, name_key
from fedcl.data.values import is_blank
from fedcl.errors import DataError, listing

MACRO = "macro"
MAX_LABELS = 1000

SHARED_FINDINGS = (
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Effusion",
    "Pneumonia",
    "Pneumothorax",
)
CHESTXRAY14_LABELS = (
    *SHARED_FINDINGS,
    "Emphysema",
    "Fibrosis",
    "Hernia",
    "Infiltration",
    "Mass",
    "Nodule",
    "Pleural Thickening",
)
CHEXPERT_LABELS = (
    *SHARED_FINDINGS,
    "Enlarged Cardiomediastinum",
    "Fracture",
    "Lung Lesion",
    "Lung Opacity",
    "No Finding",
    "Pleural Other",
    "Support Devices",
)
CXR_LABELS = tuple(sorted({*CHESTXRAY14_LABELS, *CHEXPERT_LABELS}))

_SYNONYMS = {
    "Airspace Opacity": "Lung Opacity",
    "Infiltrate": "Infiltration",
    "No Findings": "No Finding",
    "Oedema": "Edema",
    "Pleural Effusion": "Effusion",
    "Pulmonary Edema": "Edema",
    "Pulmonary Oedema": "Edema",
    "Support Device": "Support Devices",
}
_CANONICAL = {name_key(label): label for label in CXR_LABELS} | {
    name_key(synonym): label for synonym, label in _SYNONYMS.items()
}

_UNCERTAIN = -1.0
_WORDS = {
    **dict.fromkeys(["yes", "y", "true", "positive"], 1.0),
    **dict.fromkeys(["no", "n", "false", "negative"], 0.0),
    "uncertain": _UNCERTAIN,
}
_POLICY = {"zeros": 0.0, "ones": 1.0, "mask": np.nan}


def canonical_label(name: str, site: SiteConfig) -> str:
    """The name by which all sites know this label. An unknown one is a label of its own."""
    own = {name_key(synonym): label for synonym, label in site.labels.synonyms.items()}
    name = own.get(name_key(name), name)
    return _CANONICAL.get(name_key(name), " ".join(name.split()))


def label_order(vocabulary: Sequence[str], labels: Iterable[str]) -> tuple[str, ...]:
    """A model's outputs: the whole vocabulary, then the sites' own labels, once each."""
    spellings = {name_key(label): label for label in sorted(labels, reverse=True)}
    for label in vocabulary:
        spellings.pop(name_key(label), None)
    return (*vocabulary, *(spellings[key] for key in sorted(spellings)))


def select_labels(names: Iterable[str], site: SiteConfig, origin: object) -> dict[str, str]:
    """Map each label that the site uses to the one of `names` that holds it."""
    sources: dict[str, list[str]] = {}
    for name in names:
        sources.setdefault(name_key(canonical_label(name, site)), []).append(name)
    if site.select.labels is not None:
        wanted = {name_key(canonical_label(name, site)): name for name in site.select.labels}
        if absent := [name for key, name in wanted.items() if key not in sources]:
            raise DataError(f"{origin}: [select] labels names {listing(absent)}, which it lacks")
        sources = {key: sources[key] for key in wanted}
    if not 0 < len(sources) <= MAX_LABELS:
        raise DataError(f"{origin}: {len(sources)} label columns; expected 1 to {MAX_LABELS}")

    selected = {}
    for key, (name, *others) in sources.items():
        label = canonical_label(name, site)
        if others:
            raise DataError(f"{origin}: {listing([name, *others])} all mean the label {label!r}")
        # Labels go into CSV files, where a leading sign would start a spreadsheet formula.
        if key == MACRO or not label[:1].isalnum():
            raise DataError(
                f"{origin}: {label!r} cannot name a label: it must begin with a letter or digit, "
                f"and {MACRO!r} is taken; rename it under [labels.synonyms]"
            )
        selected[label] = name
    return selected


def is_finding(column: "pd.Series[str]", site: SiteConfig) -> bool:
    """By its name or, for a name that nobody has declared, by most of its values."""
    key = name_key(canonical_label(str(column.name), site))
    declared = (*site.labels.synonyms.values(), *(site.select.labels or ()))
    if key in _CANONICAL or key in map(name_key, declared):
        return True
    counts = column[~is_blank(column)].value_counts()
    return bool(
        2 * counts[[not np.isnan(_value(text)) for text in counts.index]].sum() > counts.sum()
    )


def read_label_columns(
    table: Table, names: Iterable[str], site: SiteConfig, blank: Literal["zeros", "mask"]
) -> pd.DataFrame:
    """Targets from a column per finding: 1, 0, or NaN for masked. The site can override `blank`."""
    targets = {}
    for label, name in select_labels(names, site, table.path).items():
        column = table[name]
        values = column.map({text: _value(text) for text in column.unique()}).astype(float)
        blanks = is_blank(column)
        table.refuse(
            values.isna() & ~blanks,
            column,
            "holds values other than 1, 0, -1, yes, no or blank "
            "(if it is no finding, list the findings in [select] labels)",
        )
        no_negatives = (values == 1).any() and not (values == 0).any()
        if blank == "mask" and site.labels.blank is None and blanks.any() and no_negatives:
            raise DataError(
                f"{table.path}: column {name!r} has positives and blanks but no 0; say what a "
                'blank means with blank = "zeros" or blank = "mask" under [labels]'
            )
        values = values.replace(_UNCERTAIN, _POLICY[site.labels.uncertain])
        targets[label] = values.mask(blanks, _POLICY[site.labels.blank or blank])
    return pd.DataFrame(targets, dtype=np.float32)


def read_chexpert_labels(table: Table, site: SiteConfig) -> pd.DataFrame:
    """The CheXpert labeller's 14 columns, where a blank means that the report is silent."""
    wanted = {canonical_label(label, site) for label in CHEXPERT_LABELS}
    columns = {name: canonical_label(name, site) for name in table.cells.columns}
    if site.select.labels is None and (absent := sorted(wanted - set(columns.values()))):
        raise DataError(
            f"{table.path}: no column for {listing(absent)}; "
            "to do without, list the others in [select] labels"
        )
    names = [name for name, label in columns.items() if label in wanted]
    return read_label_columns(table, names, site, blank="zeros")


def _value(text: str) -> float:
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _WORDS.get(text.lower(), np.nan)
    return number if number in (1, 0, _UNCERTAIN) else np.nan
