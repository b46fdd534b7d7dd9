"""A DICOM file's picture, as a viewer would show it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.encaps import get_frame
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pydicom.pixels.processing import apply_modality_lut, apply_windowing
from pydicom.uid import JPEGLSTransferSyntaxes, JPEGTransferSyntaxes

from fedcl.data.dicom_codecs import stored_pixels
from fedcl.data.images import refuse_oversized

_END_OF_IMAGE = b"\xff\xd9"
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def open_dicom(path: Path | str, **options: Any) -> pydicom.Dataset:
    try:
        return pydicom.dcmread(path, **options)
    except InvalidDicomError:
        raise ValueError("it lacks the DICOM file header, and is not named .png or .jpg") from None


def is_no_picture(path: Path) -> bool:
    """Whether it says that it is something else, such as a dose report or a directory."""
    with suppress(Exception):  # Decoding will say what is wrong with it.
        kind = read_file_meta_info(path).MediaStorageSOPClassUID
        return not kind.is_private and "Storage" in kind.name and "Image" not in kind.name
    return False


def decode_dicom(path: Path) -> NDArray[np.float32]:
    dataset = open_dicom(path, defer_size="1 MB")
    if "PixelData" not in dataset:
        raise ValueError("it holds no pixel data")
    refuse_oversized(dataset.Columns, dataset.Rows)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {dataset.NumberOfFrames} frames, not one image")
    if dataset.BitsStored > 16 or dataset.PhotometricInterpretation == "PALETTE COLOR":
        raise ValueError("palette colour and more than 16 bits a pixel are not supported")

    _refuse_cut_stream(dataset)

    stored = stored_pixels(dataset)
    levels = 2**dataset.BitsStored
    if stored.ndim == 3:
        return np.asarray(stored @ _LUMA / (levels - 1), dtype=np.float32)
    lowest = -levels // 2 if dataset.PixelRepresentation else 0
    # Transforming every possible value once is far cheaper than transforming every pixel.
    brightness = _brightness(np.arange(lowest, lowest + levels), dataset).astype(np.float32)
    darkest, brightest = int(stored.min()) - lowest, int(stored.max()) - lowest
    if darkest < brightest and np.ptp(brightness[darkest : brightest + 1]) == 0:
        raise ValueError("its window or lookup table turns the whole picture into one shade")
    return brightness.take(stored.astype(np.int32) - lowest if lowest else stored, mode="clip")


def _refuse_cut_stream(dataset: pydicom.Dataset) -> None:
    """The JPEG decoder would fill in the missing part without a word."""
    if dataset.file_meta.TransferSyntaxUID in (*JPEGTransferSyntaxes, *JPEGLSTransferSyntaxes):
        frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
        if _END_OF_IMAGE not in frame[len(frame.rstrip(b"\0")) // 2 :]:
            raise ValueError("its compressed picture is cut short")


def _voi_table(dataset: pydicom.Dataset) -> tuple[NDArray[Any], int]:
    """The entries, and the input that the first stands for.

    pydicom's own lookup wraps around when an 8-bit table has more than 256 entries.
    """
    item = dataset.VOILUTSequence[0]
    entries, first, _ = item.LUTDescriptor
    if not isinstance(item.LUTData, bytes):
        return np.array(item.LUTData, ndmin=1), first
    word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    is_packed = len(item.LUTData) < 2 * (entries or 2**16)
    return np.frombuffer(item.LUTData, "u1" if is_packed else word)[: entries or None], first


def _brightness(stored: NDArray[Any], dataset: pydicom.Dataset) -> NDArray[np.float64]:
    """Modality transform, then VOI table or window, then polarity (DICOM PS3.4 N.2)."""
    _remove_empty_transforms(dataset)
    values = apply_modality_lut(stored, dataset)
    black, white = values.min(), values.max()
    if dataset.get("VOILUTSequence"):
        table, first = _voi_table(dataset)
        values = table.take(np.rint(values).astype(np.int64) - first, mode="clip")
        # Descriptors often misstate the depth of their entries.
        black, white = 0, 2 ** int(table.max()).bit_length() - 1
    elif np.ravel(dataset.get("WindowWidth") or 0)[0] and dataset.get("WindowCenter") is not None:
        values = apply_windowing(values, dataset)
        black, white = apply_windowing(np.array([-np.inf, np.inf]), dataset)
    if black == white:
        raise ValueError("its rescale or lookup table maps every pixel to one value")
    brightness = np.clip((values.astype(np.float64) - black) / (float(white) - black), 0, 1)
    # INVERSE restates what MONOCHROME1 already says; together they invert once.
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return np.asarray(1 - brightness if inverted else brightness, dtype=np.float64)


def _remove_empty_transforms(dataset: pydicom.Dataset) -> None:
    """Anonymisers empty attributes without removing them, and pydicom would try to apply them."""
    for keyword in ("RescaleSlope", "RescaleIntercept", "VOILUTFunction"):
        if keyword in dataset and dataset[keyword].is_empty:
            del dataset[keyword]
    for keyword in ("ModalityLUTSequence", "VOILUTSequence"):
        if dataset.get(keyword) and not dataset[keyword][0].get("LUTData"):
            del dataset[keyword]
