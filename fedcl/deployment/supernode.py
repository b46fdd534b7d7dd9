"""Flower's SuperNode, answering with the installed fedcl and never with what the server sends.

Flower would start an executor that installs the run's bundle. Here there is none: no port is
opened for one, and the SuperNode's own state answers each message in this process.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from flwr.app import Message
from flwr.common.constant import ISOLATION_MODE_PROCESS
from flwr.supercore.object_store import ObjectStore, ObjectStoreFactory
from flwr.supernode import fleet_http_connection
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState
from flwr.supernode.start_client_internal import start_client_internal

from fedcl.deployment.bundle import BUNDLE_DIGEST
from fedcl.deployment.keys import read_private_key
from fedcl.deployment.kit import Kit
from fedcl.deployment.objects import load_message, store_message
from fedcl.federation.flower import pack, unpack

Answer = Callable[[bytes, bool], bytes]
"""From a request, and whether its run has fedcl's own bundle, to the reply."""


def run_supernode(kit: Kit, answer: Answer) -> None:
    """Returns or exits when the server no longer knows the node, as after its own restart."""
    key, stores = read_private_key(kit.private_key), ObjectStoreFactory()
    states = NodeStateFactory(stores)
    states.state_instance = _AnsweringState(stores.store(), answer)
    vars(fleet_http_connection)["FleetHttpClient"] = _StayingClient
    start_client_internal(
        state_factory=states,
        server_address=kit.settings.address,
        node_config={},
        root_certificates=kit.authority.read_bytes(),
        insecure=False,
        authentication_keys=(key, key.public_key()),
        isolation=ISOLATION_MODE_PROCESS,
        runtime_dependency_install=False,
    )


class _StayingClient(FleetHttpClient):
    """A redirect would let the server aim the site at a host inside the hospital."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._client.follow_redirects = False


class _AnsweringState(InMemoryNodeState):
    def __init__(self, store: ObjectStore, answer: Answer) -> None:
        super().__init__(store)
        self._answer = answer

    def set_node_id(self, node_id: int | None) -> None:
        super().set_node_id(node_id)
        logging.getLogger(__name__).info("Connected")

    def get_messages_legacy(
        self, *, is_reply: bool | None = None, **options: Any
    ) -> Sequence[Message]:
        """The SuperNode asks for replies once it has stored a whole request."""
        for request in super().get_messages_legacy() if is_reply else ():
            self._reply_to(request)
        return super().get_messages_legacy(is_reply=is_reply, **options)

    def _reply_to(self, envelope: Message) -> None:
        message_id, run = envelope.metadata.message_id, self.get_run(envelope.metadata.run_id)
        bundle = self.get_fab(run.fab_hash) if run else None
        self.record_message_processing_start(message_id)
        try:
            request = load_message(self.object_store, message_id)
            content = unpack(request) if request else b""
        except (KeyError, ValueError):  # No parcel: the site refuses that, and logs it.
            content = b""
        request = None
        self.object_store.delete(message_id)
        reply = self._answer(content, bundle is not None and bundle.hash_str == BUNDLE_DIGEST)
        self.record_message_processing_end(message_id)
        self.store_message(
            store_message(self.object_store, Message(pack(reply), reply_to=envelope))
        )
        self.task_store.clear()  # Each message leaves a task for the executor that never comes.
