"""Short visits over several rounds, for sites that stay online."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from fedcl.config.base import Settings
from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.strategy import Stop, Strategy
from fedcl.learning.task import Batch
from fedcl.learning.visit import SMALL_SITE, Visit
from fedcl.learning.weights import moved_towards, to_arrays
from fedcl.parcel import Arrays
from fedcl.strategies.lwf import Lwf


class Cyclic(Strategy):
    """A round is one epoch of joint training, with the batches sorted by site.

    The rate falls to nearly nothing, so the last site has no more say than the others.
    """

    class Options(Settings):
        rounds: PositiveInt = 10
        learning_rate: PositiveFloat | None = None
        frozen_share: Annotated[float, Field(ge=0, le=1)] = 0.3
        weight: NonNegativeFloat = 2.0
        """Of the distillation of labels that a site lacks, which joint batches would hold."""

    options: Options
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "icu": {"rounds": 30},
        "private": {"weight": 0},
    }
    replayable = keeps_privacy = True

    def route(self, sites: Sequence[str]) -> list[Stop]:
        stops = [
            Stop(site, round=number, beside=tuple(s for s in sites if s != site), scored=False)
            for number in range(self.options.rounds)
            for site in sites
        ]
        return [*stops[:-1], replace(stops[-1], scored=True)]

    def prepare(self, visit: Visit) -> None:
        options, settings = self.options, visit.settings
        usual = settings.learning_rate if settings.optimiser == "sgd" else visit.task.sgd_rate
        decay = (1 + math.cos(math.pi * visit.round / options.rounds)) / 2
        rate = (options.learning_rate or usual) * decay
        # Adam would scale each site's gradients by their own size, and so shift the optimum.
        visit.settings = settings.fixed(1, learning_rate=rate, min_epoch_steps=1, optimiser="sgd")
        if (
            visit.batch_norms
            and options.rounds - visit.round <= options.frozen_share * options.rounds
        ):
            # Each site has trained under its own statistics, but all are scored under one set.
            visit.freeze_batch_statistics()
        buffers = visit.model.named_buffers()
        self.statistics = to_arrays({name: each for name, each in buffers if ".running_" in name})
        if isinstance(visit.model, BayesianModel):
            # Each site bears its share of the one prior, so the rounds add up to the pooled ELBO.
            share = len(visit.train) / max(len(visit.train) + visit.others, SMALL_SITE)
            visit.prior = Prior(visit.model.first_prior, share)
        self.distiller = Lwf(Lwf.Options(weight=options.weight, labels="missing"))
        self.distiller.prepare(visit)

    def penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        return self.distiller.penalty(batch, logits)

    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        """BatchNorm's statistics would be the last site's, so each moves them by its share."""
        share = visit.share if visit.learned.any() else 1
        return {**weights, **moved_towards(self.statistics, weights, share)}
