"""The optimiser of a visit, and its state as arrays."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fedcl.config.study import VisitSettings
from fedcl.learning.posterior import BayesianModel
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays

SCALE_RATE_FACTOR = 10.0
"""A log scale has to move by units where a weight moves by hundredths, so it learns faster."""

_STATE_KEYS = {"momentum": "momentum_buffer"} | {
    key: key for key in ("exp_avg", "exp_avg_sq", "step")
}


def make_optimiser(model: nn.Module, settings: VisitSettings) -> Optimizer:
    groups: list[dict[str, Any]] = [{"params": model.parameters()}]
    if isinstance(model, BayesianModel):
        scales = {"params": model.log_scale, "factor": SCALE_RATE_FACTOR, "weight_decay": 0}
        groups = [{"params": model.loc}, scales]
    rate, momentum, decay = settings.learning_rate, settings.momentum, settings.weight_decay
    if settings.optimiser == "adam":
        return torch.optim.Adam(groups, rate, (momentum, 0.999), weight_decay=decay, fused=True)
    return torch.optim.SGD(groups, rate, momentum, weight_decay=decay, foreach=True)


def set_learning_rate(optimiser: Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate * group.get("factor", 1)


def optimiser_state(optimiser: Optimizer, model: nn.Module) -> dict[str, Arrays]:
    """Arrays by kind, and then by the name of their parameter."""
    state: dict[str, dict[str, Tensor]] = {kind: {} for kind in _STATE_KEYS}
    for name, parameter in model.named_parameters():
        for kind, key in _STATE_KEYS.items():
            if (value := optimiser.state.get(parameter, {}).get(key)) is not None:
                state[kind][name] = value
    return {kind: to_arrays(tensors) for kind, tensors in state.items()}


def load_optimiser_state(
    optimiser: Optimizer, model: nn.Module, arrays: Mapping[str, Arrays]
) -> None:
    for kind, key in _STATE_KEYS.items():
        for name, array in arrays.get(kind, {}).items():
            parameter = model.get_parameter(name)
            value = torch.tensor(array, device=parameter.device)
            if value.shape == parameter.shape:  # It takes the parameter's memory format.
                value = torch.empty_like(parameter).copy_(value)
            optimiser.state[parameter][key] = value
