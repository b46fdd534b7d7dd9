import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import fedcl  # noqa: F401 (silences Flower and Ray before any test imports them)
from fedcl.federation.site import Site
from fedcl.parcel import Parcel

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """A cache of the tests' own, no downloads, and the plug-ins that a user would install."""
    plugins = str(Path(__file__).parent / "plugins")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDCL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("PYTHONPATH", os.pathsep.join([plugins, *sys.path]))
        patch.syspath_prepend(plugins)
        yield


@pytest.fixture(autouse=True)
def _no_report(request, monkeypatch):
    """Drawing it takes longer than most tests' studies."""
    if not request.node.get_closest_marker("report"):
        for module in ("report.conclusion", "simulation.leakage"):
            monkeypatch.setattr(f"fedcl.{module}.write_report", lambda folder: folder.path)


@pytest.fixture(scope="session")
def real_data():
    if "FEDCL_TEST_DATA" not in os.environ:
        pytest.skip("FEDCL_TEST_DATA does not name a folder of real data")
    return Path(os.environ["FEDCL_TEST_DATA"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def exchanges(monkeypatch):
    """(site, request, reply) for every message."""
    seen, handle = [], Site.handle

    def recording(site, message):
        reply = handle(site, message)
        seen.append((site.name, Parcel.from_bytes(message), Parcel.from_bytes(reply)))
        return reply

    monkeypatch.setattr(Site, "handle", recording)
    return seen
