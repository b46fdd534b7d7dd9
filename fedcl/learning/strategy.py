"""The contract for a strategy. Every hook is optional: fine-tuning overrides none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from fedcl.config.base import Settings
from fedcl.learning.coreset import Coreset
from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit
from fedcl.parcel import Arrays
from fedcl.plugins import load_plugin


@dataclass(frozen=True)
class Stop:
    """One visit on a strategy's route."""

    site: str | None
    """Where the model trains; None for a pool that is no site's own visit."""
    pooled: Mapping[str, float] = field(default_factory=dict)
    """Other sites' data to train on too, as a share of their patients. This is privileged."""
    restart: bool = False
    """Begin from the initial weights, as a model for this site alone."""
    round: int = 0
    """A later round at the same site draws other batches."""
    beside: tuple[str, ...] = ()
    """The visit is told how many training samples these other sites have."""
    scored: bool = True

    @property
    def sources(self) -> dict[str, float]:
        return {**self.pooled, **({self.site: 1.0} if self.site else {})}


class Recipe(Settings):
    """A strategy as it travels: the name of an installed one, and its settings."""

    method: str
    settings: dict[str, Any]
    source: str | None = None
    """A digest of a plug-in's code, so that editing it makes its stored steps stale."""

    def build(self) -> "Strategy":
        kind: type[Strategy] = load_plugin("strategy", self.method)
        return kind(kind.Options.parse(self.settings, origin=f"[strategy.{self.method}]"))


@dataclass(frozen=True)
class Replay:
    """A few epochs on these sites' coresets alone."""

    sites: tuple[str, ...]
    coreset: Coreset
    epochs: int
    learning_rate: float
    recipes: tuple[Recipe, ...] = ()


@dataclass(frozen=True)
class Mixing:
    """The visit once more from its start, with some of these sites' coresets in each batch."""

    sites: tuple[str, ...]
    coreset: Coreset
    per_batch: int


Rehearsal = Replay | Mixing
_PROMISES = {
    "replayable": {"penalty"},
    "penalises_weights": {"penalty"},
    "keeps_privacy": {"prepare", "penalty", "conclude", "pass_on"},
}


class Strategy:
    class Options(Settings):
        """What `[strategy.NAME]` can set."""

    number_sets: ClassVar[str | None] = None
    """The option that a number at the end of the name sets, as in `jt-20`."""
    tasks: ClassVar[tuple[str, ...]] = ("cxr", "icu")
    passes_on: ClassVar[tuple[str, ...]] = ()
    """The kinds that `pass_on` returns, so that a policy against one shows before training."""
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The options whose defaults differ for a task, or under "private" in a private study."""
    replayable: ClassVar[bool] = True
    """`penalty` runs the same tensor operations at every step, so a CUDA graph may replay it."""
    needs_posterior: ClassVar[bool] = False
    """It builds on a Bayesian model's posterior, where a second visit would count a site twice."""
    keeps_privacy: ClassVar[bool] = True
    """It learns of patients only through `visit.mechanism` and the batch at hand in `penalty`."""
    penalises_weights: ClassVar[bool] = False
    """`penalty` ignores its batch, so private training need not clip it."""

    def __init_subclass__(cls) -> None:
        """A promise covers only the hooks of the class that makes it."""
        for promise, hooks in _PROMISES.items():
            if promise not in vars(cls):
                owners = {next(c for c in cls.__mro__ if hook in vars(c)) for hook in hooks}
                setattr(cls, promise, all(vars(owner).get(promise, False) for owner in owners))

    def __init__(self, options: Any = None) -> None:
        self.options = options or self.Options()

    # At the server.

    def route(self, sites: Sequence[str]) -> list[Stop]:
        return [Stop(site) for site in sites]

    def shapes_training(self, *, adapting: bool) -> bool:
        """False where training equals fine-tuning, so that strategies can share the visit."""
        return any(map(self.overrides, ("prepare", "penalty", "conclude")))

    def training_recipe(self, own: Recipe) -> Recipe:
        """The recipe to train with. Strategies that name the same one share the visit."""
        return own

    def rehearsals(
        self, site: str, earlier: Sequence[str], homes: Mapping[str, str]
    ) -> Sequence[Rehearsal]:
        """Steps after the visit to `site`. Their result is scored and saved but never travels.

        `homes` gives each site's hospital. A step with data of two hospitals is privileged.
        """
        return ()

    def handover(self, own: Recipe) -> Recipe | None:
        """The recipe whose `pass_on` to run. Strategies that name the same one share the result."""
        return own if self.overrides("pass_on") else None

    # At a site. Each visit makes a new instance.

    def prepare(self, visit: Visit) -> None:
        """Runs before training, and again on a resume, with the incoming weights in the model."""

    def penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        """Added to the loss of each training batch."""
        return 0.0

    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        """From the weights that training chose to those that leave."""
        return weights

    def pass_on(self, visit: Visit) -> Mapping[str, Arrays]:
        """Arrays by kind for the next site. Runs with the trained weights in the model."""
        return {}

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Strategy, hook)
