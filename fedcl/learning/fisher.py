"""The diagonal of the empirical Fisher matrix, from each sample's own gradient."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedcl.learning.device import sharing_cores
from fedcl.learning.gradients import goes_one_by_one, is_large_for_cpu, one_by_one, sample_gradients
from fedcl.learning.likelihood import negative_log_likelihood
from fedcl.learning.task import Batch, in_batches
from fedcl.learning.visit import Visit
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays
from fedcl.privacy.mechanism import Mechanism
from fedcl.progress import reporting

PRIVATE_BOUND = 0.05
"""On the length of one patient's squared gradient."""
_MAX_THREADS = 8


def visit_fisher(visit: Visit, at_most: int | None = None) -> Arrays:
    """The Fisher diagonal over the visit's training split, or a random part, not augmented."""
    if visit.mechanism:
        return to_arrays(_private_fisher(visit, visit.mechanism))
    chosen = np.sort(np.random.default_rng(visit.seed).permutation(len(visit.train))[:at_most])
    visit.require_enough_patients(visit.train.subset(chosen))
    groups = reporting(in_batches(chosen, visit.settings.batch_size), visit.report)
    batches = visit.task.batches(visit.train, groups, visit.device)
    return to_arrays(fisher_diagonal(visit.model, batches))


def fisher_diagonal(model: nn.Module, batches: Iterable[Batch]) -> dict[str, Tensor]:
    """The mean squared gradient of a sample's log-likelihood, summed over its known labels.

    The model runs in evaluation mode and is left unchanged.
    """
    totals = {name: torch.zeros_like(value) for name, value in model.eval().named_parameters()}
    batches = iter(batches)
    first, count = next(batches), 0
    # One image scales badly over cores, so each core takes its own. Python's lock limits that.
    threads = min(torch.get_num_threads(), _MAX_THREADS) if is_large_for_cpu(first) else 1
    models = [model, *(deepcopy(model) for _ in range(threads - 1))]
    sums = [totals, *(deepcopy(totals) for _ in range(threads - 1))]
    with sharing_cores(threads) as side_by_side:
        for batch in chain([first], batches):
            parts = map(Batch, *(each.tensor_split(threads) for each in batch))
            list(side_by_side(_add_squares, sums, models, parts))
            count += len(batch.inputs)
    return {name: torch.stack([each[name] for each in sums]).sum(dim=0) / count for name in totals}


def _add_squares(totals: dict[str, Tensor], model: nn.Module, batch: Batch) -> None:
    if goes_one_by_one(model, batch):  # Then only one sample's gradient is ever held.
        for gradients in one_by_one(model, dict(model.named_parameters()), _loss, batch):
            torch._foreach_addcmul_(list(totals.values()), gradients, gradients)
    else:
        for name, squares in _squared_gradients(model, batch):
            totals[name] += squares.sum(dim=0)


def _private_fisher(visit: Visit, mechanism: Mechanism) -> dict[str, Tensor]:
    def squares(samples: NDArray[np.intp]) -> Iterator[tuple[str, Tensor]]:
        return _squared_gradients(visit.model, visit.batch(samples))

    like = dict(visit.model.named_parameters())
    noisy = mechanism.mean("fisher", 0, visit.train.patients, squares, like, PRIVATE_BOUND)
    return {name: values.clamp(min=0) for name, values in noisy.items()}


def _squared_gradients(model: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
    for name, rows in sample_gradients(model.eval(), dict(model.named_parameters()), _loss, batch):
        yield name, rows.square()


def _loss(sample: Batch, logits: Tensor) -> Tensor:
    return negative_log_likelihood(logits, sample.targets).sum()
