"""In-hospital mortality from the first 48 hours in intensive care."""

import hashlib
import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedcl.config.models import SERIES_MODELS, SeriesModel
from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import HOURS
from fedcl.data.hourly import CLIP, hourly_inputs
from fedcl.data.samples import Inputs
from fedcl.data.stays import select_stays
from fedcl.data.summaries import SUMMARIES, summarise
from fedcl.data.variables import MORTALITY, Vocabulary, with_own_variables
from fedcl.errors import ConfigError, suggestion
from fedcl.learning.device import reproducible
from fedcl.learning.lstm import BayesianLstm, Lstm
from fedcl.learning.metrics import AT_THRESHOLD, RANKING
from fedcl.learning.own_models import build_own_model, load_checkpoint
from fedcl.learning.posterior import BayesianModel, Predictive, Prior
from fedcl.learning.summary_net import SummaryNet, drop_variables
from fedcl.learning.task import Batch, Task
from fedcl.progress import Report


class IcuMortality(Task[SeriesModel]):
    name = "icu"
    vocabulary = (MORTALITY,)
    label_weight = 1.0
    metrics = (*RANKING, *AT_THRESHOLD)
    replayable = False

    @cached_property
    def variables(self) -> Vocabulary:
        return with_own_variables(self.architecture.variables)

    @property
    def is_bayesian(self) -> bool:
        return self.architecture.name in ("blstm", "summary")

    @property
    def sgd_rate(self) -> float:
        return 0.1 if self.architecture.name in ("blstm", "lstm") else super().sgd_rate

    @property
    def input_shape(self) -> tuple[int, ...]:
        if self.architecture.name == "summary":
            return SUMMARIES, len(self.variables)
        return HOURS, 2 * len(self.variables)

    def select(self, cohort: Cohort, site: SiteConfig) -> Cohort:
        return select_stays(cohort, site, self.variables)

    def load_inputs(self, cohort: Cohort, report: Report) -> tuple[Inputs, str]:
        inputs = hourly_inputs(cohort.events, cohort.rows.index, self.variables)
        inputs = summarise(inputs) if self.architecture.name == "summary" else inputs
        return inputs, hashlib.sha256(inputs.data).hexdigest()

    def build_model(self, outputs: int, pretrained: bool | Path = False) -> nn.Module:
        if isinstance(pretrained, Path):
            return load_checkpoint(self.build_model(outputs), pretrained)
        settings = self.architecture
        if settings.source:
            return build_own_model(settings, self.input_shape, outputs)
        self.check()
        if settings.name == "summary":
            return SummaryNet(math.prod(self.input_shape), outputs, settings)
        network = Lstm(self.input_shape[1], settings.hidden, settings.dense, outputs)
        return BayesianLstm(network, settings) if self.is_bayesian else network

    def check(self) -> None:
        name = self.architecture.name
        if self.architecture.source:
            with reproducible(0):
                self.build_model(1)
        elif name not in SERIES_MODELS:
            raise ConfigError(f"[model] name: unknown {name!r}; {suggestion(name, SERIES_MODELS)}")

    def preprocess(self, inputs: Tensor, augmenter: torch.Generator | None) -> Tensor:
        if augmenter and self.architecture.name == "summary":
            return drop_variables(inputs.float(), augmenter)
        return inputs.float()

    def preprocessing(self) -> dict[str, Any]:
        return {
            "hours": HOURS,
            "clip": CLIP,
            "variables": {name: each.model_dump() for name, each in self.variables.items()},
        }

    def objective(
        self, model: nn.Module, size: int, prior: Prior | None
    ) -> Callable[[Batch], tuple[Tensor, Tensor]]:
        if not isinstance(model, BayesianModel):
            return super().objective(model, size, prior)
        from fedcl.learning.elbo import Elbo

        return Elbo(model, prior, size, self.architecture.kl_weight)

    def predictor(self, model: nn.Module) -> nn.Module:
        if isinstance(model, BayesianModel):
            return Predictive(model, self.architecture.draws)
        return model
