"""Keep Flower, Ray and the model hub from reporting to outside hosts."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SILENT_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is the switch that binds a local Ray to loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def silence_libraries() -> None:
    """Must run before Flower or Ray is imported: both read these at import time."""
    os.environ.update(SILENT_ENVIRONMENT)


@contextmanager
def ray_environment() -> Iterator[dict[str, str]]:
    """Variables for Ray's own processes, valid while the context lasts.

    Even with usage statistics off, Ray asks cloud metadata addresses who hosts it, unless its
    home holds a cluster file. A private home supplies one and leaves the user's untouched.
    """
    with tempfile.TemporaryDirectory(prefix="fedcl-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
        yield {"HOME": home, "USERPROFILE": home}
