"""Each image is decoded once, into a memory-mapped file that stays at the site.

The cache is append-only. A changed file gets a new slot, so a study that is still reading the old
one is undisturbed, and an interrupted fill keeps what it finished.
"""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock
from numpy.typing import NDArray

from fedcl.data.images import decode_image
from fedcl.errors import DataError, listing
from fedcl.hashing import digest
from fedcl.progress import Report, unreported

CACHE_VARIABLE = "FEDCL_CACHE_DIR"
FORMAT = 1  # Raise it whenever decoding changes.
PIXEL = np.dtype(np.float16)  # Eight bits would flatten 12-bit data stored in a 16-bit PNG.

_HASH_BYTES = 16
_RECORD_BYTES = 2 * _HASH_BYTES  # The file's signature, then the hash of its decoded pixels.
_IMAGES_PER_COMMIT = 256
_MAX_DECODERS = 16


def cache_root() -> Path:
    chosen = os.environ.get(CACHE_VARIABLE)
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("fedcl")


def cache_folder(kind: str, *identity: object) -> Path:
    folder = cache_root() / f"{kind}-{digest(FORMAT, *identity)[:16]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds patient data.
    return folder


def file_signature(path: str) -> bytes:
    """Changes when the file does, even if its size and modification time are kept."""
    status = Path(path).stat()
    return _hash(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())


@dataclass(frozen=True)
class CachedImages:
    pixel_file: Path
    size: int
    slots: NDArray[np.intp]
    digest: str
    """Of the pictures themselves: copying or touching the files leaves it unchanged."""

    def __getitem__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        slots = self.slots[rows]
        shape = (int(slots.max()) + 1, 1, self.size, self.size)
        # Mapped for one batch only: a lasting map would count every page read as process memory.
        return np.asarray(np.memmap(self.pixel_file, PIXEL, "r", shape=shape)[slots])


def cache_images(
    paths: Sequence[str], size: int, source: Path, report: Report = unreported
) -> CachedImages:
    folder = cache_folder("images", str(source), size)
    pixel_file, index_file = folder / "pixels", folder / "index"
    signatures = [file_signature(path) for path in paths]
    with FileLock(folder / "lock"):
        records = _recover(pixel_file, index_file, size)
        cached = {record[:_HASH_BYTES] for record in records}
        new = [pair for pair in zip(signatures, paths, strict=True) if pair[0] not in cached]
        records += _append(new, pixel_file, index_file, size, report)

    slot_of = {record[:_HASH_BYTES]: slot for slot, record in enumerate(records)}
    slots = [slot_of[signature] for signature in signatures]
    content = hashlib.sha256(b"".join(records[slot][_HASH_BYTES:] for slot in slots))
    return CachedImages(pixel_file, size, np.array(slots, dtype=np.intp), content.hexdigest())


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_HASH_BYTES]


def _recover(pixel_file: Path, index_file: Path, size: int) -> list[bytes]:
    """Cut both files back to the images that are whole in each, and return their records."""
    image_bytes = size * size * PIXEL.itemsize
    with pixel_file.open("ab") as pixels, index_file.open("ab") as index:
        count = min(pixels.tell() // image_bytes, index.tell() // _RECORD_BYTES)
        pixels.truncate(count * image_bytes)
        index.truncate(count * _RECORD_BYTES)
    content = index_file.read_bytes()
    return [content[at : at + _RECORD_BYTES] for at in range(0, len(content), _RECORD_BYTES)]


def _decode(path: str, size: int) -> bytes | DataError:
    try:
        return decode_image(Path(path), size).astype(PIXEL).tobytes()
    except DataError as error:
        # A new error, as the traceback would keep the failed image in memory.
        return DataError(str(error))


def _append(
    new: list[tuple[bytes, str]], pixel_file: Path, index_file: Path, size: int, report: Report
) -> list[bytes]:
    records: list[bytes] = []
    problems = []
    with (
        ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_DECODERS)) as decoders,
        pixel_file.open("ab") as pixels,
        index_file.open("ab") as index,
    ):
        for start in range(0, len(new), _IMAGES_PER_COMMIT):
            signatures, paths = zip(*new[start : start + _IMAGES_PER_COMMIT], strict=True)
            committed = len(records)
            images = decoders.map(partial(_decode, size=size), paths)
            for signature, image in zip(signatures, images, strict=True):
                if isinstance(image, DataError):
                    problems.append(image)
                else:
                    pixels.write(image)
                    records.append(signature + _hash(image))
            # Pixels reach the disk before the index that vouches for them.
            pixels.flush()
            os.fsync(pixels.fileno())
            index.write(b"".join(records[committed:]))
            index.flush()
            report((start + len(paths)) / len(new))
    if problems:
        raise DataError(listing(problems, "\n"))
    return records
