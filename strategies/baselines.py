"""Plain training. These differ only in which data a visit sees and where it starts."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from fedcl.config.base import Settings
from fedcl.learning.strategy import Stop, Strategy


class Finetune(Strategy):
    """Train on at each site, with nothing against forgetting."""


class Disjoint(Strategy):
    """An independent model for each site."""

    def route(self, sites: Sequence[str]) -> list[Stop]:
        return [Stop(site, restart=True) for site in sites]


class Joint(Strategy):
    """Privileged: one training on all sites' data (Lenga et al., equation 2)."""

    def route(self, sites: Sequence[str]) -> list[Stop]:
        return [Stop(None, pooled=dict.fromkeys(sites, 1.0))]


class JointTraining(Strategy):
    """Privileged: each visit adds a share of every earlier site's patients (the paper's JT)."""

    class Options(Settings):
        percent: Annotated[float, Field(ge=0, le=100)] = 100

    options: Options
    number_sets = "percent"

    def route(self, sites: Sequence[str]) -> list[Stop]:
        share = self.options.percent / 100
        return [
            Stop(site, pooled=dict.fromkeys(sites[:index] if share else (), share))
            for index, site in enumerate(sites)
        ]
