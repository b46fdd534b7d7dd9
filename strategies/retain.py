"""One pass that keeps what earlier sites taught: `lwf`, then `merge`, then `refit-head`."""

from pydantic import NonNegativeFloat
from torch import Tensor

from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit
from fedcl.parcel import Arrays
from fedcl.strategies.lwf import Lwf
from fedcl.strategies.merge import Merge
from fedcl.strategies.refit_head import RefitHead


class Retain(Merge):
    class Options(Merge.Options, RefitHead.Options):
        weight: NonNegativeFloat = 2.0

    options: Options
    replayable = keeps_privacy = True

    def prepare(self, visit: Visit) -> None:
        super().prepare(visit)
        self.distiller = Lwf(Lwf.Options(weight=self.options.weight, labels="missing"))
        self.distiller.prepare(visit)

    def penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        return self.distiller.penalty(batch, logits)

    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        merged = super().conclude(visit, weights)
        # No noise would cover the refit.
        return merged if visit.mechanism else RefitHead(self.options).conclude(visit, merged)
