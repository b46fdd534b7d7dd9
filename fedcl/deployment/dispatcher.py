"""Moves messages between the mailboxes and the SuperLink's state.

A SuperNode asks for work only when it holds none. So if it asks while a request of its own is
still unanswered, it has lost that request, and gets it again. No timeout is involved.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from flwr.app import Message, MessageType
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID, Status
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager

from fedcl.deployment.bundle import make_bundle
from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.keys import read_public_key
from fedcl.deployment.mailbox import Mailbox
from fedcl.deployment.objects import load_message, store_message
from fedcl.errors import FedclError
from fedcl.federation.flower import TIME_TO_LIVE, pack, unpack

MAX_DELIVERIES_A_DAY = 20
_DAY = 24 * 3600
_log = logging.getLogger(__name__)


@dataclass
class Node:
    name: str
    node_id: int
    key: bytes
    mailbox: Mailbox
    request: Path | None = None
    message_id: str | None = None
    """Of the message that carries `request`, while the SuperLink holds it."""
    deliveries: list[float] = field(default_factory=list)
    polls: int = 0

    @property
    def works_in_vain(self) -> bool:
        return bool(self.message_id and self.request and not self.request.exists())


class Dispatcher:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self.is_stopping: Callable[[], bool] = lambda: False
        self._lock = threading.RLock()
        self._nodes: dict[tuple[str, int], Node] = {}
        # In memory: the mailboxes and the run folder hold all that must last.
        database = ":flwr-in-memory:"
        self.factory = LinkStateFactory(
            database, NoOpFederationManager(), ObjectStoreFactory(database)
        )
        self.state = cast(InMemoryLinkState, self.factory.state())
        self._start_run()

    def _start_run(self) -> None:
        """One Flower run lasts as long as the server, and carries every study."""
        bundle = self.state.store_fab(Fab("", make_bundle(), {}))
        run_id = self.state.create_run(
            *("fedcl/fedcl-study", "1.0.0", bundle, {}, NOOP_FEDERATION_ID),
            *(None, NOOP_FLWR_AID, TaskType.SERVER_APP),
        )
        task_id = cast(int, self.state.get_run_info(run_ids=[run_id])[0].primary_task_id)
        self.state.task_store[task_id].status.status = Status.RUNNING
        TaskIdentity.task_id, TaskIdentity.run_id = task_id, run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    def follow_admissions(self) -> None:
        """Make the SuperLink know exactly the keys that are admitted now."""
        files = {}
        for name, path in self._coordinator.admitted().items():
            with suppress(FileNotFoundError):
                files[name, path.stat().st_mtime_ns] = path
        with self._lock:
            for admission in self._nodes.keys() - files.keys():
                node = self._nodes.pop(admission)
                self._forget_message(node)
                self.state.delete_node(NOOP_FLWR_AID, node.node_id)
                del self.state.node_public_key_to_node_id[node.key]  # It may be admitted again.
                _log.info("%s is no longer admitted", node.name)
            for admission in files.keys() - self._nodes.keys():
                name = admission[0]
                with suppress(OSError, FedclError, ValueError):  # One bad file bars only its site.
                    key = public_key_to_bytes(read_public_key(files[admission]))
                    node_id = self.state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
                    self._nodes[admission] = Node(
                        name, node_id, key, self._coordinator.mailbox(name)
                    )

    def node_with(self, key: bytes) -> Node | None:
        with self._lock:
            return next((node for node in self._nodes.values() if node.key == key), None)

    def collect(self, node: Node) -> bool:
        """Call when the node holds no work: its reply is then complete, or will never be.

        False if the reply has to wait here, as it cannot be written yet.
        """
        with self._lock:
            reply_id = self.state.message_ins_id_to_message_res_id.get(node.message_id or "")
            try:
                reply = load_message(self.state.object_store, reply_id) if reply_id else None
                if reply and node.request and node.request.exists():
                    node.mailbox.answer(node.request, unpack(reply))
            except OSError as error:
                _log.warning("The reply of %s waits until it can be written: %s", node.name, error)
                return False
            except Exception as error:  # Whatever a site sends, the server goes on.
                _log.warning("The reply of %s is lost: %r", node.name, error)
            self._forget_message(node)
            return True

    def deliver(self, node: Node, request: Path) -> None:
        with self._lock, suppress(FileNotFoundError):  # The study may just have withdrawn it.
            self._forget_message(node)
            now, earlier = time.monotonic(), node.deliveries if request == node.request else []
            node.deliveries = [*(then for then in earlier if now - then < _DAY), now]
            node.request = request
            if len(node.deliveries) > MAX_DELIVERIES_A_DAY:
                node.mailbox.answer(request, b"")
                return
            content = pack(request.read_bytes())
            message = Message(content, node.node_id, MessageType.QUERY, ttl=TIME_TO_LIVE)
            envelope = store_message(self.state.object_store, message)
            node.message_id = self.state.store_message_ins(envelope)
            if earlier:
                _log.info("%s gets its request again", node.name)

    def _forget_message(self, node: Node) -> None:
        if node.message_id:
            reply_id = self.state.message_ins_id_to_message_res_id.get(node.message_id)
            self.state.delete_messages({node.message_id})
            for message_id in filter(None, [node.message_id, reply_id]):
                self.state.object_store.delete(message_id)
            node.message_id = None
