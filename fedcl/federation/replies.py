"""The server believes no reply before it has checked it against the request."""

import math
from collections.abc import Iterator

import numpy as np
from pydantic import ValidationError

from fedcl.data.demographics import GROUPS
from fedcl.data.labels import MACRO, MAX_LABELS
from fedcl.data.splits import SPLITS
from fedcl.federation import protocol
from fedcl.federation.protocol import SiteFailedError
from fedcl.parcel import Parcel, ParcelError

_EXPECTED = {
    "identify": "identity",
    "describe": "description",
    "train": "trained",
    "pass-on": "passed-on",
    "evaluate": "evaluated",
}


def checked_reply(site: str, request: Parcel, content: bytes) -> Parcel:
    try:
        answer = Parcel.from_bytes(content)
        reply = protocol.REPLY.validate_python(answer.meta)
    except (ParcelError, ValidationError):
        raise SiteFailedError(site, "its reply is unreadable; has it another fedcl?") from None
    if isinstance(reply, protocol.Failure):
        raise SiteFailedError(site, f"{protocol.HINTS[reply.code]} [{reply.code}]")
    if fault := next(_faults(request, reply, answer), None):
        raise SiteFailedError(site, f"its reply was refused: {fault}")
    return answer


def _faults(request: Parcel, reply: protocol.Reply, answer: Parcel) -> Iterator[str]:
    if reply.reply != _EXPECTED[request.meta["action"]]:
        yield "it answers another question"
    if not answer.arrays.keys() <= protocol.KINDS_BY_REPLY.get(reply.reply, set()):
        yield "it has arrays of a kind that was not asked for"
    model, labels = request.arrays.get("weights", {}), set(request.meta.get("labels", ()))
    for kind, arrays in answer.arrays.items():
        for name, array in arrays.items():
            if name not in model or array.shape != model[name].shape:
                yield f"its {kind} do not fit the model"
            if kind == "weights" and array.dtype != model[name].dtype:
                yield "its weights have another number type"
            if not np.isfinite(array).all() or (kind == "fisher" and (array < 0).any()):
                yield f"its {kind} hold impossible values"
    match reply:
        case protocol.Trained():
            if answer.arrays.get("weights", {}).keys() != model.keys():
                yield "its weights do not fit the model"
            if not set(reply.labels) <= labels or not reply.history:
                yield "its labels or its history are not of this visit"
        case protocol.Evaluated():
            names = {score.label for score in reply.scores}
            values = [v for s in reply.scores for v in (s.value, s.ci_low, s.ci_high) if v]
            if MACRO not in names or not names <= labels | {MACRO}:
                yield "it scores other labels"
            if not all(
                0 < value < 1 or math.isclose(value, 1) or abs(value) < 1e-9 for value in values
            ):
                yield "it has a score outside 0 to 1"
            if details := reply.details:
                named = {*details.thresholds, *(each.label for each in details.bins)}
                if not named <= labels or any(each.group not in GROUPS for each in details.groups):
                    yield "its details name other labels or groups"
                wanted = min(request.meta["settings"]["resamples"], protocol.MAX_DRAWS)
                is_scored = any(s.label == MACRO and s.value is not None for s in reply.scores)
                if len(details.draws) != wanted * is_scored:
                    yield "it has another number of resamples"
            elif "details" in request.meta:
                yield "it lacks the details"
        case protocol.Description():
            texts = [*reply.labels, *reply.dropped, *reply.variables, reply.device]
            if not all(text[:1].isalnum() and text.isprintable() for text in texts):
                yield "it has a name that cannot be shown"
            if not 0 < len(reply.labels) <= MAX_LABELS or reply.split_samples.keys() != set(SPLITS):
                yield "its labels or splits are incomplete"
