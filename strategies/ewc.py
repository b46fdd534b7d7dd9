"""Elastic Weight Consolidation (Lenga et al., equations 4 and 5), plain and binarised."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from fedcl.config.base import Settings
from fedcl.learning.fisher import visit_fisher
from fedcl.learning.strategy import Recipe, Strategy
from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit
from fedcl.parcel import Arrays


class Ewc(Strategy):
    """Adds `weight * sum(importance * (parameter - incoming parameter) ** 2)`.

    Sites add their Fisher diagonals into one, so the parcel does not grow along the route.
    """

    class Options(Settings):
        weight: NonNegativeFloat = 100.0
        batch_norm: Literal["frozen", "update"] = "frozen"
        decay: Annotated[float, Field(ge=0, le=1)] = 1.0
        fisher_samples: PositiveInt | None = None

    options: Options
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {"icu": {"weight": 1000}}
    passes_on = ("fisher",)
    replayable = keeps_privacy = penalises_weights = True

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting and self.options.weight > 0

    def handover(self, own: Recipe) -> Recipe | None:
        if not self.options.weight:
            return None
        settings = self.options.model_dump(include={"decay", "fisher_samples"})
        # A plug-in built on this class may pass on something else.
        return own if own.source else Recipe(method="ewc", settings=settings)

    def importance(self, fisher: NDArray[np.float32]) -> NDArray[np.float32]:
        return fisher

    def prepare(self, visit: Visit) -> None:
        if self.options.batch_norm == "frozen":
            # The Fisher values hold for these statistics, and no penalty could stop their drift.
            visit.freeze_batch_statistics()
        self.parameters = dict(visit.model.named_parameters())
        self.anchor = _flatten(self.parameters.values()).detach()
        fisher = np.concatenate([visit.carried["fisher"][name].ravel() for name in self.parameters])
        stiffness = torch.tensor(self.options.weight * self.importance(fisher), device=visit.device)
        # Any stiffer, and one step would overshoot the anchor; much stiffer, and SGD diverges.
        self.stiffness = stiffness.clamp(max=0.5 / visit.settings.learning_rate)

    def penalty(self, batch: Batch, logits: Tensor) -> Tensor:
        return (self.stiffness * (_flatten(self.parameters.values()) - self.anchor).square()).sum()

    def pass_on(self, visit: Visit) -> Mapping[str, Arrays]:
        earlier = visit.carried.get("fisher", {})
        fisher = {
            name: local + self.options.decay * earlier.get(name, 0)
            for name, local in visit_fisher(visit, self.options.fisher_samples).items()
        }
        return {"fisher": fisher}


class BinaryEwc(Ewc):
    """Holds the parameters whose Fisher value is above a threshold, all equally."""

    class Options(Ewc.Options):
        weight: NonNegativeFloat = 10.0
        threshold: NonNegativeFloat | None = None
        quantile: Annotated[float, Field(ge=0, lt=1)] | None = None

        @model_validator(mode="after")
        def _one_cut(self) -> Self:
            if self.threshold is not None and self.quantile is not None:
                raise ValueError("set threshold or quantile, not both")
            return self

    options: Options
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    default_quantile = 0.5

    def importance(self, fisher: NDArray[np.float32]) -> NDArray[np.float32]:
        threshold, quantile = self.options.threshold, self.options.quantile
        if threshold is None:
            quantile = self.default_quantile if quantile is None else quantile
            threshold = float(np.quantile(fisher, quantile))
        return (fisher > threshold).astype(np.float32)


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
