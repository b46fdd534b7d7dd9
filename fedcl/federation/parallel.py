"""Waiting for several sites at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], at_once: int
) -> list[Result]:
    """In the order of `items`. The first error is raised without waiting for the others' steps."""
    if at_once == 1:
        return [work(item) for item in items]
    threads = ThreadPoolExecutor(at_once)
    try:
        futures = [threads.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
