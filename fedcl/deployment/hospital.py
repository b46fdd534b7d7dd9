"""A hospital's client: a SuperNode in a child process, started again whenever it ends."""

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fedcl.deployment.audit import AuditError, AuditLog
from fedcl.deployment.keys import read_private_key
from fedcl.deployment.kit import Kit
from fedcl.deployment.log import start_logging
from fedcl.deployment.site_files import read_site_files
from fedcl.errors import FedclError
from fedcl.storage import alone

if TYPE_CHECKING:
    from fedcl.deployment.reception import Reception

_STEADY_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 30
_log = logging.getLogger(__name__)


def run_hospital(kit: Kit, site_files: Sequence[Path]) -> None:
    """Runs until it is stopped."""
    read_site_files(kit, site_files)
    if not kit.private_key.exists():
        raise FedclError(f"{kit.path}: no key yet; run `fedcl site key` first")
    read_private_key(kit.private_key)
    with alone(kit.lock, "this site runs already"):
        pause = 0.5
        while True:
            _verify_audit_log(kit)
            started = time.monotonic()
            context = multiprocessing.get_context("spawn")
            child = context.Process(target=_connect, args=(kit, site_files))
            child.start()
            try:
                child.join()
            finally:
                child.kill()
            is_steady = time.monotonic() - started > _STEADY_SECONDS
            pause = 1 if is_steady else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            _log.info("The connection ended; connecting again in %g s", pause)
            time.sleep(pause)


def _verify_audit_log(kit: Kit) -> None:
    try:
        list(AuditLog(kit.audit_log).entries())
    except AuditError as error:
        error.add_note("To begin a new log, move audit.jsonl and audit.head out of the kit.")
        raise


def _connect(kit: Kit, site_files: Sequence[Path]) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    @cache
    def reception() -> "Reception":
        from fedcl.deployment.reception import Reception  # Loads torch, so only when there is work.

        return Reception(kit, site_files)

    threading.Thread(target=end_with_parent, daemon=True).start()
    for leftover in kit.path.rglob(".*.partial"):
        leftover.unlink()
    from fedcl.deployment.supernode import run_supernode

    start_logging()
    _log.info("Connecting to %s as %s", kit.settings.address, kit.settings.name)
    run_supernode(kit, lambda message, is_own: reception().answer(message, is_own))
