"""How a study and the server hand each other one site's messages.

They are files, so either process can die and return, and no port takes commands.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fedcl.storage import write_atomically

SILENCE_SECONDS = 45
"""A connected site is heard from more often than this."""


@dataclass(frozen=True)
class Mailbox:
    folder: Path

    @contextmanager
    def posted(self, action: str, message: bytes) -> Iterator[Path]:
        """The file in which the reply will appear. Leaving withdraws the request."""
        self.clear()
        request = self.folder / f"{action}.{secrets.token_hex(8)}.request"
        try:
            write_atomically(request, message)
            yield request.with_suffix(".reply")
        finally:
            self.clear()

    def clear(self) -> None:
        for pattern in "*.request", "*.reply", ".*.partial":
            for path in self.folder.glob(pattern):
                path.unlink(missing_ok=True)

    def waiting(self) -> Path | None:
        """The request that has no reply yet."""
        requests = self.folder.glob("*.request")
        return next((path for path in requests if not path.with_suffix(".reply").exists()), None)

    def answer(self, request: Path, reply: bytes) -> None:
        """An empty reply says that the server has given up on the request."""
        write_atomically(request.with_suffix(".reply"), reply)

    def note_contact(self) -> None:
        with suppress(OSError):  # A full disk must not cut the site off.
            (self.folder / "heard").touch()

    def last_contact(self) -> float | None:
        heard = self.folder / "heard"
        return heard.stat().st_mtime if heard.exists() else None
