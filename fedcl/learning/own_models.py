"""Networks and checkpoints that a user brings."""

from pathlib import Path

import torch
from torch import Tensor, nn

from fedcl.config.models import Architecture
from fedcl.errors import ConfigError
from fedcl.plugins import load_plugin, model_source

_WRAPPERS = ("_orig_mod.", "module.", "model.", "backbone.")


def build_own_model(architecture: Architecture, shape: tuple[int, ...], outputs: int) -> nn.Module:
    """`shape` is that of one sample."""
    name = architecture.name
    build = load_plugin("model", name)
    if model_source(name) != architecture.source:
        raise ConfigError(f"the plug-in of the model {name!r} has other code than the study's")
    try:
        model: nn.Module = build(shape, outputs)
        with torch.no_grad():
            found = tuple(model.eval()(torch.zeros(2, *shape)).shape)
    except Exception as error:  # The user's code may raise anything.
        raise ConfigError(f"[model]: {name} cannot take inputs of {shape}: {error!r}") from error
    if found != (2, outputs):
        raise ConfigError(f"[model]: {name} gave {found} for 2 samples and {outputs} labels")
    return model


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """safetensors, or tensors saved by torch. Training tools wrap their names in a prefix."""
    from timm.models import load_state_dict

    try:
        tensors: dict[str, Tensor] = load_state_dict(str(path), weights_only=True)
        for prefix in _WRAPPERS:
            if all(name.startswith(prefix) for name in tensors):
                tensors = {name.removeprefix(prefix): value for name, value in tensors.items()}
    except Exception as error:  # The loaders raise many types.
        raise ConfigError(f"{path}: not a file of weights: {str(error)[:300]}") from error
    if not tensors or not all(isinstance(each, Tensor) for each in tensors.values()):
        raise ConfigError(f"{path}: not a file of weights: expected tensors by name")
    return tensors


def load_checkpoint(model: nn.Module, path: Path) -> nn.Module:
    try:
        model.load_state_dict(read_checkpoint(path))
    except RuntimeError as error:
        raise ConfigError(f"{path}: does not fit the model: {str(error)[:300]}") from None
    return model
