"""Fetching PhysioNet 2012, which is open to everyone."""

import gzip
import http.client
import io
import urllib.request
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedcl.errors import FedclError
from fedcl.storage import write_atomically

PHYSIONET_2012 = "https://physionet.org/files/challenge-2012/1.0.0"
CREDIT = (
    "PhysioNet/CinC Challenge 2012 (Silva et al., Computing in Cardiology 2012; Goldberger et al., "
    "Circulation 2000), under the Open Data Commons Attribution License 1.0."
)
MAX_BYTES = 1 << 28
_TIMEOUT_SECONDS = 60


def download_physionet2012(
    folder: Path, sets: Sequence[str], url: str = PHYSIONET_2012
) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was fetched. One that is there already is left as it is."""
    if not sets or not set(sets) <= set("abc"):
        raise FedclError("the sets of PhysioNet 2012 are a, b and c")
    for name in (file for each in sets for file in (f"Outcomes-{each}.txt", f"set-{each}.tar.gz")):
        if is_new := not (folder / name).exists():
            write_atomically(folder / name, _fetch(f"{url.rstrip('/')}/{name}"))
        yield folder / name, is_new


def _fetch(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(MAX_BYTES + 1)
            expected = int(response.headers.get("Content-Length", len(content)))
        if len(content) > MAX_BYTES or len(content) != expected:
            raise FedclError(f"{url}: got {len(content):,} of {expected:,} bytes; try again")
        if not content.startswith(b"\x1f\x8b" if url.endswith(".gz") else b"RecordID,"):
            raise FedclError(f"{url}: not the file; a proxy may have answered instead")
        if url.endswith(".gz"):
            with gzip.open(io.BytesIO(content)) as archive:  # Its checksum is at its end.
                archive.seek(MAX_BYTES)
    except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
        raise FedclError(f"{url}: {error}") from None
    return content
