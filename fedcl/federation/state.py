"""A site's private folder. Nothing in it is ever sent."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from fedcl.errors import FedclError

_SECONDS_BETWEEN_REPORTS = 0.5


class SiteState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "site.log"
        self.last_error: str | None = None
        self._progress = folder / "progress"
        self._reported_at = 0.0

    def begin(self) -> None:
        # The log can name patients.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.last_error = None

    @contextmanager
    def working_on(self, step: str) -> Iterator[None]:
        """Several workers can serve one site, so each step has its own file."""
        self._progress = self._file("progress", step)
        try:
            yield
        finally:
            self._progress.unlink(missing_ok=True)

    @contextmanager
    def checkpoint(self, step: str) -> Iterator[Path]:
        """Where a visit saves its epochs. The last finished one stays, as a reply can be lost."""
        path, finished = self._file("checkpoint", step), self._file("finished", step)
        with suppress(FileNotFoundError):
            finished.replace(path)
        yield path
        self.forget_finished()
        path.replace(finished)

    def forget_finished(self) -> None:
        for path in self.folder.glob("finished-*"):
            path.unlink(missing_ok=True)

    def record_error(self, error: Exception) -> None:
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{datetime.now(UTC).isoformat(timespec='seconds')}\n")
            traceback.print_exception(error, file=log)
        summary = str(error) if isinstance(error, FedclError) else repr(error)
        self.last_error = summary.encode(errors="backslashreplace").decode()

    def report(self, share: float) -> None:
        if time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            self._progress.write_text(f"{share:.6f}", encoding="utf-8")

    def progress(self, step: str) -> float:
        """Its finished share; 0 if it does not run, or is caught mid-write."""
        try:
            return float(self._file("progress", step).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return 0.0

    def _file(self, kind: str, step: str) -> Path:
        return self.folder / f"{kind}-{step[:32]}"
