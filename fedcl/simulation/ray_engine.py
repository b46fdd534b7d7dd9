"""Flower's simulation on Ray: a private one on loopback, or a cluster."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.fleet.vce.backend import Backend, raybackend
from flwr.simulation import run_simulation

from fedcl.config.engine import Ray
from fedcl.config.study import Study
from fedcl.simulation.apps import GridLink, Signals, StoppedError, partition_reply, server_app
from fedcl.simulation.machines import running_ray
from fedcl.simulation.nodes import Federation, Node
from fedcl.simulation.workforce import Workforce


def run_on_ray(
    engine: Ray,
    studies: Sequence[Study],
    nodes: Sequence[Node],
    conduct: Callable[[Federation], None],
    say: Callable[[str], None],
) -> None:
    signals = Signals(stop := threading.Event(), threading.Event())
    with running_ray(engine.address), _quiet_flower():
        workforce = Workforce(nodes, engine, stop, say)
        if engine.address:
            workforce.check(studies)
        # Some routes wait for a step that they share, or for the one machine that has a site.
        at_once = 2 * len(workforce) if len(workforce) > 1 else 1

        def serve(link: GridLink) -> None:
            conduct(Federation(link, workforce.failures.get, at_once))
            workforce.tidy()

        backend = _Backend(workforce, at_once * len(studies), stop)
        with _in_flower(backend, signals.pushed):
            try:
                run_simulation(server_app(serve, nodes, signals), ClientApp(), len(nodes))
            finally:
                workforce.dismiss()


@contextmanager
def _in_flower(backend: Backend, pushed: threading.Event) -> Iterator[None]:
    """Flower has no setting for its backend, its threads, or its 0.1 s between deliveries."""
    deliver = vce_api.add_messages_to_queue

    def until_pushed(seconds: float) -> None:
        pushed.wait(seconds)
        pushed.clear()

    def deliver_at_once(*arguments: Any) -> None:
        state, queue, nodes, stop = arguments
        eager: Any = SimpleNamespace(is_set=stop.is_set, wait=until_pushed)
        deliver(state, queue, nodes, eager)

    threads = partial(ThreadPoolExecutor, backend.num_workers)
    with (
        patch.object(raybackend, "RayBackend", lambda config: backend),
        patch.multiple(vce_api, ThreadPoolExecutor=threads, add_messages_to_queue=deliver_at_once),
    ):
        yield


class _Backend(Backend):
    """Flower's own sends any site's message to any machine, and keeps sending to a dead one."""

    def __init__(self, workforce: Workforce, at_once: int, stop: threading.Event) -> None:
        self._workforce, self._at_once, self._stop = workforce, at_once, stop

    def build(self, app_fn: Callable[[], ClientApp]) -> None:
        """Each worker has built the ClientApp around its own sites."""

    @property
    def num_workers(self) -> int:
        return self._at_once

    def is_worker_idle(self) -> bool:
        return True

    def process_message(self, message: Message, context: Context) -> tuple[Message, Context]:
        try:
            reply = partition_reply(message, context) or self._workforce.answer(message, context)
        except StoppedError:  # After Ctrl-C, Flower would print its traceback.
            reply = Message(Error(ErrorCode.UNKNOWN), reply_to=message)
        return reply, context

    def terminate(self) -> None:
        self._stop.set()


@contextmanager
def _quiet_flower() -> Iterator[None]:
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
