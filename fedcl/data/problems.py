"""Training stops at the first problem in the data. A check reads on, to list them all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from fedcl.errors import MAX_LISTED, DataError, listing

MAX_CHECKED = 1000
_found: ContextVar[list[str] | None] = ContextVar("problems", default=None)
_asides: ContextVar[list[str]] = ContextVar("asides")


def complain(subject: str, places: Sequence[object] = (), separator: str = ", ") -> None:
    """Raises a `DataError`, or during a check notes it and returns."""
    found = _found.get()
    message = subject + listing(places, separator, MAX_LISTED if found is None else MAX_CHECKED)
    if found is None:
        raise DataError(message)
    found.append(message)


def mention(subject: str, places: Sequence[object]) -> None:
    """No problem by itself, but listed with those that a check finds."""
    if places and _found.get() is not None:
        _asides.get().append(subject + listing(places, ", ", MAX_CHECKED))


def raise_noted() -> None:
    """Before anything that was read is stored or shown."""
    if found := _found.get():
        raise DataError(listing(list(dict.fromkeys([*found, *_asides.get()])), "\n", MAX_CHECKED))


@contextmanager
def every_problem() -> Iterator[None]:
    token = _found.set([])
    _asides.set([])
    try:
        yield
    except Exception:  # After a bad row, another failure may be only its consequence.
        raise_noted()
        raise
    else:
        raise_noted()
    finally:
        _found.reset(token)
