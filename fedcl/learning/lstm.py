"""The ICU network, with plain weights or with a Gaussian over each. Neither needs Pyro."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedcl.config.models import SeriesModel
from fedcl.data.events import HOURS
from fedcl.learning.posterior import BayesianModel, Gaussian

# Most inputs are noise for most stays, so the network starts out nearly deaf to them.
INPUT_GAIN = 0.3
USUAL_LOG_ODDS = -1.8  # About one ICU patient in seven dies.


def lstm_logits(weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """An LSTM's last state through dense layers, with the weights in `Lstm`'s order.

    The fused kernel takes its weights as arguments, so a drawn set runs as fast as a stored one.
    """
    recurrent, dense = list(weights[:4]), weights[4:]
    start = inputs.new_zeros(1, inputs.shape[0], recurrent[1].shape[1])
    # cuDNN keeps what the backward pass needs only when it is told that it trains.
    trains = torch.is_grad_enabled()
    _, state, _ = torch.lstm(inputs, (start, start), recurrent, True, 1, 0.0, trains, False, True)
    features = state[0]
    for layer in range(0, len(dense), 2):
        features = functional.linear(
            features.relu() if layer else features, *dense[layer : layer + 2]
        )
    return features


class Lstm(nn.Module):
    def __init__(self, inputs: int, hidden: int, dense: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, batch_first=True)
        self.dense = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([hidden, *dense, outputs]))
        with torch.no_grad():
            for parameter, centre in zip(self.parameters(), self.centres(), strict=True):
                if parameter.ndim == 1:
                    parameter.copy_(centre)
            self.get_parameter("lstm.weight_ih_l0").mul_(INPUT_GAIN)

    def centres(self) -> list[Tensor]:
        """What to expect of each parameter before any data: 0, but for two biases.

        The gates start with memories from 1 to 48 hours long (Tallec and Ollivier, 2018).
        """
        centres = [torch.zeros_like(parameter) for parameter in self.parameters()]
        input_gate, forget_gate, _, _ = centres[2].chunk(4)
        forget_gate += torch.linspace(1, HOURS - 1, len(forget_gate)).log()
        input_gate -= forget_gate
        centres[-1] += USUAL_LOG_ODDS
        return centres

    def forward(self, inputs: Tensor) -> Tensor:
        return lstm_logits(list(self.parameters()), inputs)


class BayesianLstm(BayesianModel):
    recurrent = True

    def __init__(self, start: Lstm, settings: SeriesModel) -> None:
        mean, centre = (
            nn.utils.parameters_to_vector(tensors).detach()
            for tensors in (start.parameters(), start.centres())
        )
        # As narrow a prior on the dense layers would shrink the whole network to a constant.
        scales = torch.full_like(mean, settings.dense_prior_scale)
        scales[: sum(tensor.numel() for tensor in start.lstm.parameters())] = settings.prior_scale
        super().__init__(
            Gaussian(mean, torch.full_like(mean, math.log(settings.initial_scale))),
            Gaussian(centre, scales.log()),
        )
        self.layout = {name: tuple(tensor.shape) for name, tensor in start.named_parameters()}

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        return lstm_logits(self.unflatten(weights), inputs)
