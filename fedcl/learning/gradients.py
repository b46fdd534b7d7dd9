"""Each sample's own gradient."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedcl.learning.task import Batch

SampleLoss = Callable[[Batch, Tensor], Tensor]
"""From a batch of one sample, and its logits."""

_LARGE = 100
"""Pixels a side, from which one image keeps a processor busy."""


def sample_gradients(
    model: nn.Module, parameters: Mapping[str, Tensor], loss: SampleLoss, batch: Batch
) -> Iterator[tuple[str, Tensor]]:
    """By name, a row for each sample, with `parameters` in the place of the model's own."""
    point = {name: value.detach() for name, value in parameters.items()}

    def logits(inputs: Tensor, point: dict[str, Tensor] = point) -> Tensor:
        return functional_call(model, point, inputs)  # type: ignore[no-any-return]

    if goes_one_by_one(model, batch):
        rows = one_by_one(logits, [value.requires_grad_() for value in point.values()], loss, batch)
        yield from zip(point, map(torch.stack, zip(*rows, strict=True)), strict=True)
        return

    def sample_loss(point: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        single = Batch(inputs.unsqueeze(0), targets.unsqueeze(0))
        return loss(single, logits(single.inputs, point))

    with sdpa_kernel(SDPBackend.MATH), torch.no_grad():  # vmap has no rule for fused attention.
        gradients = vmap(grad(sample_loss), in_dims=(None, 0, 0))(point, *batch)
    yield from gradients.items()


def one_by_one(
    logits: Callable[[Tensor], Tensor], leaves: Sequence[Tensor], loss: SampleLoss, batch: Batch
) -> Iterator[tuple[Tensor, ...]]:
    for inputs, targets in zip(batch.inputs.split(1), batch.targets.split(1), strict=True):
        # cuDNN refuses a recurrent layer's backward pass in evaluation mode.
        with torch.backends.cudnn.flags(enabled=False), torch.enable_grad():
            value = loss(Batch(inputs, targets), logits(inputs))
            gradients = torch.autograd.grad(value, leaves, materialize_grads=True)
        yield gradients


def goes_one_by_one(model: nn.Module, batch: Batch) -> bool:
    """vmap has no rule for recurrent layers. On a CPU, its convolutions are the slower way."""
    is_large = batch.inputs.is_cpu and batch.inputs.ndim == 4 and batch.inputs.size(-1) >= _LARGE
    return is_large or any(
        isinstance(module, nn.RNNBase) or hasattr(module, "recurrent") for module in model.modules()
    )
