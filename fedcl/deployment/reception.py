"""All that a deployed site receives passes here, and into its audit log."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fedcl.config.policy import KINDS, Policy
from fedcl.config.site import SiteConfig
from fedcl.deployment.audit import AuditLog
from fedcl.deployment.kit import Kit
from fedcl.deployment.site_files import read_site_files
from fedcl.errors import FedclError
from fedcl.federation import protocol
from fedcl.federation.site import Site
from fedcl.parcel import Parcel, ParcelError

_SECONDS_BETWEEN_TRIES = 5
_log = logging.getLogger(__name__)


class Reception:
    def __init__(self, kit: Kit, site_files: Sequence[Path]) -> None:
        self._kit, self._site_files = kit, site_files
        self._audit = AuditLog(kit.audit_log)
        self._opened: tuple[list[SiteConfig], Site] | None = None

    def answer(self, message: bytes, has_own_bundle: bool) -> bytes:
        self._record("in", message)
        reply = self._handle(message) if has_own_bundle else _failure("foreign-bundle")
        self._record("out", reply)
        return reply

    def _handle(self, message: bytes) -> bytes:
        """The site files are read for each request, so a changed policy holds from the next."""
        try:
            configs = read_site_files(self._kit, self._site_files)
        except FedclError as error:
            _log.warning("%s", error)
            return _failure("bad-data")
        if not self._opened or self._opened[0] != configs:
            own = configs[0]
            self._opened = configs, Site(own.name, configs, self._kit.state, own.policy or Policy())
        site = self._opened[1]
        reply = site.handle(message)
        if detail := site.state.last_error():
            _log.warning("%r; see %s", detail, site.state.log)
        return reply

    def _record(self, direction: Literal["in", "out"], content: bytes) -> None:
        """Nothing is done or sent before it is on record, however long the disk stays full."""
        kind = _kind(direction, content)
        while True:
            try:
                self._audit.append(direction, kind, content)
                break
            except OSError as error:
                _log.warning("Waiting until the audit log can be written: %s", error)
                time.sleep(_SECONDS_BETWEEN_TRIES)
        _log.info("%s: %s, %s bytes", direction, kind, f"{len(content):,}")


def _failure(code: protocol.FailureCode) -> bytes:
    return Parcel(meta=protocol.Failure(code=code).model_dump()).to_bytes()


def _kind(direction: str, content: bytes) -> str:
    """In fixed words only, so that the server cannot write its own into the log."""
    try:
        parcel = Parcel.from_bytes(content)
        header = (protocol.REQUEST if direction == "in" else protocol.REPLY).validate_python(
            parcel.meta
        )
    except (ParcelError, ValidationError):
        return "unreadable"
    arrays = sorted(parcel.arrays.keys() & set(KINDS))
    details = [header.code] if isinstance(header, protocol.Failure) else arrays
    name = parcel.meta["action" if direction == "in" else "reply"]
    return f"{name} ({', '.join(details)})" if details else str(name)
