"""The server: Flower's SuperLink with its Fleet API alone, served over TLS by uvicorn.

The Control and Runtime APIs, which have no authentication, are not part of this application.
"""

import asyncio
import base64
import ipaddress
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE as PIECE_BYTES
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.supercore.error import ApiErrorCode, FlowerError, http_error_translator
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router as fleet_router
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from fedcl.config.policy import MAX_MEGABYTES
from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.dispatcher import Dispatcher, Node
from fedcl.errors import FedclError
from fedcl.storage import alone

_MAX_BODY_BYTES = PIECE_BYTES + (1 << 20)
_MAX_PIECES = MAX_MEGABYTES * 10**6 // PIECE_BYTES + 8
# An idle SuperNode sleeps 3 s between polls. Holding each poll open lets work reach it at once.
_HOLD_SECONDS = 20
_GLANCE_SECONDS = 0.05
_log = logging.getLogger(__name__)


def serve(coordinator: Coordinator, listen: str | None = None) -> None:
    with alone(coordinator.server_lock, "its server runs already"):
        server = make_server(coordinator)
        with listening(coordinator, listen) as listener:
            _log.info("Listening on %s port %d", *listener.getsockname()[:2])
            server.run([listener])


def listening(coordinator: Coordinator, host: str | None = None) -> socket.socket:
    """By default on every interface, unless hospitals are told to connect to loopback."""
    public, port = coordinator.settings.host, coordinator.settings.port
    if host is None:
        host = "::" if ":" in public else "0.0.0.0"
        with suppress(ValueError):
            loopback = "127.0.0.1" if public == "localhost" else public
            host = loopback if ipaddress.ip_address(loopback).is_loopback else host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FedclError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(coordinator: Coordinator) -> uvicorn.Server:
    dispatcher = Dispatcher(coordinator)
    config = uvicorn.Config(
        _fleet_api(dispatcher),
        ssl_certfile=coordinator.certificate,
        ssl_keyfile=coordinator.private_key,
        log_level="critical",
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=60,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    dispatcher.is_stopping = lambda: server.should_exit
    return server


def _fleet_api(dispatcher: Dispatcher) -> FastAPI:
    routes = {route.path for route in fleet_router.routes}  # type: ignore[attr-defined]

    async def guard(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """Runs before Flower reads the body and checks the signature."""
        if request.scope["path"] not in routes or request.method != "POST":
            return Response(status_code=404)
        length = request.headers.get("content-length", "")
        if "transfer-encoding" in request.headers or not length.isdigit():
            return Response(status_code=411)
        if int(length) > _MAX_BODY_BYTES:
            return Response(status_code=413)
        await run_in_threadpool(dispatcher.follow_admissions)
        return await call_next(request)

    async def attend(request: Request) -> None:
        """Runs once Flower has checked the signature, and before its handler."""
        node = dispatcher.node_with(base64.b64decode(request.headers[FLEET_HTTP_PUBLIC_KEY_HEADER]))
        if node is None:
            raise FlowerError(
                ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED,
                "A key that is not admitted tried to connect.",
                public_details="The coordinator has not admitted this key, or has revoked it.",
            )
        node.mailbox.note_contact()
        await _attend(dispatcher, node, request.state.protobuf_request)

    app = FastAPI(
        openapi_url=None,
        middleware=[
            Middleware(BaseHTTPMiddleware, dispatch=guard),
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(ProtobufTranslationMiddleware),
            Middleware(NodeAuthMiddleware),
        ],
    )
    app.state.linkstate_factory = dispatcher.factory
    app.state.enable_supernode_auth = True
    app.include_router(fleet_router, dependencies=[Depends(attend)])
    return app


async def _attend(dispatcher: Dispatcher, node: Node, call: object) -> None:
    match call:
        case fleet_pb2.ActivateNodeRequest():
            # Flower would bar a restarted node for a minute, taking it to be online still.
            dispatcher.state.deactivate_node(node.node_id)
            node.polls += 1
            await run_in_threadpool(dispatcher.collect, node)
            _log.info("%s connected", node.name)
        case fleet_pb2.PullMessagesRequest():
            await _hold_until_there_is_work(dispatcher, node)
        case fleet_pb2.PushMessagesRequest() if not _is_own_reply(node, call):
            raise HTTPException(400, "A site may only answer its own request.")
        case message_pb2.ConfirmMessageReceivedRequest() if (
            call.message_object_id != node.message_id
        ):
            raise HTTPException(400, "A site may only confirm its own request.")
        case heartbeat_pb2.SendNodeHeartbeatRequest() if node.works_in_vain:
            raise HTTPException(401, "The request was withdrawn.")  # The SuperNode restarts.


async def _hold_until_there_is_work(dispatcher: Dispatcher, node: Node) -> None:
    node.polls += 1
    poll, deadline = node.polls, time.monotonic() + _HOLD_SECONDS
    if not await run_in_threadpool(dispatcher.collect, node):
        return
    # A later poll shows that this one's connection is dead.
    while poll == node.polls and time.monotonic() < deadline and not dispatcher.is_stopping():
        if request := node.mailbox.waiting():
            await run_in_threadpool(dispatcher.follow_admissions)
            if dispatcher.node_with(node.key) is node:
                await run_in_threadpool(dispatcher.deliver, node, request)
            return
        await asyncio.sleep(_GLANCE_SECONDS)


def _is_own_reply(node: Node, push: fleet_pb2.PushMessagesRequest) -> bool:
    """Flower alone would let a site send requests to another site, or answer in its name."""
    if len(push.messages_list) != 1 or len(push.message_object_trees) != 1:
        return False
    metadata, tree = push.messages_list[0].metadata, push.message_object_trees[0]
    return (
        metadata.src_node_id == node.node_id
        and metadata.reply_to_message_id == node.message_id
        and metadata.message_id == tree.object_id
        and len(list(iterate_object_tree(tree))) <= _MAX_PIECES
    )
