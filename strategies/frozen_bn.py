"""Keep the first site's BatchNorm statistics at every later site."""

from fedcl.learning.strategy import Strategy
from fedcl.learning.visit import Visit


class FrozenBatchNorm(Strategy):
    keeps_privacy = True

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting

    def prepare(self, visit: Visit) -> None:
        visit.freeze_batch_statistics()
