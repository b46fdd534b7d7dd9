"""Flower only carries the bytes of parcels."""

from flwr.app import Array, ArrayRecord, Message, RecordDict

# Flower drops a reply after 12 hours by default, and a visit can take longer.
TIME_TO_LIVE = 365 * 24 * 3600.0
_RECORD = "parcel"


def pack(content: bytes) -> RecordDict:
    """One flat array: Flower moves it many times faster than an array for each tensor."""
    array = Array(dtype="uint8", shape=(len(content),), stype="fedcl.parcel", data=content)
    return RecordDict({_RECORD: ArrayRecord({_RECORD: array})})


def unpack(message: Message) -> bytes:
    return message.content.array_records[_RECORD][_RECORD].data
