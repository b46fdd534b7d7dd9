"""A site's lasting record of its noisy releases, and the secret that their noise comes from."""

import hmac
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from fedcl.errors import FedclError, OverBudgetError
from fedcl.privacy.accounting import Purpose, Release, epsilon_of
from fedcl.storage import write_atomically

LEDGER_NAME = "privacy-ledger.json"


class Entry(BaseModel):
    time: datetime
    purpose: Purpose
    release: Release


class _Book(BaseModel):
    fedcl_ledger_format: Literal[1] = 1
    secret: str
    entries: dict[str, Entry]
    """By a digest of all that determines the release."""


class Ledger:
    def __init__(self, path: Path, *, is_simulated: bool = False) -> None:
        """A simulated site has no secret, so that a study's seed determines its result."""
        self.path, self._is_simulated = path, is_simulated

    def entries(self) -> list[Entry]:
        return list(self._read().entries.values())

    def spent(self, delta: float) -> float:
        return epsilon_of((entry.release for entry in self.entries()), delta)

    def charge(
        self, wanted: Mapping[str, tuple[Purpose, Release]], epsilon: float | None, delta: float
    ) -> dict[Purpose, bytes]:
        """Enter the releases, all or none, and return the keys of their noise.

        One that is there already is free: it gets the same noise, and so gives the same result.
        """
        now = datetime.now(UTC).replace(microsecond=0)
        with self._opened() as book:
            new = {
                identity: Entry(time=now, purpose=purpose, release=release)
                for identity, (purpose, release) in wanted.items()
                if identity not in book.entries
            }
            book.entries |= new
            if new and epsilon is not None:
                total = epsilon_of((entry.release for entry in book.entries.values()), delta)
                if total > epsilon:
                    raise OverBudgetError(
                        f"{self.path}: the request would raise epsilon from {self.spent(delta):.2f}"
                        f" to {total:.2f}, past [policy] epsilon = {epsilon:g}"
                    )
        return {purpose: _sign(book, identity) for identity, (purpose, _) in wanted.items()}

    def disguise(self, fingerprint: str) -> str:
        """A plain digest would confirm a guess at the data."""
        with self._opened() as book:
            return _sign(book, f"fingerprint {fingerprint}").hex()

    @contextmanager
    def _opened(self) -> Iterator[_Book]:
        """Changes are on the disk before anything is computed from them."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            book = self._read()
            before = len(book.entries)
            yield book
            if len(book.entries) > before or not self.path.exists():
                write_atomically(self.path, book.model_dump_json(), private=True)

    def _read(self) -> _Book:
        if not self.path.exists():
            return _Book(secret="" if self._is_simulated else secrets.token_hex(32), entries={})
        try:
            book = _Book.model_validate_json(self.path.read_bytes())
        except ValidationError:
            raise FedclError(
                f"{self.path}: not a privacy ledger of format 1; restore it from a backup"
            ) from None
        if not book.secret and not self._is_simulated:
            raise FedclError(f"{self.path}: a simulation's ledger, whose noise anyone can know")
        return book


def _sign(book: _Book, text: str) -> bytes:
    return hmac.digest(book.secret.encode(), text.encode(), "sha256")
