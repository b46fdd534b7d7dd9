"""One pass, in which each site moves the model in proportion to its share of the data so far."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from fedcl.config.base import Settings
from fedcl.learning.strategy import Stop, Strategy
from fedcl.learning.visit import Visit
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays


class Retain(Strategy):
    class Options(Settings):
        step: PositiveFloat = 1.5
        epochs: PositiveInt = 8

    options: Options
    keeps_privacy = True

    def route(self, sites: Sequence[str]) -> list[Stop]:
        return [Stop(site, beside=tuple(sites[:index])) for index, site in enumerate(sites)]

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting

    def prepare(self, visit: Visit) -> None:
        self.incoming = to_arrays(visit.model.state_dict())
        # The merge does the restraining. One small site's validation loss would only add noise.
        visit.settings = visit.settings.fixed(self.options.epochs)

    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        share = min(self.options.step * len(visit.train) / (len(visit.train) + visit.others), 1)
        return {
            name: np.asarray(old + share * (weights[name] - old), old.dtype)
            for name, old in self.incoming.items()
        }
