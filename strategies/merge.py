"""A later site moves the model only in proportion to what it adds to the earlier ones."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from fedcl.config.base import Settings
from fedcl.learning.head import head_of
from fedcl.learning.strategy import Stop, Strategy
from fedcl.learning.visit import Visit
from fedcl.learning.weights import moved_towards, to_arrays
from fedcl.parcel import Arrays


class Merge(Strategy):
    """Averages the incoming and the trained weights, and with them BatchNorm's statistics."""

    class Options(Settings):
        step: PositiveFloat = 1.5
        epochs: PositiveInt = 3

    options: Options
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {"icu": {"epochs": 8}}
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
        share = min(self.options.step * visit.share, 1)
        merged = moved_towards(self.incoming, weights, share)
        if head := head_of(visit.model):
            # The incoming output of a new label is noise.
            is_new = visit.train.labelled & ~visit.learned
            for name in (f"{head[0]}.weight", f"{head[0]}.bias"):
                merged[name][is_new] = weights[name][is_new]
        return merged
