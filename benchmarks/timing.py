"""Taking times."""

import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import pandas as pd
import torch

from fedcl.data.cache import CACHE_VARIABLE
from fedcl.errors import suggestion
from fedcl.storage import write_atomically

Work = Callable[[], object]
Result = TypeVar("Result")
CORES = min(torch.get_num_threads(), 16)
SETUPS = {"default": False, "tuned": True}


class Row(NamedTuple):
    benchmark: str
    device: str
    peer: str
    peer_setup: str
    fedcl_seconds: float
    peer_seconds: float


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def seconds(work: Work) -> float:
    return timed(work)[0]


def race(*works: Work, rounds: int) -> list[float]:
    """Median seconds of each. They take turns, so that a busy machine slows all."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def chosen(names: Sequence[str], known: Collection[str]) -> Iterator[tuple[str, Path]]:
    """Those named, or all, each with a scratch folder and an empty cache."""
    for name in set(names) - set(known):
        raise SystemExit(f"unknown benchmark {name!r}; {suggestion(name, known)}")
    for name in names or known:
        print(f"Timing {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            forget_cache(Path(scratch))
            yield name, Path(scratch)


def save(table: pd.DataFrame, name: str) -> str:
    """Writes it into build/, and gives it as text."""
    write_atomically(Path("build", name), table.to_csv(index=False, float_format="%.4g"))
    return table.to_string(index=False, float_format="{:.4g}".format)


def forget_cache(scratch: Path) -> None:
    os.environ[CACHE_VARIABLE] = tempfile.mkdtemp(prefix="cache-", dir=scratch)


def agree(what: str, difference: float, tolerance: float) -> None:
    """A time counts only if both did the same work."""
    print(f"  {what}: {difference:.2g}", flush=True)
    if not difference <= tolerance:
        raise SystemExit(f"{what} is {difference:.2g}, over the tolerance of {tolerance:g}")
