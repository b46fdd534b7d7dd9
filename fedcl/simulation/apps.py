"""The sites and the visit loop as the apps of Flower's simulation."""

import threading
from collections.abc import Callable

from flwr.app import Context, Message, MessageType
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedcl.federation.flower import TIME_TO_LIVE, pack, unpack
from fedcl.federation.loop import identify
from fedcl.federation.protocol import Link, SiteFailedError
from fedcl.federation.site import Site

_POLL_SECONDS = 0.02


class StoppedError(Exception):
    """The federation was shut down while the server waited."""


def client_app(find_site: Callable[[Context], Site]) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, context: Context) -> Message:
        return Message(pack(find_site(context).handle(unpack(message))), reply_to=message)

    return app


def server_app(conduct: Callable[[Link], None], nodes: int, stop: threading.Event) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        conduct(GridLink(grid, nodes, stop))

    return app


class GridLink:
    """Reaches sites by name. Node ids are arbitrary, so each node is asked who it is."""

    def __init__(self, grid: Grid, nodes: int, stop: threading.Event) -> None:
        self._grid, self._stop = grid, stop
        while len(node_ids := list(grid.get_node_ids())) < nodes:
            self._wait()
        self._node_ids = {f"node {node_id}": node_id for node_id in node_ids}
        self._node_ids = {
            identify(self, node).name: node_id for node, node_id in self._node_ids.items()
        }

    def __call__(self, site: str, content: bytes) -> bytes:
        message = Message(pack(content), self._node_ids[site], MessageType.QUERY, ttl=TIME_TO_LIVE)
        sent = list(self._grid.push_messages([message]))
        if not sent:
            raise SiteFailedError(site, "Flower did not accept the message for it")
        while not (replies := list(self._grid.pull_messages(sent))):
            self._wait()
        if replies[0].has_error():
            code = replies[0].error.code
            raise SiteFailedError(
                site, f"its process ended, perhaps for lack of memory [Flower error {code}]"
            )
        return unpack(replies[0])

    def _wait(self) -> None:
        if self._stop.wait(_POLL_SECONDS):
            raise StoppedError
