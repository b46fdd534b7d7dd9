"""The contract for a task: all that differs between images and other kinds of data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from typing_extensions import TypeVar

from fedcl.config.models import Architecture
from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.samples import Inputs, Samples
from fedcl.hashing import digest
from fedcl.learning.device import reproducible, to_device
from fedcl.learning.likelihood import negative_log_likelihood
from fedcl.learning.metrics import RANKING, Metric
from fedcl.learning.posterior import Prior
from fedcl.progress import Report

Design = TypeVar("Design", bound=Architecture, default=Any)


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor


class Task(ABC, Generic[Design]):
    name: ClassVar[str]
    vocabulary: ClassVar[tuple[str, ...]]
    """The labels that every model of this task has an output for."""
    label_weight: ClassVar[float]
    """What one label's cross-entropy counts for in the loss.

    It is a constant because a mean over each site's own labels would multiply the learning rate
    at a site that has few of them.
    """
    metrics: ClassVar[tuple[Metric, ...]] = RANKING
    replayable: ClassVar[bool] = True
    """Its training step is known to give the same result as a CUDA graph."""

    def __init__(self, architecture: Design) -> None:
        self.architecture = architecture

    @property
    def is_bayesian(self) -> bool:
        return False

    @property
    def sgd_rate(self) -> float:
        """A learning rate that suits the model, for a strategy that needs SGD in place of Adam."""
        return 0.01

    @property
    def kind_of_weights(self) -> str:
        """As a site's policy names what a visit returns."""
        return "posterior" if self.is_bayesian else "weights"

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample."""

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

    def contract(self) -> dict[str, str]:
        """Digests of what every machine in a study must agree on."""
        with reproducible(0):
            tensors = self.build_model(1).state_dict()
        return {
            "labels": digest(self.vocabulary),
            "preprocessing": digest(self.preprocessing()),
            "model": digest({name: tensor.shape for name, tensor in tensors.items()}),
        }

    def data_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.label_weight * negative_log_likelihood(logits, targets).mean()

    def objective(
        self, model: nn.Module, size: int, prior: Prior | None
    ) -> Callable[[Batch], tuple[Tensor, Tensor]]:
        """From a batch, out of `size` samples, to its logits and the loss to minimise."""

        def loss(batch: Batch) -> tuple[Tensor, Tensor]:
            logits = model(batch.inputs).float()
            return logits, self.data_loss(logits, batch.targets)

        return loss

    def predictor(self, model: nn.Module) -> nn.Module:
        """What is scored."""
        return model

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
