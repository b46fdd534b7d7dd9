"""C-BLSTM and its ablations: variational continual learning, pruning, and coreset replay."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fedcl.config.base import Settings
from fedcl.learning.coreset import Coreset
from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.strategy import Mixing, Recipe, Rehearsal, Replay, Strategy
from fedcl.learning.visit import Visit


class Regularised(Strategy):
    """The incoming posterior is the prior (equation 1)."""

    class Options(Settings):
        weight: PositiveFloat = 1.0

    options: Options
    needs_posterior = keeps_privacy = True

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting

    def prepare(self, visit: Visit) -> None:
        assert isinstance(visit.model, BayesianModel)
        visit.prior = Prior(visit.model.posterior(), self.options.weight)


class Pruned(Regularised):
    """Weights with a low signal-to-noise ratio first go back to the first prior."""

    class Options(Regularised.Options):
        prune_below: NonNegativeFloat = 0.1

    options: Options
    keeps_privacy = True

    def training_recipe(self, own: Recipe) -> Recipe:
        settings = self.options.model_dump(include={"weight", "prune_below"})
        return own if own.source else Recipe(method="cblstm-rp", settings=settings)

    @torch.no_grad()
    def prepare(self, visit: Visit) -> None:
        model = visit.model
        assert isinstance(model, BayesianModel)
        weak = model.loc.abs() / model.log_scale.exp() < self.options.prune_below
        for parameter, prior in zip((model.loc, model.log_scale), model.first_prior, strict=True):
            parameter[weak] = prior[weak]
        super().prepare(visit)


class Cblstm(Pruned):
    """Before it is scored, a copy of the posterior rehearses the earlier sites' coresets.

    The posterior that travels on has never met a coreset, so it counts each stay once.
    """

    class Options(Pruned.Options):
        coreset_size: Annotated[int, Field(ge=2)] = 400
        balanced: bool = True
        in_batch: NonNegativeInt = 8
        replay_epochs: PositiveInt = 2
        replay_learning_rate: PositiveFloat = 0.001
        pooled: bool = False

    options: Options

    def rehearsals(
        self, site: str, earlier: Sequence[str], homes: Mapping[str, str]
    ) -> list[Rehearsal]:
        options = self.options
        coreset = Coreset(size=options.coreset_size, balanced=options.balanced)
        home = dict.fromkeys(homes, "") if options.pooled else homes
        by_home: dict[str, tuple[str, ...]] = {}
        for other in earlier:
            by_home[home[other]] = (*by_home.get(home[other], ()), other)
        replays: list[Rehearsal] = [
            Replay(
                sites,
                coreset,
                epochs=options.replay_epochs,
                learning_rate=options.replay_learning_rate,
                recipes=(Recipe(method="cblstm-r", settings={"weight": options.weight}),),
            )
            for sites in by_home.values()
        ]
        if options.in_batch and home[site] in by_home:
            return [Mixing(by_home[home[site]], coreset, options.in_batch), *replays]
        return replays


class NoBatchCoreset(Cblstm):
    """The paper's C-BLSTM⁻."""

    class Options(Cblstm.Options):
        in_batch: NonNegativeInt = 0


class RandomCoreset(Cblstm):
    """The paper's C-BLSTM rpm*."""

    class Options(NoBatchCoreset.Options):
        balanced: bool = False


class PooledCoreset(Cblstm):
    """Privileged: the coresets of all hospitals in one place, as in the paper."""

    class Options(Cblstm.Options):
        pooled: bool = True
