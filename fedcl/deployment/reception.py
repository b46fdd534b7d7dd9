"""All that a deployed site receives passes here, and into its audit log."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from fedcl.config.policy import KINDS, Policy
from fedcl.config.site import SiteConfig
from fedcl.deployment.audit import AuditLog
from fedcl.deployment.kept_models import KeptModels
from fedcl.deployment.kit import Kit
from fedcl.deployment.site_files import read_site_files
from fedcl.errors import FedclError
from fedcl.federation import protocol
from fedcl.federation.site import Site
from fedcl.parcel import Arrays, Parcel, ParcelError

_SECONDS_BETWEEN_TRIES = 5
_log = logging.getLogger(__name__)


class _Message(NamedTuple):
    content: bytes
    header: protocol.Request | protocol.Reply | None
    arrays: Mapping[str, Arrays]


class Reception:
    def __init__(self, kit: Kit, site_files: Sequence[Path]) -> None:
        self._kit, self._site_files = kit, site_files
        self._audit = AuditLog(kit.audit_log)
        self._opened: tuple[list[SiteConfig], Site] | None = None

    def answer(self, message: bytes, has_own_bundle: bool) -> bytes:
        self._record("in", request := _parse(message, protocol.REQUEST))
        content = self._handle(message) if has_own_bundle else _failure("foreign-bundle")
        self._record("out", reply := _parse(content, protocol.REPLY))
        if isinstance(reply.header, protocol.Trained | protocol.Evaluated):
            assert isinstance(request.header, protocol.Train | protocol.Evaluate)
            came = request.arrays["weights"]
            try:
                KeptModels(self._kit.models).keep(
                    request.header, came, reply.arrays.get("weights", came)
                )
            except (OSError, ValidationError) as error:
                _log.warning("A model could not be kept for `fedcl leakage`: %s", error)
        return content

    def _handle(self, message: bytes) -> bytes:
        """The site files are read for each request, so a changed policy holds from the next."""
        try:
            configs = read_site_files(self._kit, self._site_files)
        except FedclError as error:
            _log.warning("%s", error)
            return _failure("bad-data")
        if not self._opened or self._opened[0] != configs:
            own, kit = configs[0], self._kit
            self._opened = (
                configs,
                Site(own.name, configs, kit.state, own.policy or Policy(), kit.ledger),
            )
        site = self._opened[1]
        reply = site.handle(message)
        if detail := site.state.last_error:
            _log.warning("%r; see %s", detail, site.state.log)
        return reply

    def _record(self, direction: Literal["in", "out"], message: _Message) -> None:
        """Nothing is done or sent before it is on record, however long the disk stays full."""
        kind, content = _kind(message), message.content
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


def _parse(content: bytes, headers: TypeAdapter[Any]) -> _Message:
    try:
        parcel = Parcel.from_bytes(content)
        return _Message(content, headers.validate_python(parcel.meta), parcel.arrays)
    except (ParcelError, ValidationError):
        return _Message(content, None, {})


def _kind(message: _Message) -> str:
    """In fixed words only, so that the server cannot write its own into the log."""
    if not (header := message.header):
        return "unreadable"
    arrays = sorted(message.arrays.keys() & set(KINDS))
    details = [header.code] if isinstance(header, protocol.Failure) else arrays
    name = header.action if isinstance(header, protocol.Request) else header.reply
    return f"{name} ({', '.join(details)})" if details else name
