"""Learning Without Forgetting (Lenga et al., equation 7)."""

import copy
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from fedcl.config.base import Settings
from fedcl.learning.likelihood import bernoulli_kl
from fedcl.learning.strategy import Strategy
from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit


class Lwf(Strategy):
    """Adds the KL from the incoming model: a distilled label counts `weight` times a real one."""

    class Options(Settings):
        weight: NonNegativeFloat = 2.0
        labels: Literal["auto", "missing", "all"] = "auto"

    options: Options
    replayable = keeps_privacy = True

    def shapes_training(self, *, adapting: bool) -> bool:
        return adapting and self.options.weight > 0

    def prepare(self, visit: Visit) -> None:
        # An output that no site has trained is noise, so only learned ones are distilled.
        missing = visit.learned & ~visit.train.labelled
        choices = {"missing": missing, "all": visit.learned}
        choices["auto"] = missing if missing.any() else visit.learned
        columns = np.flatnonzero(choices[self.options.labels])
        self.distilled = torch.as_tensor(columns, device=visit.device)
        self.weight = self.options.weight * visit.task.label_weight
        self.teacher = None
        if len(columns) and self.weight:
            self.teacher = copy.deepcopy(visit.model).eval().requires_grad_(False)

    def penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        if self.teacher is None:
            return 0.0
        taught = self.teacher(batch.inputs).float()
        divergence = bernoulli_kl(taught[:, self.distilled], logits[:, self.distilled])
        return self.weight * divergence.sum(dim=1).mean()
