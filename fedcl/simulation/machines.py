"""Starting or joining Ray, and dividing its machines among workers."""

import logging
import math
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
import torch
from ray._private.state import available_resources_per_node

from fedcl.data.cache import CACHE_VARIABLE, cache_root
from fedcl.errors import ConfigError, FedclError
from fedcl.offline import ray_environment

_OBJECT_STORE_BYTES = 1 << 30
_CONNECT_SECONDS = 10
_RAY_SWITCHES = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # Ray warns unless this is set.
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


class Place(NamedTuple):
    """One worker's part of a machine."""

    machine: str
    address: str
    cpus: float
    gpus: float


@contextmanager
def running_ray(address: str | None) -> Iterator[None]:
    if ray.is_initialized():
        raise FedclError("Ray already runs in this process; call ray.shutdown() or run inline")
    with ray_environment() as private_home:
        try:
            if address:
                _join(address)
            else:
                _start(private_home)
            yield
        finally:
            ray.shutdown()


def _start(private_home: dict[str, str]) -> None:
    # Under their private home, workers would find neither the cache nor user-level packages.
    inherited = {CACHE_VARIABLE: str(cache_root()), "PYTHONPATH": os.pathsep.join(sys.path)}
    with patch.dict(os.environ, private_home | inherited | _RAY_SWITCHES):
        ray.init(
            address="local",
            # As many as inline, because another count rounds differently and gives other weights.
            num_cpus=torch.get_num_threads(),
            num_gpus=torch.cuda.device_count(),
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            **_QUIET,
        )


def _join(address: str) -> None:
    try:
        if address != "auto":
            _reach(address)
        with patch.dict(os.environ, _RAY_SWITCHES):
            ray.init(address, **_QUIET)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(
            f"could not join a Ray cluster at {address}: {error}\n"
            "Give its head's HOST:PORT, on a machine that belongs to it."
        ) from None


def _reach(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    parts = urlsplit(f"//{address}")
    if not parts.port:
        raise ValueError("expected HOST:PORT, or auto")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


def free_places(workers: int | None) -> list[Place]:
    """All that no other job holds, cut into `workers` on each machine."""
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    return [
        Place(machine, addresses[machine], *share)
        for machine, free in available_resources_per_node().items()
        for share in shares(int(free.get("CPU", 0)), int(free.get("GPU", 0)), workers)
    ]


def shares(cpus: int, gpus: int, workers: int | None) -> list[tuple[float, float]]:
    """Each worker's cores and GPUs. Ray takes a whole number of either, or less than one."""
    count = workers or gpus or 1
    cores = cpus // count or _part(math.ceil(count / max(cpus, 1)))
    if not gpus:
        return [(cores, 0)] * count if cpus else []
    sharing = [len(range(gpu, count, gpus)) for gpu in range(gpus)]
    return [(cores, _part(among)) for among in sharing for _ in range(among) if cpus]


def _part(among: int) -> float:
    return 1000 // among / 1000
