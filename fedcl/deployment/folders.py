"""What the coordinator's folder and a hospital's kit have in common."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import field_validator

from fedcl.config.base import Settings
from fedcl.errors import FedclError

_ADDRESS = re.compile(r"(?:\[([\da-fA-F:]+)\]|([a-zA-Z\d](?:[a-zA-Z\d.-]*[a-zA-Z\d])?)):(\d{1,5})")
_LOCK_PATIENCE_SECONDS = 3


class Address(Settings):
    """Where hospitals reach the server."""

    format: Literal[1] = 1
    address: str

    @field_validator("address")
    @classmethod
    def _has_host_and_port(cls, address: str) -> str:
        if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts[3]) < 1 << 16:
            raise ValueError("expected a host and a port, such as fedcl.example.org:8443")
        return address

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])


@contextmanager
def alone(lock: Path, rival: str) -> Iterator[None]:
    """The system frees the lock when its holder dies, however it dies."""
    try:
        held = FileLock(lock).acquire(timeout=_LOCK_PATIENCE_SECONDS)
    except Timeout:
        raise FedclError(f"{lock.parent}: {rival}") from None
    with held:
        yield


def is_held(lock: Path) -> bool:
    try:
        with FileLock(lock).acquire(blocking=False):
            return False
    except Timeout:
        return True
