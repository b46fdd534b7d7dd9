"""A site's private folder. Nothing in it is ever sent."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from fedcl.errors import FedclError

_SECONDS_BETWEEN_REPORTS = 0.5


class SiteState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "site.log"
        self._last_error = folder / "last-error.txt"
        self._progress = folder / "progress"
        self._reported_at = 0.0

    def begin(self) -> None:
        # The log can name patients.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._last_error.unlink(missing_ok=True)

    def end(self) -> None:
        self._progress.unlink(missing_ok=True)

    @contextmanager
    def checkpoint(self, step: str) -> Iterator[Path]:
        """Where a visit saves its epochs. The last finished one stays, as a reply can be lost."""
        path, finished = (
            self.folder / f"{kind}-{step[:32]}" for kind in ("checkpoint", "finished")
        )
        if finished.exists():
            finished.replace(path)
        yield path
        self.forget_finished()
        path.replace(finished)

    def forget_finished(self) -> None:
        for path in self.folder.glob("finished-*"):
            path.unlink()

    def record_error(self, error: Exception) -> None:
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{datetime.now(UTC).isoformat(timespec='seconds')}\n")
            traceback.print_exception(error, file=log)
        summary = str(error) if isinstance(error, FedclError) else repr(error)
        self._last_error.write_text(summary, encoding="utf-8", errors="backslashreplace")

    def last_error(self) -> str | None:
        return self._last_error.read_text(encoding="utf-8") if self._last_error.exists() else None

    def report(self, share: float) -> None:
        if time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            self._progress.write_text(f"{share:.6f}", encoding="utf-8")

    def progress(self) -> float:
        """The finished share of the current request; 0 when idle or caught mid-write."""
        try:
            return float(self._progress.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return 0.0
