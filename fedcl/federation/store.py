"""The server's finished steps, each filed under the digest of all that determined it."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock

from fedcl.parcel import Arrays, Parcel


class StepStore:
    """Gives resuming, and the sharing of visits between strategies, by the same lookup."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._locks: dict[str, Lock] = {}

    def get_or_compute(self, key: str, compute: Callable[[], Parcel]) -> Parcel:
        """A route that needs a step which another is computing waits for it."""
        with self._locks.setdefault(key, Lock()):
            if (parcel := self.get(key)) is None:
                parcel = compute()
                parcel.save(self._path(key))
        return parcel

    def get(self, key: str) -> Parcel | None:
        return Parcel.load(self._path(key)) if self._path(key).exists() else None

    def weights(self, key: str) -> Arrays:
        return Parcel.load(self._path(key)).arrays["weights"]

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[:32]}.safetensors"
