"""Short visits over several rounds, for sites that stay online."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pydantic import PositiveFloat, PositiveInt

from fedcl.config.base import Settings
from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.strategy import Stop, Strategy
from fedcl.learning.visit import SMALL_SITE, Visit


class Cyclic(Strategy):
    """A round is one epoch of joint training, with the batches sorted by site.

    The rate falls to nearly nothing, so the last site has no more say than the others.
    """

    class Options(Settings):
        rounds: PositiveInt = 30
        learning_rate: PositiveFloat | None = None

    options: Options
    keeps_privacy = True

    def route(self, sites: Sequence[str]) -> list[Stop]:
        stops = [
            Stop(site, round=number, beside=tuple(s for s in sites if s != site), scored=False)
            for number in range(self.options.rounds)
            for site in sites
        ]
        return [*stops[:-1], replace(stops[-1], scored=True)]

    def prepare(self, visit: Visit) -> None:
        usual = 0.01 if visit.task.architecture.name == "summary" else 0.1
        usual = visit.settings.learning_rate if visit.mechanism else usual
        decay = (1 + math.cos(math.pi * visit.round / self.options.rounds)) / 2
        rate = (self.options.learning_rate or usual) * decay
        # Adam would scale each site's gradients by their own size, and so shift the optimum.
        visit.settings = visit.settings.fixed(
            1, learning_rate=rate, min_epoch_steps=1, optimiser="sgd"
        )
        if isinstance(visit.model, BayesianModel):
            # Each site bears its share of the one prior, so the rounds add up to the pooled ELBO.
            share = len(visit.train) / max(len(visit.train) + visit.others, SMALL_SITE)
            visit.prior = Prior(visit.model.first_prior, share)
