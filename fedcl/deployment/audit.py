"""A site's record of every message in or out. Each entry holds the hash of the one before it."""

import hashlib
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from fedcl.errors import FedclError
from fedcl.hashing import digest
from fedcl.storage import write_atomically

FORMAT = 1
_START = {"number": 0, "hash": ""}
Entry = dict[str, Any]


class AuditError(FedclError):
    """The log is not as the site wrote it."""


class AuditLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        # A chain alone would not show that its last entries were cut off.
        self._head_file = path.with_suffix(".head")
        self._last: Entry | None = None
        self._size = 0

    def append(self, direction: Literal["in", "out"], kind: str, content: bytes) -> None:
        """Once this returns, the entry is on the disk. If it fails, it may be tried again."""
        if self._last is None or not self.path.exists() or self.path.stat().st_size < self._size:
            self._last = [_START, *self.entries()][-1]
        entry: Entry = {
            "format": FORMAT,
            "number": self._last["number"] + 1,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "direction": direction,
            "kind": kind,
            "bytes": len(content),
            "digest": hashlib.sha256(content).hexdigest(),
            "previous": self._last["hash"],
        }
        entry["hash"] = digest(entry)
        line = json.dumps(entry).encode() + b"\n"
        if not self._head_file.exists():
            write_atomically(self._head_file, json.dumps(_START))
        with self.path.open("ab") as file:
            file.truncate(self._size)  # Drops what an interrupted attempt left.
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        write_atomically(self._head_file, json.dumps({key: entry[key] for key in _START}))
        self._last, self._size = entry, self._size + len(line)

    def entries(self) -> Iterator[Entry]:
        """Each entry that is intact, and then an `AuditError` if the log is not."""
        head, last, self._size = self._read_head(), _START, 0
        *lines, _unfinished = (self.path.read_bytes() if self.path.exists() else b"").split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                entry = json.loads(line)
                if entry["format"] != FORMAT:
                    raise AuditError(
                        f"{self.path}: line {number} was altered, or is a newer fedcl's"
                    )
                intact = (
                    entry["hash"] == digest({key: entry[key] for key in entry if key != "hash"})
                    and (entry["number"], entry["previous"]) == (number, last["hash"])
                    and (number != head["number"] or entry["hash"] == head["hash"])
                )
            except (ValueError, KeyError, TypeError):
                intact = False
            if not intact:
                raise AuditError(
                    f"{self.path}: line {number} was altered, or one before it removed"
                )
            last, self._size = entry, self._size + len(line) + 1
            yield entry
        if len(lines) < head["number"]:
            raise AuditError(f"{self.path}: it ends after {len(lines)} of {head['number']} entries")

    def _read_head(self) -> Entry:
        if not self._head_file.exists() and not self.path.exists():
            return _START
        try:
            head = json.loads(self._head_file.read_bytes())
            return {"number": int(head["number"]), "hash": head["hash"]}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise AuditError(f"{self._head_file}: missing or altered") from None
