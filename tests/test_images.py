from functools import partial

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, dcmread
from pydicom.encaps import encapsulate
from pydicom.uid import (
    JPEG2000Lossless,
    JPEGBaseline8Bit,
    JPEGLosslessSV1,
    JPEGLSLossless,
    RLELossless,
    SecondaryCaptureImageStorage,
)

from fedcl.data.dicom_codecs import stored_pixels
from fedcl.data.images import decode_image
from fedcl.errors import DataError

PICTURE = np.random.default_rng(0).integers(0, 256, (40, 56), dtype=np.uint8)


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=12, syntax=None, **attributes):
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    pixels = pixels if isinstance(pixels, np.ndarray) else np.array([pixels], np.uint16)
    dataset.set_pixel_data(pixels, photometric, bits)
    if syntax:
        dataset.compress(syntax)
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    ("stored", "photometric", "attributes"),
    [
        ([0, 1024, 4095], "MONOCHROME1", {}),
        ([0, 1024, 4095], "MONOCHROME1", {"PresentationLUTShape": "INVERSE"}),
        ([4095, 3071, 0], "MONOCHROME2", {}),
        ([4095, 3071, 0], "MONOCHROME2", {"WindowCenter": None, "RescaleSlope": None}),
        ([4095, 3071, 0], "MONOCHROME2", {"WindowCenter": [0, 0], "WindowWidth": [0, 0]}),
        (np.array([[2047, 1023, -2048]], np.int16), "MONOCHROME2", {}),
    ],
)
def test_polarity_is_applied_once(stored, photometric, attributes, tmp_path):
    image = decode_image(write_dicom(tmp_path / "a.dcm", stored, photometric, **attributes))
    np.testing.assert_allclose(image, [[1, 0.75, 0]], atol=1e-3)


def test_rescale_then_window_then_invert(tmp_path):
    attributes = {"RescaleSlope": 2, "RescaleIntercept": -100}
    attributes |= {"WindowCenter": [50.5, 7], "WindowWidth": [101, 3]}
    path = write_dicom(tmp_path / "a.dcm", [50, 60, 100], "MONOCHROME1", **attributes)
    np.testing.assert_allclose(decode_image(path), [[1, 0.8, 0]], atol=1e-6)


@pytest.mark.parametrize(("stated", "actual"), [(12, 12), (8, 8), (16, 12), (12, 16)])
@pytest.mark.parametrize("form", ["US", "OW"])
def test_a_voi_table_wins_over_a_window_whatever_its_depth(stated, actual, form, tmp_path):
    entries = np.rint(np.linspace(0, 2**actual - 1, 1001)).astype("<u2")
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [1001, 10, stated])
    table.add_new("LUTData", form, entries.tolist() if form == "US" else entries.tobytes())
    attributes = {"VOILUTSequence": [table], "WindowCenter": 0, "WindowWidth": 2}
    path = write_dicom(tmp_path / "a.dcm", [0, 210, 810, 4000], **attributes)
    np.testing.assert_allclose(decode_image(path), [[0, 0.2, 0.8, 1]], atol=1e-3)


