"""Models with an independent Gaussian over each weight, and their predictions."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Gaussian(NamedTuple):
    """Over one flat vector of weights."""

    loc: Tensor
    log_scale: Tensor


class Prior(NamedTuple):
    gaussian: Gaussian
    weight: float = 1.0
    """Multiplies the KL divergence from it."""


class BayesianModel(nn.Module, ABC):
    """Its parameters are the posterior. Called, it is the network with the mean weights."""

    layout: dict[str, tuple[int, ...]]
    """The shapes of the tensors that a vector of weights holds, in its order."""
    prior_loc: Tensor
    prior_log_scale: Tensor

    def __init__(self, start: Gaussian, prior: Gaussian) -> None:
        super().__init__()
        self.loc, self.log_scale = map(nn.Parameter, start)
        # The architecture fixes the first prior, so it need not travel.
        self.register_buffer("prior_loc", prior.loc, persistent=False)
        self.register_buffer("prior_log_scale", prior.log_scale, persistent=False)

    @abstractmethod
    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """The network's outputs for one vector of weights."""

    def unflatten(self, weights: Tensor) -> list[Tensor]:
        shapes = self.layout.values()
        pieces = weights.split([math.prod(shape) for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.logits(self.loc, inputs)

    @property
    def first_prior(self) -> Gaussian:
        return Gaussian(self.prior_loc, self.prior_log_scale)

    def posterior(self) -> Gaussian:
        """A copy, which further training leaves alone."""
        return Gaussian(self.loc.detach().clone(), self.log_scale.detach().clone())


class Predictive(nn.Module):
    """The posterior predictive, from weights that are drawn once and the same for every stay."""

    def __init__(self, model: BayesianModel, draws: int) -> None:
        super().__init__()
        self.model = model
        loc, log_scale = model.posterior()
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(math.ceil(draws / 2), len(loc), generator=generator).to(loc.device)
        # Mirrored pairs cancel most of the sampling error of the mean.
        self._weights = loc + log_scale.exp() * torch.cat([noise, -noise])[:draws]

    def drawn_logits(self, inputs: Tensor) -> Tensor:
        """Draws by samples by labels."""
        return torch.stack([self.model.logits(weights, inputs) for weights in self._weights])

    def forward(self, inputs: Tensor) -> Tensor:
        """The logit of the mean probability."""
        drawn = self.drawn_logits(inputs)
        yes, no = (functional.logsigmoid(sign * drawn).logsumexp(dim=0) for sign in (1, -1))
        return yes - no
