"""Failures that are reported as a message rather than a traceback."""

import difflib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_LISTED = 10


class FedclError(Exception):
    """Something that the user can act on."""


class ConfigError(FedclError):
    """A study file, site file or option is wrong."""


class DataError(FedclError):
    """A site's data is wrong. The text may name patients, so it stays at the site."""


class TooFewPatientsError(FedclError):
    """A result would rest on fewer patients than the site's policy asks for."""


class OverBudgetError(FedclError):
    """A result would spend more privacy than the site has left."""


class DivergedError(FedclError):
    """Training produced no finite model."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    choices = sorted(known)
    spellings = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), spellings, n=1)
    if nearest:
        return f"did you mean {spellings[nearest[0]]!r}?"
    return f"known: {', '.join(choices) or 'none'}"


def listing(items: Sequence[object], separator: str = ", ", at_most: int = MAX_LISTED) -> str:
    shown = separator.join(str(item) for item in items[:at_most])
    hidden = len(items) - at_most
    return f"{shown}{separator}and {hidden} more" if hidden > 0 else shown


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (FedclError, OSError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept; the same command resumes.", file=sys.stderr)
        sys.exit(130)
