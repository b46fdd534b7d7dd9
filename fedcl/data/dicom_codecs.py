"""Quicker decoders for pydicom. They give the same pixels as its own, and release Python's lock."""

from functools import cache
from typing import Any

import imagecodecs
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_CODECS = {
    **dict.fromkeys([uid.JPEGLossless, uid.JPEGLosslessSV1], imagecodecs.jpeg8_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys([uid.JPEG2000Lossless, uid.JPEG2000], imagecodecs.jpeg2k_decode),
}


def stored_pixels(dataset: Dataset) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _CODECS or dataset.SamplesPerPixel > 1:
        return dataset.pixel_array
    return _decoder(syntax).as_array(dataset)[0]


@cache
def _decoder(syntax: uid.UID) -> Decoder:
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    if syntax in uid.JPEGTransferSyntaxes:  # libjpeg-turbo lacks rare parts of the standard.
        decoder.add_plugin("pylibjpeg", ("pydicom.pixels.decoders.pylibjpeg", "_decode_frame"))
    return decoder


def is_available(syntax: str) -> bool:
    """With `decode_frame`, this makes the module a plug-in of pydicom's."""
    return syntax in _CODECS


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    pixels = _CODECS[runner.transfer_syntax](stream)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return bytes(pixels.tobytes())
