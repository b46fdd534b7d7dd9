"""The `[policy]` section of a site file: what this hospital lets out. No study can change it."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveInt

from fedcl.config.base import AnchoredPath, Caseless, Settings
from fedcl.config.privacy import DEFAULT_DELTA, Delta, Epsilon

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
    epsilon: Epsilon | None = None
    """Demands differential privacy, and is the budget of all studies together."""
    delta: Delta = DEFAULT_DELTA
    own_variables: bool = False
    """Whether a study may define ICU variables although privacy is demanded."""
    ledger: AnchoredPath | None = None
