"""One pass that keeps what earlier sites taught: `average`, `lwf`, `merge` and `refit-head`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat
from torch import Tensor

from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit
from fedcl.parcel import Arrays
from fedcl.strategies.average import Average
from fedcl.strategies.lwf import Lwf
from fedcl.strategies.merge import Merge
from fedcl.strategies.refit_head import RefitHead


class Retain(Merge):
    class Options(Merge.Options, RefitHead.Options):
        weight: NonNegativeFloat = 2.0
        first_visit: Literal["plain", "average"] = Field(
            default="plain", exclude_if=lambda kind: kind == "plain"
        )

    options: Options
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "cxr": {"first_visit": "average"},
        "icu": {"epochs": 8, "step": 2.5, "weight": 1},
        # Distillation would crowd the labels out of the clipped gradient.
        "private": {"step": 1.5, "weight": 0, "first_visit": "plain"},
    }
    replayable = keeps_privacy = True

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting or self.options.first_visit == "average"

    def prepare(self, visit: Visit) -> None:
        self.distiller: Lwf | None = None
        if not visit.learned.any():
            Average().prepare(visit)
            return
        super().prepare(visit)
        # A teacher that has seen less than this site has less to say.
        weight = self.options.weight * min(visit.others / len(visit.train), 1)
        self.distiller = Lwf(Lwf.Options(weight=weight, labels="all"))
        self.distiller.prepare(visit)

    def penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        return self.distiller.penalty(batch, logits) if self.distiller else 0.0

    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        if not self.distiller:
            return weights
        merged = super().conclude(visit, weights)
        # No noise would cover the refit.
        return merged if visit.mechanism else RefitHead(self.options).conclude(visit, merged)
