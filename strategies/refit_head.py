"""After a later visit, the outputs of the site's labels are fitted to the features that leave."""

from collections.abc import Callable

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fedcl.config.base import Settings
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
        prior: PositiveFloat = 2.0

    options: Options

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting

    @torch.no_grad()
    def conclude(self, visit: Visit, weights: Arrays) -> Arrays:
        if not (found := head_of(visit.model)):
            return weights
        load_weights(visit.model, weights)
        head, own = found[1], torch.from_numpy(visit.train.labelled)
        features = predict_features(visit.task, visit.model, visit.train, visit.settings.batch_size)
        logits = head(features.to(visit.device)).cpu()[:, own]
        targets, centre = torch.from_numpy(visit.train.targets)[:, own], features.mean(dim=0)
        # In units of the features' spread, so that one prior suits every network.
        spread = features.sub_(centre).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
        shape = features.shape[1], logits.shape[1]
        tilt, shift = _fit(
            lambda tilt: logits + features @ tilt / spread, shape, self.options.prior, targets
        )
        # An output whose confidence means nothing here has learned another kind of case elsewhere.
        # A refit would erase that, so it counts only as far as the output's calibration slope.
        centred = logits - logits.mean(dim=0)
        slope = (
            1 + _fit(lambda change: logits + change * centred, shape[1:], _SLOPE_PRIOR, targets)[0]
        )
        trust = slope.clamp(0, 1).where(torch.from_numpy(visit.learned)[own], 1)
        head.weight[own] += (trust * tilt / spread).T.to(visit.device)
        head.bias[own] += (trust * (shift - centre @ tilt / spread)).to(visit.device)
        return to_arrays(visit.model.state_dict())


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
