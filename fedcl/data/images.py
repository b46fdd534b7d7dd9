"""Decoding an image file to brightness values: 0 is black, 1 is white."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fedcl.errors import DataError

MAX_PIXELS = 80_000_000


def is_dicom(path: Path) -> bool:
    """Archives often name DICOM files by their UID, so any name but a picture's counts."""
    return path.suffix.lower() not in (".png", ".jpg", ".jpeg")


def refuse_oversized(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} pixels is over the limit of {MAX_PIXELS:,}")


def decode_image(path: Path, size: int | None = None) -> NDArray[np.float32]:
    """A DICOM, PNG or JPEG file as (rows, columns), rescaled to a square if `size` is given."""
    try:
        if is_dicom(path):
            from fedcl.data.dicom import decode_dicom

            pixels = decode_dicom(path)
        else:
            pixels = _decode_picture(path, size)
    except Exception as error:  # Decoders raise many types, and none of them names the file.
        raise DataError(f"{path}: cannot be decoded: {error}") from error
    if size is None:
        return pixels
    resized = Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(resized, dtype=np.float32)


def _decode_picture(path: Path, size: int | None) -> NDArray[np.float32]:
    with Image.open(path, formats=["PNG", "JPEG"]) as image:
        refuse_oversized(*image.size)
        if size is not None:
            # A large JPEG decodes several times faster at a fraction of its size.
            image.draft("L", (2 * size, 2 * size))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            return np.asarray(image, dtype=np.float32) / np.float32(65535)
        return np.asarray(image.convert("L"), dtype=np.float32) / np.float32(255)
