"""Every message is a parcel whose metadata is one of these requests or replies."""

import operator
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, field_validator

from fedcl.config.models import Architecture
from fedcl.config.policy import KINDS, Kind
from fedcl.config.privacy import Delta, Epsilon
from fedcl.config.site import Name
from fedcl.config.study import EvaluationSettings, VisitSettings
from fedcl.errors import FedclError
from fedcl.learning.coreset import Coreset
from fedcl.learning.details import Details
from fedcl.learning.metrics import Score
from fedcl.learning.strategy import Recipe
from fedcl.learning.trainer import Epoch
from fedcl.privacy.accounting import Protection

POOL = "+pool"
"""The node that holds every site's data. Only a simulation has it; no site can take the name."""

MAX_DRAWS = 1000

FailureCode = Literal[
    "bad-data",
    "bad-request",
    "data-changed",
    "diverged",
    "foreign-bundle",
    "internal",
    "not-allowed",
    "not-private",
    "out-of-memory",
    "over-budget",
    "privileged",
    "refused-at-gate",
    "storage",
    "too-few-patients",
    "too-large",
]
HINTS: dict[FailureCode, str] = {
    "bad-data": "its data could not be read; `fedcl check` at the site shows why",
    "bad-request": "it does not understand the request or lacks the model or strategy",
    "data-changed": "its data changed during the study; run the same command again",
    "diverged": "training diverged; lower the learning rate or the strategy's weight",
    "foreign-bundle": "it runs only the fedcl that it installed, and was sent another app",
    "not-allowed": "its policy does not allow this strategy or what it would send",
    "not-private": "the request lacks the differential privacy that it demands, or would break it",
    "over-budget": "it has too little of its privacy budget left",
    "too-few-patients": "its policy asks for more patients behind anything that leaves",
    "too-large": "the message is larger than its policy allows; choose a smaller model",
    "internal": "an unexpected error occurred; the site's log has the detail",
    "out-of-memory": "it ran out of memory; lower the batch size or the image size",
    "privileged": "it was asked to train on other sites' data, which only a simulation can pool",
    "refused-at-gate": "its gate refused to let the result leave; the site's log says why",
    "storage": "it could not read or write a file; check its disk space and permissions",
}
KINDS_BY_REPLY: dict[str, set[str]] = {
    "trained": {"weights"},
    "passed-on": set[str](KINDS) - {"weights"},
}


class Header(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Identify(Header):
    action: Literal["identify"] = "identify"


class TaskRequest(Header):
    version: Literal[1] = 1
    """Raise it when the same request would get another reply, so that no stale step is reused."""
    task: str
    architecture: Architecture


class Describe(TaskRequest):
    action: Literal["describe"] = "describe"
    is_private: bool = Field(default=False, exclude_if=operator.not_)


class Source(Header):
    site: str
    fingerprint: str
    share: float = 1.0
    coreset: Coreset | None = Field(default=None, exclude_if=operator.not_)
    """Instead of the whole training split."""


class ModelRequest(TaskRequest):
    """Comes with weights. With them it determines the reply, so its digest identifies the step."""

    sources: tuple[Source, ...]
    seed: int
    labels: tuple[str, ...]
    learned: tuple[str, ...]

    @field_validator("sources")
    @classmethod
    def _each_once(cls, sources: tuple[Source, ...]) -> tuple[Source, ...]:
        """A site that was named twice would count its patients twice."""
        if not 0 < len(sources) == len({source.site for source in sources}):
            raise ValueError("expected each site once")
        return sources


class VisitRequest(ModelRequest):
    settings: VisitSettings
    recipes: tuple[Recipe, ...]
    round: NonNegativeInt = Field(default=0, exclude_if=operator.not_)
    others: NonNegativeInt = Field(default=0, exclude_if=operator.not_)
    protection: Protection | None = Field(default=None, exclude_if=operator.not_)


class Train(VisitRequest):
    action: Literal["train"] = "train"
    mixed_in: int = Field(default=0, exclude_if=operator.not_)
    """If not 0, this many samples of the coresets join each batch of the other sources."""


class PassOn(VisitRequest):
    action: Literal["pass-on"] = "pass-on"


class WantedDetails(Header):
    groups: str
    """The site's own digest, sent back so that the step's key changes when its groups do."""
    thresholds: bool
    descends_from: str
    """The digest of the weights that last left this site on the model's route, if any did."""


class Evaluate(ModelRequest):
    action: Literal["evaluate"] = "evaluate"
    settings: EvaluationSettings
    batch_size: int
    min_scored: int = Field(default=0, exclude_if=operator.not_)
    """The site's own figure, sent back so that the step's key changes when its policy does."""
    details: WantedDetails | None = Field(default=None, exclude_if=operator.not_)


Request = Identify | Describe | Train | PassOn | Evaluate
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="action")])


class Identity(Header):
    reply: Literal["identity"] = "identity"
    name: str
    hospital: Name | None
    version: str
    kinds: tuple[Kind, ...]
    methods: dict[str, str | None]
    """The strategies that its policy allows, each with a digest of its code if it is a plug-in."""


class Description(Header):
    reply: Literal["description"] = "description"
    fingerprint: str
    labels: tuple[str, ...]
    samples: int
    patients: int
    split_samples: dict[str, int]
    dropped: dict[str, int]
    device: str
    contract: dict[str, str]
    variables: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    masked_values: int = Field(default=0, exclude_if=operator.not_)
    min_scored: int = Field(default=0, exclude_if=operator.not_)
    groups: str = Field(default="", exclude_if=operator.not_)
    budget: tuple[Epsilon, Delta] | None = Field(default=None, exclude_if=operator.not_)
    """Of a site that demands differential privacy."""


class Trained(Header):
    reply: Literal["trained"] = "trained"
    history: tuple[Epoch, ...]
    labels: tuple[str, ...]
    """Those that the training split had values for."""


class PassedOn(Header):
    reply: Literal["passed-on"] = "passed-on"


class Evaluated(Header):
    reply: Literal["evaluated"] = "evaluated"
    scores: tuple[Score, ...]
    details: Details | None = Field(default=None, exclude_if=operator.not_)


class Failure(Header):
    reply: Literal["failure"] = "failure"
    code: FailureCode


Reply = Identity | Description | Trained | PassedOn | Evaluated | Failure
REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="reply")])


class Link(Protocol):
    """How the server reaches a site, in this process or through Flower."""

    def __call__(self, site: str, message: bytes, /) -> bytes: ...


class SiteFailedError(FedclError):
    def __init__(self, site: str, cause: str) -> None:
        name = "the pooled site" if site == POOL else f"site {site!r}"
        super().__init__(f"{name} failed: {cause}")
        self.site = site
