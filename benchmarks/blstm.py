"""A training step of the Bayesian LSTM on 64 stays, beside Blitz and Bayesian-Torch."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from bayesian_torch.layers import LinearReparameterization, LSTMReparameterization
from blitz.losses import kl_divergence_from_nn
from blitz.modules import BayesianLinear, BayesianLSTM
from torch import Tensor, nn

from benchmarks.timing import SETUPS, Row, Work, race
from fedcl.config.models import SeriesModel
from fedcl.config.study import ICU_TRAINING
from fedcl.learning.device import find_device
from fedcl.learning.icu import IcuMortality
from fedcl.learning.optimiser import make_optimiser
from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.task import Batch

MODEL, DEVICE = SeriesModel(), find_device()
TASK = IcuMortality(MODEL)
WIDTHS = [MODEL.hidden, *MODEL.dense, 1]
SITE_SIZE = 3000
Forward = Callable[[Tensor], tuple[Tensor, Tensor | float]]
"""From stays to logits and the KL divergence."""


def blitz() -> tuple[nn.Module, Forward]:
    lstm = BayesianLSTM(TASK.input_shape[-1], MODEL.hidden)
    layers = nn.ModuleList([lstm, *(BayesianLinear(*pair) for pair in pairwise(WIDTHS))])

    def forward(stays: Tensor) -> tuple[Tensor, Tensor]:
        features = lstm(stays)[1][0]
        for number, layer in enumerate(list(layers)[1:]):
            features = layer(features.relu() if number else features)
        return features, kl_divergence_from_nn(layers)

    return layers, forward


def bayesian_torch() -> tuple[nn.Module, Forward]:
    lstm = LSTMReparameterization(TASK.input_shape[-1], MODEL.hidden)
    layers = nn.ModuleList([lstm, *(LinearReparameterization(*pair) for pair in pairwise(WIDTHS))])

    def forward(stays: Tensor) -> tuple[Tensor, Tensor]:
        states, _, divergence = lstm(stays)
        features = states[:, -1]
        for number, layer in enumerate(list(layers)[1:]):
            features, own = layer(features.relu() if number else features)
            divergence = divergence + own
        return features, divergence

    return layers, forward


def plain_weights() -> tuple[nn.Module, Forward]:
    """The limit: the same network in torch's fused kernel, with nothing to draw."""
    network = IcuMortality(SeriesModel(name="lstm")).build_model(1)
    return network, lambda stays: (network(stays), 0.0)


def _step(optimiser: torch.optim.Optimizer, loss: Callable[[], Tensor]) -> Work:
    def step() -> None:
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()

    return step


def _peer_step(model: nn.Module, forward: Forward, batch: Batch, *, tuned: bool) -> Work:
    """Neither peer has a switch for speed, so tuning is torch's fused Adam."""

    def loss() -> Tensor:
        logits, divergence = forward(batch.inputs)
        misfit = nn.functional.binary_cross_entropy_with_logits(logits, batch.targets)
        return misfit + MODEL.kl_weight * divergence / SITE_SIZE

    parameters = model.to(DEVICE).parameters()
    return _step(
        torch.optim.Adam(parameters, ICU_TRAINING.learning_rate, fused=tuned or None), loss
    )


def blstm_step(scratch: Path) -> list[Row]:
    inputs = torch.randn(64, *TASK.input_shape, device=DEVICE)
    batch = Batch(inputs, (torch.rand(64, 1, device=DEVICE) < 0.14).float())
    model = TASK.build_model(1).to(DEVICE)
    assert isinstance(model, BayesianModel)
    elbo = TASK.objective(model, SITE_SIZE, Prior(model.first_prior))
    steps = {
        (peer, setup): _peer_step(*build(), batch, tuned=tuned)
        for peer, build in (("Blitz", blitz), ("Bayesian-Torch", bayesian_torch))
        for setup, tuned in SETUPS.items()
    }
    ours, limit, *times = race(
        _step(make_optimiser(model, ICU_TRAINING), lambda: elbo(batch)[1]),
        _peer_step(*plain_weights(), batch, tuned=True),
        *steps.values(),
        rounds=100,
    )
    print(f"  the same network with plain weights takes {1000 * limit:.1f} ms")
    return [
        Row("blstm-step", DEVICE.type, peer, setup, ours, time)
        for (peer, setup), time in zip(steps, times, strict=True)
    ]
