import os
import shutil

import numpy as np
import psutil
import pytest
from PIL import Image

from fedcl.data import cache
from fedcl.data.cache import cache_images
from fedcl.errors import DataError


def paint(path, grey):
    Image.new("L", (20, 20), grey).save(path, compress_level=0)


def greys(images):
    return np.rint(255 * images[np.arange(len(images.slots))].mean((1, 2, 3), float)).tolist()


@pytest.fixture
def paths(tmp_path):
    paths = [str(tmp_path / f"{grey}.png") for grey in (10, 20, 30)]
    for grey, path in zip((10, 20, 30), paths, strict=True):
        paint(path, grey)
    return paths


@pytest.fixture
def decoded(monkeypatch):
    names, decode = [], cache.decode_image
    monkeypatch.setattr(cache, "decode_image", lambda p, s: names.append(p.name) or decode(p, s))
    return names


def test_each_image_is_decoded_once(paths, decoded, tmp_path):
    cache_images(paths[:2], 16, tmp_path)
    images = cache_images(paths[::-1], 16, tmp_path)
    assert greys(images) == [30, 20, 10]
    assert sorted(decoded) == ["10.png", "20.png", "30.png"]
    assert images.pixel_file.parent.stat().st_mode & 0o077 == 0


def test_a_change_is_noticed_even_with_the_same_size_and_time(paths, decoded, tmp_path):
    before, status = cache_images(paths, 16, tmp_path), (tmp_path / "20.png").stat()
    paint(paths[1], 99)
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    after = cache_images(paths, 16, tmp_path)
    assert (tmp_path / "20.png").stat().st_size == status.st_size
    assert (greys(before), greys(after)) == ([10, 20, 30], [10, 99, 30])
    assert decoded[3:] == ["20.png"]
    assert after.digest != before.digest


def test_copied_files_keep_the_digest_and_take_no_more_room(paths, tmp_path):
    copies = [shutil.copy(path, f"{path}.copy.png") for path in paths]
    assert cache_images(copies, 16, tmp_path).digest == cache_images(paths, 16, tmp_path).digest
    assert cache_images(paths, 16, tmp_path).pixel_file.stat().st_size == 3 * 16 * 16 * 2


@pytest.mark.parametrize("name", ["pixels", "index"])
def test_a_fill_that_was_cut_short_is_mended(name, paths, decoded, tmp_path):
    cut = cache_images(paths, 16, tmp_path).pixel_file.with_name(name)
    cut.write_bytes(cut.read_bytes()[:-5])
    assert greys(cache_images(paths, 16, tmp_path)) == [10, 20, 30]
    assert decoded[3:] == ["30.png"]


def test_every_bad_file_is_named_and_the_good_ones_are_kept(paths, decoded, tmp_path):
    for name in ("10.png", "30.png"):
        (tmp_path / name).write_bytes(b"")
    with pytest.raises(DataError, match=r"(?s)10\.png.*30\.png"):
        cache_images(paths, 16, tmp_path)
    assert greys(cache_images(paths[1:2], 16, tmp_path)) == [20]
    assert len(decoded) == 3


def test_reading_a_large_cache_does_not_raise_memory(tmp_path):
    count, size = 4000, 224
    with (tmp_path / "pixels").open("wb") as file:
        file.truncate(count * size * size * 2)
    images = cache.CachedImages(tmp_path / "pixels", size, np.arange(count), "")
    before = psutil.Process().memory_info().rss
    for rows in np.split(np.random.default_rng(0).permutation(count), count // 16):
        assert not images[rows].view(np.uint16).any()
    assert psutil.Process().memory_info().rss - before < 0.1 * count * size * size * 2
