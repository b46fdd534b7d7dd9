"""After a later visit, the outputs of the site's labels are fitted to the features that leave."""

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


class RefitHead(Strategy):
    """A logistic regression, with a Gaussian prior around the outputs as they are."""

    class Options(Settings):
        prior: PositiveFloat = 1.0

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
        centre = features.mean(dim=0)
        # In units of the features' spread, so that one prior suits every network.
        spread = features.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-12)
        targets = torch.from_numpy(visit.train.targets)[:, own]
        tilt, shift = self._fit(features.sub_(centre).div_(spread), logits, targets)
        head.weight[own] += (tilt / spread).to(visit.device)
        head.bias[own] += (shift - tilt / spread @ centre).to(visit.device)
        return to_arrays(visit.model.state_dict())

    def _fit(self, features: Tensor, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        tilt = torch.zeros(logits.shape[1], features.shape[1], requires_grad=True)
        shift = torch.zeros(logits.shape[1], requires_grad=True)
        solver = torch.optim.LBFGS([tilt, shift], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            solver.zero_grad()
            misfit = negative_log_likelihood(logits + features @ tilt.T + shift, targets).sum()
            # The shift has a prior too, or a label with no case here would run off to infinity.
            size = self.options.prior * tilt.square().sum() + shift.square().sum()
            (total := (misfit + size / 2) / len(features)).backward()
            return total

        solver.step(loss)
        return tilt, shift
