"""The diagonal of the empirical Fisher matrix, from each sample's own gradient."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedcl.learning.likelihood import negative_log_likelihood
from fedcl.learning.task import Batch, in_batches
from fedcl.learning.visit import Visit
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays
from fedcl.progress import reporting


def visit_fisher(visit: Visit, at_most: int | None = None) -> Arrays:
    """The Fisher diagonal over the visit's training split, or a random part, not augmented."""
    chosen = np.sort(np.random.default_rng(visit.seed).permutation(len(visit.train))[:at_most])
    visit.require_enough_patients(visit.train.subset(chosen))
    groups = reporting(in_batches(chosen, visit.settings.batch_size), visit.report)
    batches = visit.task.batches(visit.train, groups, visit.device)
    return to_arrays(fisher_diagonal(visit.model, batches))


def fisher_diagonal(model: nn.Module, batches: Iterable[Batch]) -> dict[str, Tensor]:
    """The mean squared gradient of a sample's log-likelihood, summed over its known labels.

    The model runs in evaluation mode and is left unchanged.
    """
    model.eval()
    totals = {name: torch.zeros_like(value) for name, value in model.named_parameters()}
    # vmap has no rule for recurrent layers.
    recurrent = any(
        isinstance(module, nn.RNNBase) or hasattr(module, "recurrent") for module in model.modules()
    )
    gradients_of = _one_by_one if recurrent else _vectorised
    count = 0
    for batch in batches:
        for name, gradients in gradients_of(model, batch):
            totals[name] += gradients.square().sum(dim=0)
        count += len(batch.inputs)
    return {name: total / count for name, total in totals.items()}


def _vectorised(model: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
    def sample_loss(parameters: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        logits = functional_call(model, parameters, inputs.unsqueeze(0))
        return negative_log_likelihood(logits[0], targets)

    parameters = {name: value.detach() for name, value in model.named_parameters()}
    with sdpa_kernel(SDPBackend.MATH):  # vmap has no rule for fused attention.
        gradients = vmap(grad(sample_loss), in_dims=(None, 0, 0))(parameters, *batch)
    yield from gradients.items()


def _one_by_one(model: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
    parameters = dict(model.named_parameters())
    for inputs, targets in zip(*batch, strict=True):
        # cuDNN refuses a recurrent layer's backward pass in evaluation mode.
        with torch.backends.cudnn.flags(enabled=False):
            loss = negative_log_likelihood(model(inputs.unsqueeze(0))[0], targets)
            gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        for name, gradient in zip(parameters, gradients, strict=True):
            yield name, gradient.unsqueeze(0)