def test_a_window_that_hides_the_picture_is_an_error(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", [0, 50, 100], WindowCenter=3000, WindowWidth=10)
    with pytest.raises(DataError, match=r"a\.dcm: .*one shade"):
        decode_image(path)


def test_a_cut_jpeg_stream_in_a_whole_dicom_file_is_an_error(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg")
    stream = (tmp_path / "a.jpg").read_bytes()
    dataset = dcmread(write_dicom(tmp_path / "a.dcm", PICTURE, bits=8, syntax=RLELossless))
    dataset.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    for name, kept in [("whole.dcm", stream), ("cut.dcm", stream[: len(stream) // 2])]:
        dataset.PixelData = encapsulate([kept])
        dataset.save_as(tmp_path / name)
    whole = decode_image(tmp_path / "whole.dcm")
    np.testing.assert_allclose(whole, decode_image(tmp_path / "a.jpg"), atol=0.01)
    with pytest.raises(DataError, match=r"cut\.dcm: .*cut short"):
        decode_image(tmp_path / "cut.dcm")


@pytest.mark.parametrize("syntax", [JPEGLSLossless, JPEG2000Lossless, JPEGLosslessSV1])
def test_a_cut_lossless_stream_in_a_whole_dicom_file_is_an_error(syntax, tmp_path):
    stream = {
        JPEGLSLossless: imagecodecs.jpegls_encode,
        JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
        JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True),
    }[syntax](PICTURE)
    dataset = dcmread(write_dicom(tmp_path / "a.dcm", PICTURE, bits=8, syntax=RLELossless))
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([stream[: len(stream) // 2]])
    dataset.save_as(tmp_path / "cut.dcm")
    with pytest.raises(DataError, match=r"cut\.dcm: "):
        decode_image(tmp_path / "cut.dcm")


def test_a_16_bit_png_is_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 256, 32768, 65535]], np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_allclose(decode_image(tmp_path / "a.png"), [[0, 0.004, 0.5, 1]], atol=1e-4)


def test_one_picture_is_one_tensor_in_every_form(tmp_path):
    paths = [tmp_path / f"{mode}.png" for mode in ("L", "LA", "RGB", "RGBA", "P")]
    for path in paths:
        Image.fromarray(PICTURE).convert(path.stem).save(path)
    for number, syntax in enumerate([None, RLELossless, JPEGLSLossless, JPEG2000Lossless]):
        paths.append(write_dicom(tmp_path / f"1.2.{number}", PICTURE, bits=8, syntax=syntax))
    paths.append(write_dicom(tmp_path / "rgb.dcm", np.dstack([PICTURE] * 3), "RGB", bits=8))
    for path in paths:
        np.testing.assert_allclose(decode_image(path), PICTURE / 255, atol=1e-6, err_msg=path.name)
        np.testing.assert_allclose(decode_image(path, 16), decode_image(paths[0], 16), atol=1e-6)


@pytest.mark.parametrize("syntax", [JPEGLSLossless, JPEG2000Lossless, JPEGLosslessSV1])
@pytest.mark.parametrize(
    ("kind", "bits"), [("u1", 8), ("u2", 8), ("u2", 12), ("i2", 12), ("i2", 16)]
)
def test_the_quick_decoders_give_the_stored_pixels(syntax, kind, bits, tmp_path, monkeypatch):
    lowest = -(2 ** (bits - 1)) * (kind == "i2")
    pixels = (lowest + np.random.default_rng(0).integers(2**bits, size=(40, 56))).astype(kind)
    if syntax == JPEGLosslessSV1:
        dataset = dcmread(write_dicom(tmp_path / "a.dcm", pixels, bits=bits))
        unsigned = (pixels.astype(int) % 2**bits).astype("u2" if bits > 8 else "u1")
        stream = imagecodecs.jpeg8_encode(unsigned, lossless=True, bitspersample=bits)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.add_new("PixelData", "OB", encapsulate([stream]))
    else:
        pixels[8:] = pixels[8]  # The encoder has no room for pure noise.
        dataset = dcmread(write_dicom(tmp_path / "a.dcm", pixels, bits=bits, syntax=syntax))
    monkeypatch.setattr("pydicom.pixels.decoders.pylibjpeg._DECODERS", {})
    np.testing.assert_array_equal(stored_pixels(dataset), pixels)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_allclose(decode_image(tmp_path / "a.png"), PICTURE / 255, atol=1e-6)


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.dcm", "cut-j2k.dcm", "cut-ls.dcm"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
@pytest.mark.filterwarnings("ignore:End of file")
def test_a_truncated_file_is_an_error_that_names_it(name, kept, tmp_path):
    path = tmp_path / name
    if path.suffix == ".dcm":
        syntax = {"cut-j2k": JPEG2000Lossless, "cut-ls": JPEGLSLossless}.get(path.stem)
        write_dicom(path, PICTURE, bits=8, syntax=syntax)
    else:
        Image.fromarray(PICTURE).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DataError, match=name):
        decode_image(path, 16)


def test_an_oversized_or_multi_frame_file_is_refused_before_decoding(tmp_path):
    with pytest.raises(DataError, match="over the limit"):
        decode_image(write_dicom(tmp_path / "a.dcm", [0], Rows=60_000, Columns=60_000))
    with pytest.raises(DataError, match="2 frames"):
        decode_image(write_dicom(tmp_path / "b.dcm", np.stack([PICTURE] * 2), bits=8))
