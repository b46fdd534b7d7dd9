"""How long jobs say how far they are."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

Report = Callable[[float], None]
"""Receives the finished share of a job, from 0 to 1."""


def unreported(share: float) -> None:
    """The `Report` for a job that nobody watches."""


def reporting(items: Sequence[Item], report: Report) -> Iterator[Item]:
    for done, item in enumerate(items, start=1):
        yield item
        report(done / len(items))
