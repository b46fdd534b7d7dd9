"""The sites and the visit loop as the apps of Flower's simulation."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flwr.app import Context, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedcl.federation.flower import TIME_TO_LIVE, pack, unpack
from fedcl.federation.protocol import SiteFailedError
from fedcl.federation.site import Site
from fedcl.simulation.nodes import Node

_POLL_SECONDS = 0.02
_PARTITION = "partition"
_WHICH_NODE = f"{MessageType.QUERY}.{_PARTITION}"


class StoppedError(Exception):
    """The federation was shut down while the server waited."""


class Signals(NamedTuple):
    stop: threading.Event
    pushed: threading.Event
    """A message waits for Flower to deliver it."""


def partition_of(context: Context) -> int:
    return int(context.node_config["partition-id"])


def client_app(find_site: Callable[[Context], Site]) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, context: Context) -> Message:
        return Message(pack(find_site(context).handle(unpack(message))), reply_to=message)

    return app


def partition_reply(message: Message, context: Context) -> Message | None:
    """The answer, if the message only asks which node this is. That takes no worker."""
    if message.metadata.message_type != _WHICH_NODE:
        return None
    number = MetricRecord({_PARTITION: partition_of(context)})
    return Message(RecordDict({_PARTITION: number}), reply_to=message)


class GridLink:
    """Node ids are arbitrary, so each is asked which of `nodes` it stands for."""

    def __init__(self, grid: Grid, nodes: Sequence[Node], signals: Signals) -> None:
        self._grid, self._lock = grid, threading.Lock()
        self._stop, self._pushed = signals
        while len(node_ids := list(grid.get_node_ids())) < len(nodes):
            self._wait()
        questions = {each: self._push(RecordDict(), each, _WHICH_NODE) for each in node_ids}
        self._node_ids: dict[Node, int] = {}
        for node_id, question in questions.items():
            number = self._pull(f"node {node_id}", question).content[_PARTITION][_PARTITION]
            assert isinstance(number, int)
            self._node_ids[nodes[number]] = node_id

    def __call__(self, node: Node, content: bytes) -> bytes:
        sent = self._push(pack(content), self._node_ids[node], MessageType.QUERY)
        return unpack(self._pull(node.name, sent))

    def _push(self, content: RecordDict, node_id: int, kind: str) -> list[str]:
        if self._stop.is_set():
            raise StoppedError
        message = Message(content, node_id, kind, ttl=TIME_TO_LIVE)
        with self._lock:
            sent = list(self._grid.push_messages([message]))
        self._pushed.set()
        return sent

    def _pull(self, site: str, sent: list[str]) -> Message:
        if not sent:
            raise SiteFailedError(site, "Flower did not accept the message for it")
        replies: list[Message] = []
        pause = _POLL_SECONDS / 16
        while not replies:
            self._wait(pause := min(1.2 * pause, _POLL_SECONDS))
            with self._lock:
                replies = list(self._grid.pull_messages(sent))
        if replies[0].has_error():
            code = replies[0].error.code
            raise SiteFailedError(
                site, f"its process ended, perhaps for lack of memory [Flower error {code}]"
            )
        return replies[0]

    def _wait(self, seconds: float = _POLL_SECONDS) -> None:
        if self._stop.wait(seconds):
            raise StoppedError


def server_app(
    serve: Callable[[GridLink], None], nodes: Sequence[Node], signals: Signals
) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        try:
            serve(GridLink(grid, nodes, signals))
        finally:
            signals.stop.set()  # Or Flower would wait for the steps of other routes.

    return app
