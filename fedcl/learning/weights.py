"""Between a model's tensors and a parcel's arrays."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fedcl.parcel import Arrays


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Copies, so that further training cannot change them."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def load_weights(model: nn.Module, weights: Arrays) -> None:
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def moved_towards(start: Arrays, end: Arrays, share: float) -> Arrays:
    """Each of `start`'s arrays, that share of the way to `end`'s, in its own number type."""
    return {
        name: np.asarray(old + share * (end[name] - old), old.dtype) for name, old in start.items()
    }
