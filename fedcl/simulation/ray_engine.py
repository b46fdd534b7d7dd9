"""Flower's simulation on a private, loopback-only Ray."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import ray
import torch
from flwr.app import Context
from flwr.simulation import run_simulation

from fedcl.data.cache import CACHE_VARIABLE, cache_root
from fedcl.errors import FedclError
from fedcl.federation.protocol import Link
from fedcl.federation.site import Site
from fedcl.offline import ray_environment
from fedcl.simulation.apps import client_app, server_app
from fedcl.simulation.nodes import Node

_OBJECT_STORE_BYTES = 1 << 30
_RAY_SWITCHES = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # Ray warns unless this is set.


def run_on_ray(nodes: Sequence[Node], conduct: Callable[[Link], None]) -> None:
    # Visits follow each other, so one worker takes the whole machine. It uses this process's
    # thread count, because another count rounds differently and gives other weights.
    threads, gpus = torch.get_num_threads(), int(torch.cuda.is_available())
    stop = threading.Event()
    with _private_ray(threads, gpus), _quiet_flower():
        try:
            run_simulation(
                server_app(conduct, len(nodes), stop),
                client_app(partial(_find_site, tuple(nodes), threads)),
                num_supernodes=len(nodes),
                backend_config={"client_resources": {"num_cpus": threads, "num_gpus": gpus}},
            )
        finally:
            stop.set()


_opened: dict[str, Site] = {}
"""In the worker, which lives as long as one run: sites keep their index between messages."""


def _find_site(nodes: Sequence[Node], threads: int, context: Context) -> Site:
    torch.set_num_threads(threads)
    node = nodes[int(context.node_config["partition-id"])]
    if node.name not in _opened:
        _opened[node.name] = node.open()
    return _opened[node.name]


@contextmanager
def _private_ray(cpus: int, gpus: int) -> Iterator[None]:
    if ray.is_initialized():
        raise FedclError("Ray already runs in this process; call ray.shutdown() or run inline")
    with ray_environment() as private_home:
        # Under their private home, workers would find neither the cache nor user-level packages.
        inherited = {CACHE_VARIABLE: str(cache_root()), "PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            with _environment(private_home | inherited | _RAY_SWITCHES):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _quiet_flower() -> Iterator[None]:
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
