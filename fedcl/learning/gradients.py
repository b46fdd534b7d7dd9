"""Each sample's own gradient."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedcl.learning.task import Batch

SampleLoss = Callable[[Batch, Tensor], Tensor]
"""From a batch of one sample, and its logits."""


def sample_gradients(
    model: nn.Module, parameters: Mapping[str, Tensor], loss: SampleLoss, batch: Batch
) -> Iterator[tuple[str, Tensor]]:
    """By name, a row for each sample, with `parameters` in the place of the model's own."""

    def sample_loss(point: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        single = Batch(inputs.unsqueeze(0), targets.unsqueeze(0))
        return loss(single, functional_call(model, point, single.inputs))

    point = {name: value.detach() for name, value in parameters.items()}
    if not _is_recurrent(model):
        with sdpa_kernel(SDPBackend.MATH), torch.no_grad():  # vmap has no rule for fused attention.
            gradients = vmap(grad(sample_loss), in_dims=(None, 0, 0))(point, *batch)
        yield from gradients.items()
        return
    leaves = [value.requires_grad_() for value in point.values()]
    # cuDNN refuses a recurrent layer's backward pass in evaluation mode.
    with torch.backends.cudnn.flags(enabled=False):
        rows = [
            torch.autograd.grad(sample_loss(point, *sample), leaves, materialize_grads=True)
            for sample in zip(*batch, strict=True)
        ]
    yield from zip(point, map(torch.stack, zip(*rows, strict=True)), strict=True)


def _is_recurrent(model: nn.Module) -> bool:
    """vmap has no rule for recurrent layers."""
    return any(
        isinstance(module, nn.RNNBase) or hasattr(module, "recurrent") for module in model.modules()
    )
