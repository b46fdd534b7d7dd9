"""All that the trainer and a strategy can see at a site."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedcl.config.study import VisitSettings
from fedcl.data.samples import Samples
from fedcl.errors import TooFewPatientsError
from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.task import Batch, Task
from fedcl.parcel import Arrays
from fedcl.privacy.mechanism import Mechanism
from fedcl.progress import Report, unreported

FROZEN_GRADIENT_NORM = 1.0
SMALL_SITE = 1000
"""With fewer training samples, the first prior would outweigh them all, so it counts for less."""


@dataclass
class Visit:
    task: Task
    model: nn.Module
    """On its device. It holds the incoming weights until training begins."""
    train: Samples
    validation: Samples
    settings: VisitSettings
    seed: int
    learned: NDArray[np.bool_]
    """For each output, whether an earlier visit trained it."""
    carried: Mapping[str, Arrays] = field(default_factory=dict)
    """What the last site passed on beside the weights, by kind."""
    kept_in_eval: list[nn.Module] = field(default_factory=list)
    """Modules that the trainer leaves in evaluation mode."""
    max_gradient_norm: float | None = None
    report: Report = unreported
    mixed_in: tuple[Samples, int] | None = None
    """Coresets, and how many of their samples join each batch."""
    prior: Prior | None = None
    """Of a Bayesian model. A later visit has none unless a strategy sets one."""
    round: int = 0
    others: int = 0
    """The training samples of the sites that the stop names as `beside` it."""
    min_patients: int = 0
    """Behind anything that leaves, by the site's policy."""
    mechanism: Mechanism | None = None
    """Under differential privacy, the only way in which the samples may shape a result."""

    def __post_init__(self) -> None:
        self.require_enough_patients(self.train)
        if self.mixed_in:
            self.require_enough_patients(self.mixed_in[0])
        # At a later visit, the first prior would erase what earlier sites taught.
        if isinstance(self.model, BayesianModel) and not self.learned.any():
            self.prior = Prior(self.model.first_prior, min(len(self.train) / SMALL_SITE, 1))

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def share(self) -> float:
        """This site's, of its own and the `others`' training samples."""
        return len(self.train) / (len(self.train) + self.others)

    @property
    def batch_norms(self) -> list[nn.Module]:
        return [
            each
            for each in self.model.modules()
            if isinstance(each, nn.modules.batchnorm._BatchNorm)
        ]

    def batch(self, chosen: NDArray[np.intp]) -> Batch:
        """These training samples, not augmented."""
        return next(self.task.batches(self.train, [chosen], self.device))

    def require_enough_patients(self, samples: Samples) -> None:
        if (count := samples.count_patients()) < self.min_patients:
            raise TooFewPatientsError(
                f"asked to use {count} patients, but [policy] min_patients is {self.min_patients}"
            )

    def freeze_batch_statistics(self) -> None:
        """Normalise with the incoming running statistics, and leave them as they are.

        Batch statistics are what makes the paper's learning rate stable, so gradients are clipped.
        """
        self.max_gradient_norm = FROZEN_GRADIENT_NORM
        self.kept_in_eval += self.batch_norms
