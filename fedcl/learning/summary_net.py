"""The second ICU model: a Bayesian logistic regression on summaries, plus one hidden layer."""

import math

import torch
from torch import Tensor

from fedcl.config.models import SeriesModel
from fedcl.learning.lstm import INPUT_GAIN, USUAL_LOG_ODDS
from fedcl.learning.posterior import BayesianModel, Gaussian

DROPPED_SHARE = 0.3


class SummaryNet(BayesianModel):
    def __init__(self, inputs: int, outputs: int, settings: SeriesModel) -> None:
        hidden = settings.hidden
        self.layout = {
            "linear": (inputs, outputs),
            "hidden": (inputs, hidden),
            "hidden_bias": (hidden,),
            "output": (hidden, outputs),
            "output_bias": (outputs,),
        }
        size = sum(map(math.prod, self.layout.values()))
        start, centre = torch.zeros(2, size)
        scales = torch.full((size,), settings.prior_scale)
        _, first, _, second, _ = self.unflatten(start)
        first.normal_(std=INPUT_GAIN / math.sqrt(inputs))
        second.normal_(std=0.5 / math.sqrt(hidden))
        start[-outputs:] = centre[-outputs:] = USUAL_LOG_ODDS
        scales[-outputs:] = settings.dense_prior_scale
        super().__init__(
            Gaussian(start.clone(), torch.full((size,), math.log(settings.initial_scale))),
            Gaussian(centre, scales.log()),
        )

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        linear, hidden, hidden_bias, output, output_bias = self.unflatten(weights)
        inputs = inputs.flatten(1)
        return inputs @ linear + (inputs @ hidden + hidden_bias).relu() @ output + output_bias


def drop_variables(inputs: Tensor, generator: torch.Generator) -> Tensor:
    """Hide whole variables at random, so that no prediction leans on a few."""
    kept = torch.rand(len(inputs), 1, inputs.shape[2], generator=generator) > DROPPED_SHARE
    return inputs * kept.to(inputs.device) / (1 - DROPPED_SHARE)
