"""The one training loop. It owns the optimiser; strategies only add to the loss."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch.nn.utils import clip_grad_norm_

from fedcl.config.study import VisitSettings
from fedcl.data.samples import Samples, pool_samples
from fedcl.errors import DivergedError
from fedcl.hashing import derive_seed
from fedcl.learning.device import autocast, reproducible
from fedcl.learning.inference import predict_logits
from fedcl.learning.optimiser import (
    load_optimiser_state,
    make_optimiser,
    optimiser_state,
    set_learning_rate,
)
from fedcl.learning.private_step import private_epochs, train_private_epoch
from fedcl.learning.replay import ReplayedStep
from fedcl.learning.strategy import Strategy
from fedcl.learning.task import Batch, in_batches
from fedcl.learning.visit import Visit
from fedcl.learning.weights import load_weights, moved_towards, to_arrays
from fedcl.parcel import Arrays, Parcel


class Epoch(BaseModel):
    learning_rate: float
    train_loss: float | None = None
    penalty: float | None = None
    validation_loss: float | None = None
    """A site withholds this one if few patients are behind it, and all three under privacy."""


def train(
    visit: Visit, strategies: Sequence[Strategy], checkpoint: Path | None = None
) -> tuple[Arrays, list[Epoch]]:
    """The weights that the settings `keep`, and the history.

    Each epoch draws from its own seed, so resuming from `checkpoint` gives the same result.
    """
    with reproducible(visit.seed):
        for strategy in strategies:
            strategy.prepare(visit)
    if visit.mechanism:
        visit.settings = visit.settings.fixed(private_epochs(visit.mechanism))
    settings = visit.settings
    optimiser = make_optimiser(visit.model, settings)
    best: Arrays = {}
    history: list[Epoch] = []
    if checkpoint and checkpoint.exists():
        best, history = _restore(Parcel.load(checkpoint), visit, optimiser)

    losses = [epoch.validation_loss or 0.0 for epoch in history]
    while rate := next_learning_rate(losses, settings):
        history.append(_run_epoch(visit, strategies, optimiser, len(history), rate))
        loss = history[-1].validation_loss or 0.0
        if settings.keep != "best" or loss < min(losses, default=math.inf):
            weights = to_arrays(visit.model.state_dict())
            averaged = len(history) - settings.epochs // 2 if settings.keep == "average" else 1
            best = moved_towards(best, weights, 1 / averaged) if averaged > 1 else weights
        losses.append(loss)
        if checkpoint:
            _snapshot(visit, optimiser, best, history).save(checkpoint)
    for strategy in strategies:
        best = strategy.conclude(visit, best)
    return best, history


def _run_epoch(
    visit: Visit,
    strategies: Sequence[Strategy],
    optimiser: torch.optim.Optimizer,
    epoch: int,
    rate: float,
) -> Epoch:
    seed = derive_seed(visit.seed, "epoch", epoch)
    if visit.mechanism:
        with reproducible(seed):
            train_private_epoch(visit, strategies, optimiser, epoch)
        return Epoch(learning_rate=rate)
    set_learning_rate(optimiser, rate)
    train_loss, penalty = _train_epoch(visit, strategies, optimiser, epoch, seed)
    loss = validation_loss(visit)
    if not math.isfinite(train_loss + penalty + loss):
        raise DivergedError(
            f"the loss is not finite in epoch {epoch + 1}, at learning rate {rate:g}"
        )
    return Epoch(learning_rate=rate, train_loss=train_loss, penalty=penalty, validation_loss=loss)


def next_learning_rate(losses: Sequence[float], settings: VisitSettings) -> float | None:
    """The plateau schedule as a function of the validation losses so far; None ends training."""
    best, waited, reductions = math.inf, 0, 0
    for loss in losses:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        if waited > settings.plateau_patience:
            waited, reductions = 0, reductions + 1
    if len(losses) >= settings.epochs or reductions > settings.max_reductions:
        return None
    return settings.learning_rate * settings.plateau_factor**reductions


def validation_loss(visit: Visit) -> float:
    """The training loss on the validation split, without any penalty."""
    settings, samples = visit.settings, visit.validation
    logits = predict_logits(
        visit.task, visit.model, samples, settings.batch_size, settings.precision
    )
    return float(visit.task.data_loss(logits.double(), torch.tensor(samples.targets).double()))


def _draw_batches(visit: Visit, seed: int) -> tuple[Samples, list[NDArray[np.intp]]]:
    """One epoch's. A small site is passed over several times, so that it gets enough steps."""
    generator, samples, size = np.random.default_rng(seed), visit.train, visit.settings.batch_size
    passes = (visit.settings.min_epoch_steps - 1) * size // len(samples) + 1
    order = np.concatenate([generator.permutation(len(samples)) for _ in range(passes)])
    groups = in_batches(order, size)
    if visit.mixed_in is None:
        return samples, groups
    coresets, count = visit.mixed_in
    count = min(count, len(coresets))
    return pool_samples([samples, coresets]), [
        np.concatenate(
            [group, len(samples) + generator.choice(len(coresets), count, replace=False)]
        )
        for group in groups
    ]


def _train_epoch(
    visit: Visit,
    strategies: Sequence[Strategy],
    optimiser: torch.optim.Optimizer,
    epoch: int,
    seed: int,
) -> tuple[float, float]:
    settings, device = visit.settings, visit.device
    samples, groups = _draw_batches(visit, seed)
    objective = visit.task.objective(visit.model, len(visit.train), visit.prior)
    augmenter = torch.Generator().manual_seed(seed + 1) if settings.augment else None
    totals = torch.zeros(2, device=device)

    def backward(batch: Batch) -> None:
        optimiser.zero_grad()
        with autocast(device, settings.precision):
            logits, loss = objective(batch)
            penalty = torch.zeros((), device=device)
            for strategy in strategies:
                penalty = penalty + strategy.penalty(batch, logits)
        (loss + penalty).backward()
        if visit.max_gradient_norm:
            clip_grad_norm_(visit.model.parameters(), visit.max_gradient_norm)
        totals.add_(torch.stack([loss.detach(), penalty.detach()]))

    replayable = visit.task.replayable and all(strategy.replayable for strategy in strategies)
    compute_gradients = ReplayedStep(backward) if replayable and device.type == "cuda" else backward
    visit.model.train()
    for module in visit.kept_in_eval:
        module.eval()
    with reproducible(seed):
        for step, batch in enumerate(visit.task.batches(samples, groups, device, augmenter)):
            compute_gradients(batch)
            optimiser.step()
            visit.report((epoch + (step + 1) / len(groups)) / settings.epochs)
    optimiser.zero_grad()
    loss, penalty = (totals / len(groups)).tolist()
    return loss, penalty


def _snapshot(
    visit: Visit, optimiser: torch.optim.Optimizer, best: Arrays, history: list[Epoch]
) -> Parcel:
    weights = to_arrays(visit.model.state_dict())
    return Parcel(
        {"weights": weights, "best": best, **optimiser_state(optimiser, visit.model)},
        {"history": [epoch.model_dump() for epoch in history]},
    )


def _restore(
    snapshot: Parcel, visit: Visit, optimiser: torch.optim.Optimizer
) -> tuple[Arrays, list[Epoch]]:
    load_weights(visit.model, snapshot.arrays["weights"])
    load_optimiser_state(optimiser, visit.model, snapshot.arrays)
    return snapshot.arrays["best"], [Epoch(**epoch) for epoch in snapshot.meta["history"]]
