"""The DICOM attributes that say what kind of radiograph a file holds."""

import io
from pathlib import Path

import pandas as pd
from pydicom.multival import MultiValue

from fedcl.data.cache import cache_folder, file_signature
from fedcl.data.dicom import open_dicom
from fedcl.data.problems import complain
from fedcl.storage import write_atomically

ATTRIBUTES = [
    "ImageType",
    "PresentationIntentType",
    "PhotometricInterpretation",
    "BodyPartExamined",
    "ViewPosition",
    "PatientOrientation",
]


def read_headers(paths: "pd.Series[str]", source: Path) -> pd.DataFrame:
    """Upper-case text, blank where absent, indexed like `paths`. Unchanged files are cached."""
    cache = cache_folder("headers", str(source)) / "headers.parquet"
    headers = {}
    if cache.exists():
        cached = pd.read_parquet(cache)
        headers = dict(zip(cached.index, cached.to_numpy().tolist(), strict=True))
    known = len(headers)

    signatures = [file_signature(path).hex() for path in paths]
    problems = []
    for signature, path in zip(signatures, paths, strict=True):
        if signature not in headers:
            try:
                headers[signature] = _read_header(path)
            except Exception as error:  # pydicom raises many types, and none names the file.
                problems.append(f"{path}: not a readable DICOM file: {error}")
    if len(headers) > known:
        buffer = io.BytesIO()
        pd.DataFrame(list(headers.values()), list(headers), ATTRIBUTES).to_parquet(buffer)
        write_atomically(cache, buffer.getvalue())
    if problems:
        complain("", problems, "\n")
    rows = [headers.get(signature, [""] * len(ATTRIBUTES)) for signature in signatures]
    return pd.DataFrame(rows, paths.index, ATTRIBUTES, dtype="str")


def _read_header(path: str) -> list[str]:
    dataset = open_dicom(path, stop_before_pixels=True, specific_tags=list(ATTRIBUTES))
    if "PhotometricInterpretation" not in dataset:
        raise ValueError("it is cut short or holds no image")
    values = (dataset.get(attribute) or "" for attribute in ATTRIBUTES)
    texts = ("\\".join(value) if isinstance(value, MultiValue) else value for value in values)
    return [text.strip().upper() for text in texts]
