"""How a study reaches deployed sites, and how long it waits for them."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.mailbox import SILENCE_SECONDS
from fedcl.errors import FedclError
from fedcl.federation.protocol import SiteFailedError
from fedcl.parcel import Parcel
from fedcl.storage import is_held

_GLANCE_SECONDS = 0.02
_CHECK_SECONDS = 1.0


class AbsentError(SiteFailedError):
    """The site is not there to be asked."""


class MailboxLink:
    def __init__(
        self, coordinator: Coordinator, wait_hours: float, say: Callable[[str], None]
    ) -> None:
        self._coordinator, self._wait, self._say = coordinator, 3600 * wait_hours, say
        self.absent: dict[str, str] = {}
        """Sites that are not waited for again, each with the reason."""

    def __call__(self, site: str, message: bytes) -> bytes:
        if site not in self.absent:
            action = Parcel.from_bytes(message).meta["action"]
            with self._coordinator.mailbox(site).posted(action, message) as reply:
                if reason := self._await(site, reply):
                    self.absent[site] = reason
                elif content := reply.read_bytes():
                    return content
                else:
                    raise SiteFailedError(
                        site, "it lost its request again and again, perhaps for lack of memory"
                    )
        raise AbsentError(site, self.absent[site])

    def _await(self, site: str, reply: Path) -> str | None:
        """Wait for the reply for as long as the site is heard from. Without one, say why."""
        coordinator, awaited = self._coordinator, None
        served = unserved = checked = time.time()
        while not reply.exists():
            time.sleep(_GLANCE_SECONDS)
            if (now := time.time()) - checked < _CHECK_SECONDS:
                continue
            if not coordinator.key_file(site).exists():
                return "it is not admitted"
            checked, heard = now, coordinator.mailbox(site).last_contact() or 0
            # No site is absent while there is no server to connect to.
            if is_held(coordinator.server_lock):
                served, since = now, max(unserved, heard + SILENCE_SECONDS)
                missing = f"site {site!r}" if now > since else None
            else:
                unserved, since, missing = now, served + SILENCE_SECONDS, "the server"
            if missing and missing != awaited:
                until = datetime.fromtimestamp(since + self._wait)
                self._say(f"Waiting for {missing}, until {until:%Y-%m-%d %H:%M} at most")
            awaited = missing
            if missing and now > since + self._wait:
                if missing == "the server":
                    raise FedclError(f"{coordinator.path}: no server; run `fedcl server start`")
                return f"it was absent for over {self._wait / 3600:g} hours"
        return None
