"""Flower moves a message as a tree of hashed pieces, which an object store holds."""

from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStore


def store_message(store: ObjectStore, message: Message) -> Message:
    """Store its pieces, and return the message without them."""
    with no_object_id_recompute():
        message.metadata.__dict__["_message_id"] = message.object_id
        store.preregister(message.metadata.run_id, get_object_tree(message))
        for object_id, piece in get_all_nested_objects(message).items():
            store.put(object_id, piece.deflate())
    return remove_content_from_message(message)


def load_message(store: ObjectStore, message_id: str) -> Message | None:
    """None if some of its pieces never arrived."""
    trees = iterate_object_tree(store.get_object_tree(message_id))
    pieces = {tree.object_id: store.get(tree.object_id) or b"" for tree in trees}
    if not all(pieces.values()):
        return None
    message = inflate_object_from_contents(message_id, pieces)
    if not isinstance(message, Message):
        return None
    message.metadata.__dict__["_message_id"] = message_id
    return message
