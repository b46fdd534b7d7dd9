"""Variational inference with Pyro. No other module imports it."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import distributions, poutine
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor

from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.task import Batch

Likelihood = Callable[[Tensor], distributions.TorchDistribution]


def bernoulli(logits: Tensor) -> distributions.TorchDistribution:
    return distributions.Bernoulli(logits=logits)  # type: ignore[no-any-return]


class _MeanFieldElbo(TraceMeanField_ELBO):
    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Pyro's own also takes every weight's density, which the closed-form KL never uses."""
        guide_trace = poutine.trace(guide).get_trace(*args, **kwargs)
        model_trace = poutine.trace(poutine.replay(model, guide_trace)).get_trace(*args, **kwargs)
        model_trace.compute_log_prob(lambda _, site: site["is_observed"])
        return model_trace, guide_trace


class Elbo:
    """The negative ELBO for one sample of `size`, estimated from a batch and one draw of weights.

    Without a prior, it is the expected loss alone.

    All weights are one sample site, so Pyro's work does not grow with the layers. The parameters
    stay in the model and never enter Pyro's global store, where two models would share them.
    """

    def __init__(
        self,
        model: BayesianModel,
        prior: Prior | None,
        size: int,
        kl_weight: float,
        likelihood: Likelihood = bernoulli,
    ) -> None:
        self._network, self._likelihood = model, likelihood
        gaussian, weight = prior or Prior(model.first_prior)
        self._kl_scale = kl_weight * weight / size
        self._prior, self._has_prior = _normal(*gaussian), prior is not None
        self._estimator: TraceMeanField_ELBO = _MeanFieldElbo()  # type: ignore[no-untyped-call]
        self._logits = torch.empty(0)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The drawn network's logits, and the loss."""
        with pyro.validation_enabled(False):
            loss = self._estimator.differentiable_loss(self._model, self._guide, batch)
        return self._logits, loss

    def _model(self, batch: Batch) -> None:
        with poutine.scale(scale=self._kl_scale), poutine.mask(mask=self._has_prior):
            weights = pyro.sample("weights", self._prior)
        self._logits = self._network.logits(weights, batch.inputs).float()
        outcomes = self._likelihood(self._logits).mask(~batch.targets.isnan()).to_event()
        with poutine.scale(scale=1 / len(batch.inputs)):
            pyro.sample("outcomes", outcomes, obs=batch.targets.nan_to_num())

    def _guide(self, batch: Batch) -> None:
        with poutine.scale(scale=self._kl_scale), poutine.mask(mask=self._has_prior):
            pyro.sample("weights", _normal(self._network.loc, self._network.log_scale))


def _normal(loc: Tensor, log_scale: Tensor) -> distributions.TorchDistribution:
    normal = distributions.Normal(loc, log_scale.exp(), validate_args=False)
    return normal.to_event(1)  # type: ignore[no-any-return]
