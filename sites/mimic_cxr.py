"""MIMIC-CXR (Johnson et al., 2019): the DICOM release or the JPG release.

The labels and the official split are published only with the JPG release; for the DICOM release,
those two tables go into its folder.
"""

import os
from dataclasses import replace

import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.dicom_headers import read_headers
from fedcl.data.labels import read_chexpert_labels
from fedcl.data.radiographs import drop_missing_files
from fedcl.data.splits import read_split_column
from fedcl.data.tables import Table, find_file, read_table, require_file

_IDS = ["subject_id", "study_id", "dicom_id"]


def read(site: SiteConfig) -> Cohort:
    index = read_table(
        require_file(site.path, *_versions("*-metadata"), *_versions("cxr-record-list")), _IDS
    )
    subjects, studies = index.identifiers("subject_id"), index.identifiers("study_id")
    images = index.unique("dicom_id")
    stems = (
        f"{site.path}/files/p" + subjects.str[:2] + "/p" + subjects + "/s" + studies + "/" + images
    )
    is_dicom = _is_dicom_release(stems)
    rows = pd.DataFrame({"patient": subjects, "path": stems + (".dcm" if is_dicom else ".jpg")})
    if not is_dicom:
        rows["view"] = index["ViewPosition"]

    labels = read_table(require_file(site.path, *_versions("*-chexpert")), ["study_id"])
    labels.unique("study_id")
    by_study = read_chexpert_labels(labels, site).set_axis(pd.Index(labels.identifiers("study_id")))
    cohort = Cohort(index.path, rows, by_study.reindex(studies).set_axis(rows.index))
    cohort = cohort.drop(~studies.isin(by_study.index), "study has no labels")

    if site.split.official and (split_file := find_file(site.path, *_versions("*-split"))):
        cohort = _with_splits(cohort, images, read_table(split_file, ["dicom_id", "split"]))
    return _filter_by_attributes(cohort, site) if is_dicom else cohort


def _versions(stem: str) -> tuple[str, str]:
    return f"{stem}.csv.gz", f"{stem}.csv"


def _is_dicom_release(stems: "pd.Series[str]") -> bool:
    """Decided by the first image that exists. Where both forms do, DICOM is the paper's."""
    for stem in stems.sort_values():
        for suffix in (".dcm", ".jpg"):
            if os.path.isfile(stem + suffix):  # noqa: PTH113 (a Path for each row is slow)
                return suffix == ".dcm"
    return True


def _with_splits(cohort: Cohort, images: "pd.Series[str]", table: Table) -> Cohort:
    official = read_split_column(table).set_axis(pd.Index(table.unique("dicom_id")))
    cohort = replace(cohort, rows=cohort.rows.assign(split=images.map(official)))
    return cohort.drop(cohort.rows["split"].isna(), "not in the official lists")


def _filter_by_attributes(cohort: Cohort, site: SiteConfig) -> Cohort:
    """The filter of Lenga et al. They name the attributes; the accepted values are ours.

    An absent attribute passes, except for the view, which is judged with every other site's.
    """
    cohort = drop_missing_files(cohort)
    headers = read_headers(cohort.rows["path"], cohort.source)
    cohort = replace(cohort, rows=cohort.rows.assign(view=headers["ViewPosition"]))
    claims_frontal = headers["ViewPosition"].isin(["PA", "AP"]) & (site.select.view != "any")
    unwanted = {
        "secondary image": headers["ImageType"].str.contains(r"\\SECONDARY"),
        "not for presentation": headers["PresentationIntentType"] == "FOR PROCESSING",
        "not monochrome": ~headers["PhotometricInterpretation"].str.startswith("MONOCHROME"),
        "not a chest": ~headers["BodyPartExamined"].str.contains("^$|CHEST|THORAX|LUNG"),
        # In an upright frontal image, rows run across the body and columns towards the feet.
        "not upright and frontal": claims_frontal
        & ~headers["PatientOrientation"].str.contains(r"^\\?$|^[LR]\w*\\F"),
    }
    for reason, rows in unwanted.items():
        cohort = cohort.drop(rows, reason)
    return cohort
