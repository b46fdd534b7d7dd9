"""From DICOM files of 3000 x 2500 pixels to windowed pictures of 224, beside TorchXRayVision."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from torch.utils.data import DataLoader
from torchxrayvision.datasets import XRayResizer
from torchxrayvision.utils import read_xray_dcm

from benchmarks.radiographs import picture
from benchmarks.timing import CORES, SETUPS, Row, agree, forget_cache, race
from fedcl.data.cache import cache_images

SIZE, BITS, FILES = 224, 12, 12 * CORES
Encoder = Callable[[NDArray[np.uint16]], Any]
FORMS: dict[str, tuple[uid.UID, Encoder] | None] = {
    "plain": None,
    "lossless JPEG": (
        uid.JPEGLosslessSV1,
        partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=BITS),
    ),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "JPEG 2000": (
        uid.JPEG2000Lossless,
        partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True, bitspersample=BITS),
    ),
}


def write_files(folder: Path, form: tuple[uid.UID, Encoder] | None) -> list[str]:
    shades = picture(3000, 2500, np.ones(2, bool), np.random.default_rng(0))
    pixels, dataset = np.rint((2**BITS - 1) * shades).astype(np.uint16), Dataset()
    dataset.SOPClassUID = uid.DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(pixels, "MONOCHROME2", BITS)
    dataset.WindowCenter, dataset.WindowWidth = 2000, 3500
    if form:
        dataset.file_meta.TransferSyntaxUID = form[0]
        dataset.add_new("PixelData", "OB", encapsulate([form[1](pixels)]))
    folder.mkdir()
    paths = [str(folder / f"{number}.dcm") for number in range(FILES)]
    for path in paths:
        dataset.save_as(path, enforce_file_format=True)
    return paths


def _read(path: str, *, tuned: bool) -> NDArray[np.float32]:
    resize = XRayResizer(SIZE, "cv2" if tuned else "skimage")
    return np.asarray(resize(read_xray_dcm(path, voi_lut=True)[None]) / 2048 + 0.5)


def theirs(paths: list[str], *, tuned: bool) -> list[Any]:
    """Tuned, it resizes with OpenCV and has a process for each core."""
    files: Any = paths
    read = partial(_read, tuned=tuned)
    return list(DataLoader(files, None, num_workers=CORES * tuned, collate_fn=read))


def ours(paths: list[str], scratch: Path) -> NDArray[Any]:
    forget_cache(scratch)
    return cache_images(paths, SIZE, scratch)[np.arange(len(paths))]


def dicom_ingest(scratch: Path) -> list[Row]:
    rows = []
    for name, form in FORMS.items():
        paths = write_files(scratch / name, form)
        difference = np.abs(ours(paths[:1], scratch)[0] - _read(paths[0], tuned=True)).mean()
        agree(f"{name}, mean difference in brightness", float(difference), 0.005)
        peers = (partial(theirs, paths, tuned=tuned) for tuned in SETUPS.values())
        own, *times = race(partial(ours, paths, scratch), *peers, rounds=1)
        rows += [
            Row("dicom-ingest", "cpu", f"TorchXRayVision, {name}", setup, own, time)
            for setup, time in zip(SETUPS, times, strict=True)
        ]
    return rows
