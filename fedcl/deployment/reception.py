"""All that a deployed site receives passes here, and into its audit log."""

import logging
import time
from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError

from fedcl.config.policy import Policy
from fedcl.config.site import SiteConfig
from fedcl.deployment.audit import AuditLog
from fedcl.deployment.kit import Kit
from fedcl.federation import protocol
from fedcl.federation.site import Site
from fedcl.parcel import Parcel, ParcelError

_SECONDS_BETWEEN_TRIES = 5
_log = logging.getLogger(__name__)


class Reception:
    def __init__(self, kit: Kit, configs: Sequence[SiteConfig]) -> None:
        """The first of `configs` is the kit's own site."""
        self._site = Site(kit.settings.name, configs, kit.state, configs[0].policy or Policy())
        self._audit = AuditLog(kit.audit_log)

    def answer(self, message: bytes, has_own_bundle: bool) -> bytes:
        self._record("in", message)
        if has_own_bundle:
            reply = self._site.handle(message)
        else:
            reply = Parcel(meta=protocol.Failure(code="foreign-bundle").model_dump()).to_bytes()
        self._record("out", reply)
        if has_own_bundle and (error := self._site.state.last_error()):
            _log.warning("%r; see %s", error, self._site.state.log)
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


def _kind(direction: str, content: bytes) -> str:
    """In fixed words only, so that the server cannot write its own into the log."""
    try:
        parcel = Parcel.from_bytes(content)
        header = (protocol.REQUEST if direction == "in" else protocol.REPLY).validate_python(
            parcel.meta
        )
    except (ParcelError, ValidationError):
        return "unreadable"
    arrays = sorted(parcel.arrays.keys() & set(Policy().kinds))
    details = [header.code] if isinstance(header, protocol.Failure) else arrays
    name = parcel.meta["action" if direction == "in" else "reply"]
    return f"{name} ({', '.join(details)})" if details else str(name)
