"""Choosing which of a data set's radiographs a site uses."""

import os
import re
from dataclasses import replace

import pandas as pd

from fedcl.config.site import Selection
from fedcl.data.cohort import Cohort
from fedcl.data.problems import complain, mention
from fedcl.data.splits import patient_lots
from fedcl.errors import DataError

FRONTAL = "frontal"
"""The view of an image that is frontal, but not known to be PA or AP."""

_LATERAL = "lateral"
_VIEW_PATTERNS = {  # The first that matches a whole word decides.
    _LATERAL: "lateral|lat|ll|rl",
    "": r"obl\w*|decub\w*|axial|lordotic|[lr][ap]o|[lr]ld|ap pa|pa ap",
    "pa": "pa|postero ?anterior",
    "ap": "ap|antero ?posterior",
    FRONTAL: FRONTAL,
}


def select_radiographs(cohort: Cohort, select: Selection) -> Cohort:
    paths = cohort.rows["path"]
    if repeated := list(paths[paths.duplicated()].unique()):
        complain(f"{cohort.source}: images listed more than once: ", repeated)
    if select.view != "any":
        cohort = _select_view(cohort, select)
    return drop_missing_files(cohort).sorted_by("patient", "path")


def drop_missing_files(cohort: Cohort) -> Cohort:
    paths = cohort.rows["path"]
    missing = ~paths.map(os.path.isfile).astype(bool)
    if missing.all():
        raise DataError(f"{cohort.source}: none of its images exists, such as {paths.iloc[0]}")
    mention("Missing files, which would be dropped: ", list(paths[missing]))
    absent = (*cohort.missing_files, *paths[missing])
    return replace(cohort.drop(missing, "missing file"), missing_files=absent)


def _select_view(cohort: Cohort, select: Selection) -> Cohort:
    if "view" not in cohort.rows:
        if select.view == FRONTAL:
            return cohort
        raise DataError(f"{cohort.source}: [select] view needs a view column, and there is none")

    stated = cohort.rows["view"].str.normalize("NFKC")
    views = stated.map({text: _view(text) for text in stated.unique()})
    drops = {"lateral view": views == _LATERAL, "unknown view": stated == ""}
    drops["other view"] = views == ""
    if select.view != FRONTAL:
        drops["view not selected"] = views != select.view
        if select.one_view_per_patient:
            owner = _view_of_patient(cohort.rows["patient"], views)
            drops["patient assigned to the other view"] = owner != select.view
    for reason, unwanted in drops.items():
        cohort = cohort.drop(unwanted, reason)
    return cohort


def _view(text: str) -> str:
    words = re.sub(r"[\W_]+", " ", text.lower())
    found = (view for view, form in _VIEW_PATTERNS.items() if re.search(rf"\b({form})\b", words))
    return next(found, "")


def _view_of_patient(patients: "pd.Series[str]", views: "pd.Series[str]") -> "pd.Series[str]":
    """Each patient's more frequent view, so that a PA site and an AP site share no patient."""
    lead = ((views == "pa").astype(int) - (views == "ap")).groupby(patients).transform("sum")
    wins_tie = patient_lots(patients, "view") % 2 == 0
    prefers_pa: pd.Series[bool] = lead + wins_tie > 0
    return prefers_pa.map({True: "pa", False: "ap"}).astype(str)
