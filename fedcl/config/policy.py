"""The `[policy]` section of a site file: what this hospital lets out. No study can change it."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveInt

from fedcl.config.base import Caseless, Settings

Kind = Literal["weights", "fisher", "teacher", "posterior"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_MEGABYTES = 2000


class Policy(Settings):
    kinds: tuple[Annotated[Kind, Caseless], ...] = KINDS
    strategies: tuple[Annotated[str, Caseless], ...] | None = None
    """None allows fedcl's own, and no plug-in."""
    max_megabytes: Annotated[float, Field(gt=0, le=MAX_MEGABYTES)] = 500
    min_patients: PositiveInt = 20
    """Behind any array that leaves."""
    min_scored: PositiveInt = 5
    """Behind any metric that leaves; for a label's scores, with it and without it."""
