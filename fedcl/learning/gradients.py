"""Each sample's own gradient."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext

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
    if not goes_one_by_one(model, batch):
        return iter(all_at_once(model, point, loss, batch).items())
    rows = one_by_one(model, point, loss, batch)
    return zip(point, map(torch.stack, zip(*rows, strict=True)), strict=True)


def all_at_once(
    model: nn.Module, point: dict[str, Tensor], loss: SampleLoss, batch: Batch
) -> dict[str, Tensor]:
    def sample_loss(point: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        single = Batch(inputs.unsqueeze(0), targets.unsqueeze(0))
        return loss(single, functional_call(model, point, single.inputs))

    with sdpa_kernel(SDPBackend.MATH), torch.no_grad():  # vmap has no rule for fused attention.
        return dict(vmap(grad(sample_loss), in_dims=(None, 0, 0))(point, *batch))


def one_by_one(
    model: nn.Module, parameters: Mapping[str, Tensor], loss: SampleLoss, batch: Batch
) -> Iterator[tuple[Tensor, ...]]:
    point = {name: value.detach().requires_grad_() for name, value in parameters.items()}
    for inputs, targets in zip(batch.inputs[:, None], batch.targets[:, None], strict=True):
        # cuDNN refuses a recurrent layer's backward pass in evaluation mode.
        no_cudnn = torch.backends.cudnn.flags(enabled=False) if inputs.is_cuda else nullcontext()
        with no_cudnn, torch.enable_grad():
            value = loss(Batch(inputs, targets), functional_call(model, point, inputs))
            gradients = torch.autograd.grad(value, list(point.values()), materialize_grads=True)
        yield gradients


def goes_one_by_one(model: nn.Module, batch: Batch) -> bool:
    return is_large_for_cpu(batch) or is_recurrent(model)


def is_large_for_cpu(batch: Batch) -> bool:
    """Then vmap's convolutions are the slower way."""
    return batch.inputs.is_cpu and batch.inputs.ndim == 4 and batch.inputs.size(-1) >= _LARGE


def is_recurrent(model: nn.Module) -> bool:
    """vmap has no rule for recurrent layers."""
    return any(
        isinstance(module, nn.RNNBase) or hasattr(module, "recurrent") for module in model.modules()
    )
