"""The contract for a task: all that differs between images and other kinds of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedcl.config.site import SiteConfig
from fedcl.config.study import Architecture
from fedcl.data.cohort import Cohort
from fedcl.data.samples import Inputs, Samples
from fedcl.learning.device import to_device
from fedcl.progress import Report


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor


class Task(ABC):
    vocabulary: ClassVar[tuple[str, ...]]
    """The labels that every model of this task has an output for."""
    label_weight: ClassVar[float]
    """What one label's cross-entropy counts for in the loss.

    It is a constant because a mean over each site's own labels would multiply the learning rate
    at a site that has few of them.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @abstractmethod
    def select(self, cohort: Cohort, site: SiteConfig) -> Cohort:
        """The usable rows, in an order that does not depend on the table's."""

    @abstractmethod
    def load_inputs(self, cohort: Cohort, report: Report) -> tuple[Inputs, str]:
        """The inputs of each row, and a digest of their content."""

    @abstractmethod
    def build_model(self, outputs: int, pretrained: bool | Path = False) -> nn.Module:
        """A model that returns one logit for each label."""

    @abstractmethod
    def check(self) -> None:
        """Raise a `ConfigError` if the architecture cannot be built or cannot take the inputs."""

    @abstractmethod
    def preprocess(self, inputs: Tensor, augmenter: torch.Generator | None) -> Tensor:
        """A batch as the model takes it, augmented if there is a generator to draw from."""

    @abstractmethod
    def preprocessing(self) -> dict[str, Any]:
        """What someone who uses a saved model must do to its inputs."""

    def batches(
        self,
        samples: Samples,
        groups: Iterable[NDArray[np.intp]],
        device: torch.device,
        augmenter: torch.Generator | None = None,
    ) -> Iterator[Batch]:
        for group in groups:
            inputs, targets = (to_device(array, device) for array in samples.batch(group))
            yield Batch(self.preprocess(inputs, augmenter), targets)


def in_batches(order: NDArray[np.intp], size: int) -> list[NDArray[np.intp]]:
    """A lone last sample joins the batch before it, as BatchNorm cannot train on one."""
    end = len(order) - 1 if size > 1 else len(order)
    return np.split(order, range(size, end, size))
