"""The masked Bernoulli likelihood that all tasks share. A NaN target is a masked label."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def negative_log_likelihood(logits: Tensor, targets: Tensor) -> Tensor:
    """For each sample, binary cross-entropy summed over its known labels."""
    losses = functional.binary_cross_entropy_with_logits(
        logits, targets.nan_to_num(), reduction="none"
    )
    return torch.where(targets.isnan(), 0, losses).sum(dim=-1)


def labels_per_sample(targets: NDArray[np.float32]) -> float:
    """Dividing by this turns the likelihood into a mean over known labels.

    One constant for a whole data set gives every known label the same weight, whichever samples
    happen to share its batch.
    """
    return np.count_nonzero(~np.isnan(targets)) / len(targets)


def bernoulli_kl(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """KL(teacher || student) for each label on its own."""
    soft_targets = teacher_logits.sigmoid()
    cross_entropy, entropy = (
        functional.binary_cross_entropy_with_logits(logits, soft_targets, reduction="none")
        for logits in (student_logits, teacher_logits)
    )
    return cross_entropy - entropy
