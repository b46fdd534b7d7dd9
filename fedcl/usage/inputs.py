"""From the files that a user names to what a saved model takes."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedcl.config.site import SiteConfig
from fedcl.data.cache import PIXEL
from fedcl.data.cohort import Cohort
from fedcl.data.images import decode_image, is_dicom
from fedcl.data.reader import find_reader
from fedcl.data.samples import Inputs
from fedcl.data.tables import TABLE_SUFFIXES
from fedcl.errors import DataError, listing
from fedcl.federation.holding import read_samples
from fedcl.learning.task import Task
from fedcl.progress import unreported
from fedcl.usage.check import measurements, notes_on_stays


@dataclass(frozen=True)
class NamedInputs:
    names: list[str]
    inputs: Inputs
    dropped: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_inputs(given: SiteConfig | Path, task: Task) -> NamedInputs:
    if isinstance(given, SiteConfig):
        return _of_site(given, task)
    if not given.exists():
        raise DataError(f"{given}: does not exist")
    if given.suffix.lower() == ".toml":
        return _of_site(SiteConfig.load(given), task)
    is_table = given.name.lower().endswith(TABLE_SUFFIXES)
    if task.name == "cxr" and not is_table:
        return _of_images(given, task.architecture.image_size)
    reader = (
        {"cxr": "image-table", "icu": "event-table"}[task.name] if is_table else "physionet2012"
    )
    site = SiteConfig(name="inputs", reader=reader, path=given)
    if unlabelled := find_reader(site).unlabelled:
        return _of_cohort(task.select(unlabelled(given), site), task)
    return _of_site(site, task)


def _of_site(site: SiteConfig, task: Task) -> NamedInputs:
    if "stays" in find_reader(site).takes:
        site = site.model_copy(update={"stays": site.stays.model_copy(update={"outcome": ""})})
    return _of_cohort(read_samples(site, task), task)


def _of_cohort(cohort: Cohort, task: Task) -> NamedInputs:
    name = next(name for name in ("as_written", "stay", "path") if name in cohort.rows)
    inputs, _ = task.load_inputs(cohort, unreported)
    notes: tuple[str, ...] = ()
    if task.name == "icu":
        facts = measurements(cohort) | {"ignored_columns": cohort.ignored_columns}
        notes = tuple(f"{cohort.source}: {note}" for note in notes_on_stays(facts))
    return NamedInputs(cohort.rows[name].tolist(), inputs, dict(cohort.dropped), notes)


def _of_images(given: Path, size: int) -> NamedInputs:
    if not given.is_dir():
        return NamedInputs([str(given)], _Images([given], size))
    files = sorted(path for path in given.rglob("*") if path.is_file() or path.is_symlink())
    images = [path for path in files if _is_image(path)]
    if not images:
        raise DataError(f"{given}: holds no DICOM, PNG or JPEG file")
    dropped = {"files that are no images": len(files) - len(images)} if files != images else {}
    return NamedInputs(list(map(str, images)), _Images(images, size), dropped)


def _is_image(path: Path) -> bool:
    """A damaged one counts, so that it is reported and not passed over."""
    from pydicom.misc import is_dicom as has_dicom_header

    from fedcl.data.dicom import is_no_picture

    if path.name.startswith(".") or not path.is_file():
        return False
    if is_dicom(path) and has_dicom_header(path):
        return not is_no_picture(path)
    return not is_dicom(path) or path.suffix.lower() in (".dcm", ".dicom")


@dataclass(frozen=True)
class _Images:
    """Decoded as they are asked for, so that no copy of them stays behind."""

    paths: Sequence[Path]
    size: int

    def __getitem__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        with ThreadPoolExecutor(os.cpu_count()) as decoders:
            images = [decoders.submit(decode_image, self.paths[row], self.size) for row in rows]
        if problems := [error for image in images if (error := image.exception())]:
            raise DataError(listing(problems, "\n"))
        return np.stack([image.result() for image in images]).astype(PIXEL)[:, None]
