"""Each image is decoded once, into a memory-mapped file that stays at the site.

The cache is append-only. A changed picture gets a new slot, so a study that still reads the old
one is undisturbed, and an interrupted fill keeps what it finished.
"""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from filelock import FileLock
from numpy.typing import NDArray

from fedcl.data.images import decode_image
from fedcl.data.problems import complain, raise_noted
from fedcl.errors import DataError
from fedcl.hashing import digest
from fedcl.progress import Report, reporting, unreported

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
    status = os.stat(path)  # noqa: PTH116 (Path is slow)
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
    signatures = [file_signature(path) for path in paths]
    with (
        FileLock(folder / "lock"),
        (folder / "pixels").open("ab") as pixels,
        (folder / "index").open("a+b") as index,
    ):
        store = _PictureStore(pixels, index, size)
        files = dict(zip(signatures, paths, strict=True))
        store.add([file for file in files.items() if file[0] not in store.picture_of], report)

    pictures = [store.picture_of[signature] for signature in signatures]
    slots = np.array([store.slot_of[picture] for picture in pictures], dtype=np.intp)
    content = hashlib.sha256(b"".join(pictures)).hexdigest()
    return CachedImages(folder / "pixels", size, slots, content)


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_HASH_BYTES]


class _PictureStore:
    """The index pairs file signatures with picture hashes; each new hash takes the next slot."""

    def __init__(self, pixels: BinaryIO, index: BinaryIO, size: int) -> None:
        """Cuts both files back to the pictures that are whole in each."""
        self._pixels, self._index, self._size = pixels, index, size
        self.picture_of: dict[bytes, bytes] = {}
        self.slot_of: dict[bytes, int] = {}
        picture_bytes = size * size * PIXEL.itemsize
        whole_pictures, kept = pixels.tell() // picture_bytes, 0
        index.seek(0)
        while len(record := index.read(_RECORD_BYTES)) == _RECORD_BYTES:
            signature, picture = record[:_HASH_BYTES], record[_HASH_BYTES:]
            if picture not in self.slot_of and len(self.slot_of) == whole_pictures:
                break
            self._note(signature, picture)
            kept += _RECORD_BYTES
        pixels.truncate(len(self.slot_of) * picture_bytes)
        index.truncate(kept)

    def add(self, files: Sequence[tuple[bytes, str]], report: Report) -> None:
        problems = []
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_DECODERS)) as decoders:
            for start in reporting(range(0, len(files), _IMAGES_PER_COMMIT), report):
                signatures, paths = zip(*files[start : start + _IMAGES_PER_COMMIT], strict=True)
                records = []
                for signature, image in zip(
                    signatures, decoders.map(self._decode, paths), strict=True
                ):
                    if isinstance(image, str):
                        problems.append(image)
                        continue
                    picture = _hash(image)
                    if picture not in self.slot_of:
                        self._pixels.write(image)
                    self._note(signature, picture)
                    records.append(signature + picture)
                # Pixels reach the disk before the index that vouches for them.
                self._pixels.flush()
                os.fsync(self._pixels.fileno())
                self._index.write(b"".join(records))
                self._index.flush()
        if problems:
            complain("", problems, "\n")
            raise_noted()

    def _note(self, signature: bytes, picture: bytes) -> None:
        self.picture_of[signature] = picture
        self.slot_of.setdefault(picture, len(self.slot_of))

    def _decode(self, path: str) -> bytes | str:
        """The pixels, or what is wrong with the file."""
        try:
            return decode_image(Path(path), self._size).astype(PIXEL).tobytes()
        except DataError as error:
            return str(error)
