"""The masked Bernoulli likelihood that all tasks share. A NaN target is a masked label."""

import torch
from torch import Tensor
from torch.nn import functional


def negative_log_likelihood(logits: Tensor, targets: Tensor) -> Tensor:
    """For each sample, binary cross-entropy summed over its known labels."""
    losses = functional.binary_cross_entropy_with_logits(
        logits, targets.nan_to_num(), reduction="none"
    )
    return torch.where(targets.isnan(), 0, losses).sum(dim=-1)


def bernoulli_kl(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """KL(teacher || student) for each label on its own."""
    soft_targets = teacher_logits.sigmoid()
    cross_entropy, entropy = (
        functional.binary_cross_entropy_with_logits(logits, soft_targets, reduction="none")
        for logits in (student_logits, teacher_logits)
    )
    return cross_entropy - entropy
