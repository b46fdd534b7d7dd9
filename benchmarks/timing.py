"""Taking times."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import torch

Work = Callable[[], object]


class Row(NamedTuple):
    benchmark: str
    device: str
    peer: str
    peer_setup: str
    fedcl_seconds: float
    peer_seconds: float


def seconds(work: Work) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def race(ours: Work, theirs: Work, rounds: int) -> tuple[float, float]:
    """Median seconds of each. They take turns, so that a busy machine slows both."""
    first, second = zip(*((seconds(ours), seconds(theirs)) for _ in range(rounds)), strict=True)
    return median(first), median(second)
