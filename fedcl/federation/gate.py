"""The one way out of a site. Arrays, metrics and errors all pass here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from pydantic import ValidationError

from fedcl.config.policy import Policy
from fedcl.errors import (
    ConfigError,
    DataError,
    DivergedError,
    FedclError,
    OverBudgetError,
    TooFewPatientsError,
)
from fedcl.federation.protocol import KINDS_BY_REPLY, REPLY, Failure, FailureCode, Reply
from fedcl.parcel import Arrays, Parcel, ParcelError

_CODES: list[tuple[type[Exception] | tuple[type[Exception], ...], FailureCode]] = [
    (DataError, "bad-data"),
    (ConfigError, "bad-request"),
    (DivergedError, "diverged"),
    (OverBudgetError, "over-budget"),
    (TooFewPatientsError, "too-few-patients"),
    ((MemoryError, torch.OutOfMemoryError), "out-of-memory"),
    ((OSError, ParcelError), "storage"),
]


class RefusedError(FedclError):
    def __init__(self, code: FailureCode, detail: str) -> None:
        super().__init__(detail)
        self.code = code


@dataclass(frozen=True)
class Outgoing:
    reply: Reply
    arrays: Mapping[str, Arrays] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Of the model's own tensors. No array of another name or shape can leave."""


def through_gate(
    work: Callable[[], Outgoing], keep: Callable[[Exception], None], policy: Policy | None = None
) -> bytes:
    """The result of `work` if it may leave, or else a fixed code while `keep` gets the error."""
    try:
        return _release(work(), policy)
    except Exception as error:
        try:
            keep(error)
        except OSError:
            return _release(Outgoing(Failure(code="storage")))
        return _release(Outgoing(Failure(code=_code(error))))


def check_size(content: bytes, policy: Policy | None) -> bytes:
    if policy and len(content) > policy.max_megabytes * 1e6:
        raise RefusedError("too-large", f"{len(content):,} bytes exceed [policy] max_megabytes")
    return content


def _release(outgoing: Outgoing, policy: Policy | None = None) -> bytes:
    meta = outgoing.reply.model_dump(mode="json")
    try:
        REPLY.validate_python(meta)
    except ValidationError as error:
        raise RefusedError("refused-at-gate", f"not a known reply: {error}") from error
    for kind, arrays in outgoing.arrays.items():
        if kind not in KINDS_BY_REPLY.get(outgoing.reply.reply, ()):
            raise RefusedError("refused-at-gate", f"arrays of kind {kind!r} may not leave")
        # Trained weights may be a posterior, and were checked as what they are before training.
        if policy and kind != "weights" and kind not in policy.kinds:
            raise RefusedError("not-allowed", f"[policy] kinds does not allow {kind!r}")
        for name, array in arrays.items():
            if array.shape != outgoing.shapes.get(name):
                raise RefusedError("refused-at-gate", f"{kind} {name!r} is not part of the model")
            if not np.isfinite(array).all():
                raise DivergedError(f"{kind} {name!r} is not finite")
    return check_size(Parcel(outgoing.arrays, meta).to_bytes(), policy)


def _code(error: Exception) -> FailureCode:
    if isinstance(error, RefusedError):
        return error.code
    return next((code for kinds, code in _CODES if isinstance(error, kinds)), "internal")
