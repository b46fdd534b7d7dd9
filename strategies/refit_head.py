"""After a later visit, the outputs of the site's labels are fitted to the features that leave."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from fedcl.config.base import Settings
from fedcl.data.samples import Samples
from fedcl.learning.head import head_of
from fedcl.learning.inference import predict_features
from fedcl.learning.likelihood import negative_log_likelihood
from fedcl.learning.strategy import Strategy
from fedcl.learning.visit import Visit
from fedcl.learning.weights import load_weights, to_arrays
from fedcl.parcel import Arrays

_SLOPE_PRIOR = 10.0


class RefitHead(Strategy):
    """A logistic regression, with a Gaussian prior around the outputs as they are."""

    class Options(Settings):
        priors: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.03, 0.3, 3, 30)
        """Precisions, of which the site takes that with the lowest validation loss."""

    options: Options

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting

    @torch.no_grad()
    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        if not (found := head_of(visit.model)):
            return weights
        load_weights(visit.model, weights)
        head, own = found[1], torch.from_numpy(visit.train.labelled)
        train, validation = (
            _view(visit, head, own, part) for part in (visit.train, visit.validation)
        )
        # In units of the features' spread, so that the priors suit every network.
        centre, spread = train.features.mean(0), train.features.var(0).sum().sqrt().clamp(min=1e-12)
        for part in (train, validation):
            part.features.sub_(centre).div_(spread)
        shape = train.features.shape[1], train.logits.shape[1]
        fits = (_fit(train.tilted, shape, prior, train.targets) for prior in self.options.priors)
        tilt, shift = min(fits, key=lambda fit: validation.loss(*fit))
        trust = _calibration_slope(train).clamp(0, 1).where(torch.from_numpy(visit.learned)[own], 1)
        head.weight[own] += (trust * tilt / spread).T.to(visit.device)
        head.bias[own] += (trust * (shift - centre @ tilt / spread)).to(visit.device)
        return to_arrays(visit.model.state_dict())


class _View(NamedTuple):
    features: Tensor
    logits: Tensor
    targets: Tensor

    def tilted(self, tilt: Tensor) -> Tensor:
        return self.logits + self.features @ tilt

    def loss(self, tilt: Tensor, shift: Tensor) -> float:
        return float(negative_log_likelihood(self.tilted(tilt) + shift, self.targets).sum())


def _view(visit: Visit, head: nn.Linear, own: Tensor, samples: Samples) -> _View:
    features = predict_features(visit.task, visit.model, samples, visit.settings.batch_size)
    logits = head(features.to(visit.device)).cpu()
    return _View(features, logits[:, own], torch.from_numpy(samples.targets)[:, own])


def _calibration_slope(train: _View) -> Tensor:
    """Near 0, an output has learned another kind of case elsewhere, which a refit would erase."""
    centred = train.logits - train.logits.mean(dim=0)
    change, _ = _fit(
        lambda by: train.logits + by * centred, centred.shape[1:], _SLOPE_PRIOR, train.targets
    )
    return 1 + change


def _fit(
    logits_of: Callable[[Tensor], Tensor], shape: tuple[int, ...], prior: float, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The most probable coefficients, and a shift of each label's logits."""
    coefficients, shift = (torch.zeros(size, requires_grad=True) for size in (shape, shape[-1]))
    solver = torch.optim.LBFGS([coefficients, shift], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        misfit = negative_log_likelihood(logits_of(coefficients) + shift, targets).sum()
        # The shift has a prior too, or a label with no case here would run off to infinity.
        size = prior * coefficients.square().sum() + shift.square().sum()
        (total := (misfit + size / 2) / len(targets)).backward()
        return total

    solver.step(loss)
    return coefficients, shift
