"""An image model as a fixed backbone and a linear head. The backbone's features are cached."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from torch import Tensor, nn

from fedcl.data.cache import CachedImages
from fedcl.data.samples import Samples
from fedcl.errors import ConfigError
from fedcl.learning.task import Task
from fedcl.parcel import Parcel
from fedcl.storage import write_atomically


def head_of(model: nn.Module) -> tuple[str, nn.Linear] | None:
    """The linear layer that `get_classifier` gives, as timm's networks have it, and its name."""
    head = getattr(model, "get_classifier", lambda: None)()
    if not isinstance(head, nn.Linear) or head.bias is None:
        return None
    return next(name for name, module in model.named_modules() if module is head), head


def find_head(model: nn.Module) -> tuple[str, nn.Linear]:
    if not (found := head_of(model)):
        raise ConfigError("[model]: this network's get_classifier() does not give a linear layer")
    return found


def backbone_digest(task: Task, model: nn.Module) -> str:
    head = f"{find_head(model)[0]}."
    tensors = {name: t for name, t in model.state_dict().items() if not name.startswith(head)}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    meta = {"architecture": task.architecture.model_dump(), "preprocessing": task.preprocessing()}
    return Parcel({"weights": arrays}, meta).digest


@contextmanager
def recorded_features(model: nn.Module) -> Iterator[list[Tensor]]:
    """Collects what enters the head, batch by batch."""
    seen: list[Tensor] = []
    with find_head(model)[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        yield seen


def cached_features(task: Task, model: nn.Module, samples: Samples) -> NDArray[Any] | None:
    if not isinstance(images := samples.inputs, CachedImages) or not _folder(images).exists():
        return None
    if (
        not head_of(model)
        or not (path := _folder(images) / backbone_digest(task, model)[:32]).exists()
    ):
        return None
    return safetensors.numpy.load_file(path)["features"][samples.rows]


def cache_features(
    task: Task, model: nn.Module, images: CachedImages, features: NDArray[np.float32]
) -> None:
    path = _folder(images) / backbone_digest(task, model)[:32]
    write_atomically(path, safetensors.numpy.save({"features": features}))


def _folder(images: CachedImages) -> Path:
    return images.pixel_file.with_name(f"features-{images.digest[:16]}")
