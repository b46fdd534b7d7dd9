"""DP-SGD with the patient as the unit."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedcl.learning.gradients import sample_gradients
from fedcl.learning.posterior import BayesianModel
from fedcl.learning.strategy import Strategy
from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit
from fedcl.privacy.mechanism import Mechanism

STEPS_PER_EPOCH = 25
"""Patients are drawn anew for each step, so an epoch is only the work between checkpoints."""


def private_epochs(mechanism: Mechanism) -> int:
    return math.ceil(mechanism.protection.releases["gradient"].steps / STEPS_PER_EPOCH)


def train_private_epoch(
    visit: Visit, strategies: Sequence[Strategy], optimiser: torch.optim.Optimizer, epoch: int
) -> None:
    assert visit.mechanism
    steps = visit.mechanism.protection.releases["gradient"].steps
    visit.model.eval()  # BatchNorm would mix patients, and its statistics would leave uncovered.
    for step in range(epoch * STEPS_PER_EPOCH, min((epoch + 1) * STEPS_PER_EPOCH, steps)):
        # A falling rate averages the noise of the last steps.
        for group in optimiser.param_groups:
            group["lr"] = visit.settings.learning_rate * (1 - step / steps)
        _set_noisy_gradients(visit, visit.mechanism, strategies, step)
        _add_penalties_on_weights(visit, strategies)
        optimiser.step()
        optimiser.zero_grad()
        visit.report((step + 1) / steps)


def _set_noisy_gradients(
    visit: Visit, mechanism: Mechanism, strategies: Sequence[Strategy], step: int
) -> None:
    model = visit.model
    point: dict[str, Tensor] = {
        name: each for name, each in model.named_parameters() if each.requires_grad
    }
    if isinstance(model, BayesianModel):
        # On the CPU, as the same noise must meet the same gradients on every device.
        offset = model.log_scale.detach().exp() * torch.randn(len(model.loc)).to(visit.device)
        point = {"loc": model.loc + offset}

    def loss(sample: Batch, logits: Tensor) -> Tensor:
        penalties = (s.penalty(sample, logits) for s in strategies if not s.penalises_weights)
        return visit.task.data_loss(logits, sample.targets) + sum(penalties)

    def gradients(samples: NDArray[np.intp]) -> Iterator[tuple[str, Tensor]]:
        return sample_gradients(model, point, loss, visit.batch(samples))

    patients, bound = visit.train.patients, mechanism.protection.clip
    noisy = mechanism.mean("gradient", step, patients, gradients, point, bound)
    if isinstance(model, BayesianModel):
        noisy["log_scale"] = noisy["loc"] * offset  # The chain rule needs no second look at data.
    for name, gradient in noisy.items():
        if mechanism.protection.is_head_only:  # Other labels would get nothing but noise.
            gradient[~torch.from_numpy(visit.train.labelled)] = 0
        parameter = model.get_parameter(name)
        parameter.grad = torch.empty_like(parameter).copy_(gradient)


def _add_penalties_on_weights(visit: Visit, strategies: Sequence[Strategy]) -> None:
    """Neither clipped nor noised, so they are given a blank in the place of a batch."""
    inputs, targets = visit.batch(np.zeros(1, np.intp))
    blank = Batch(torch.zeros_like(inputs), torch.full_like(targets, torch.nan))
    terms = [s.penalty(blank, torch.zeros_like(targets)) for s in strategies if s.penalises_weights]
    if visit.prior:
        # Any stiffer, and one step would overshoot the prior's mean.
        pull = visit.settings.learning_rate * visit.task.architecture.kl_weight / len(visit.train)
        stiffest = float(visit.prior.gaussian.log_scale.min().exp()) ** 2 / pull
        prior = visit.prior._replace(weight=min(visit.prior.weight, stiffest))
        terms.append(visit.task.objective(visit.model, len(visit.train), prior)(blank)[1])
    if isinstance(total := sum(terms), Tensor):
        total.backward()
