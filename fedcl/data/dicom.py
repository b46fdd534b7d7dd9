"""A DICOM file's picture, as a viewer would show it."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels.processing import apply_modality_lut, apply_voi, apply_windowing

from fedcl.data.images import refuse_oversized

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def decode_dicom(path: Path) -> NDArray[np.float32]:
    dataset = pydicom.dcmread(path, defer_size="1 MB")
    if "PixelData" not in dataset:
        raise ValueError("it holds no pixel data")
    refuse_oversized(dataset.Columns, dataset.Rows)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {dataset.NumberOfFrames} frames, not one image")
    if dataset.BitsStored > 16 or dataset.PhotometricInterpretation == "PALETTE COLOR":
        raise ValueError("palette colour and more than 16 bits a pixel are not supported")

    stored = dataset.pixel_array
    levels = 2**dataset.BitsStored
    if stored.ndim == 3:
        return np.asarray(stored @ _LUMA / (levels - 1), dtype=np.float32)
    lowest = -levels // 2 if dataset.PixelRepresentation else 0
    # Transforming every possible value once is far cheaper than transforming every pixel.
    brightness = _brightness(np.arange(lowest, lowest + levels), dataset).astype(np.float32)
    return brightness.take(stored.astype(np.int32) - lowest if lowest else stored, mode="clip")


def _brightness(stored: NDArray[Any], dataset: pydicom.Dataset) -> NDArray[np.float64]:
    """Modality transform, then VOI table or window, then polarity (DICOM PS3.4 N.2)."""
    _remove_empty_transforms(dataset)
    values = apply_modality_lut(stored, dataset)
    black, white = values.min(), values.max()
    if dataset.get("VOILUTSequence"):
        values = apply_voi(np.rint(values).astype(np.int64), dataset)
        black, white = 0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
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
