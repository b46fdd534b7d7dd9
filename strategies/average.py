"""A first visit that learns all it can, as one pass never comes back (Izmailov et al., 2018)."""

from fedcl.learning.strategy import Strategy
from fedcl.learning.visit import Visit


class Average(Strategy):
    """It makes every epoch at the full rate, and the mean weights of the second half leave."""

    replayable = keeps_privacy = True

    def shapes_training(self, *, adapting: bool) -> bool:
        return not adapting

    def prepare(self, visit: Visit) -> None:
        visit.settings = visit.settings.fixed(visit.settings.epochs, keep="average")
