"""The state of a deployment, as its folder shows it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.mailbox import SILENCE_SECONDS
from fedcl.storage import is_held


def status_lines(coordinator: Coordinator) -> Iterator[str]:
    is_serving = is_held(coordinator.server_lock)
    yield f"Server at {coordinator.settings.address}: {'running' if is_serving else 'stopped'}"
    yield f"Study: {'running' if is_held(coordinator.study_lock) else 'none is running'}"
    for name in coordinator.sites():
        mailbox = coordinator.mailbox(name)
        heard = mailbox.last_contact()
        if not coordinator.key_file(name).exists():
            state = "not admitted"
        elif heard is None:
            state = "admitted, but has never connected"
        elif is_serving and time.time() - heard < SILENCE_SECONDS:
            state = "connected"
        else:
            state = f"last heard from at {_moment(heard)}"
        with suppress(FileNotFoundError):  # Answered just now.
            if request := mailbox.waiting():
                action, since = request.name.partition(".")[0], request.stat().st_mtime
                state += f"; asked to {action} at {_moment(since)}"
        yield f"{name}: {state}"


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
