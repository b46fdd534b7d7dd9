"""Keep Flower, Ray and the model hub from reporting to outside hosts."""

import os
import sys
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
# A library that was imported before fedcl has already copied its switch into a constant.
_READ_AT_IMPORT = [
    ("flwr.supercore.telemetry", "FLWR_TELEMETRY_ENABLED", "0"),
    ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False),
]


def silence_libraries() -> None:
    os.environ.update(SILENT_ENVIRONMENT)
    for module, constant, value in _READ_AT_IMPORT:
        if module in sys.modules:
            setattr(sys.modules[module], constant, value)


@contextmanager
def ray_environment() -> Iterator[dict[str, str]]:
    """Variables for Ray's own processes, valid while the context lasts.

    Even with usage statistics off, Ray asks cloud metadata addresses who hosts it, unless its
    home holds a cluster file. A private home supplies one and leaves the user's untouched.
    """
    with tempfile.TemporaryDirectory(prefix="fedcl-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
        yield {"HOME": home, "USERPROFILE": home}
