"""Running a model without changing it."""

import numpy as np
import torch
from torch import Tensor, nn

from fedcl.data.samples import Samples
from fedcl.learning.device import autocast
from fedcl.learning.task import Task, in_batches
from fedcl.progress import Report, reporting, unreported


@torch.no_grad()
def predict_logits(
    task: Task,
    model: nn.Module,
    samples: Samples,
    batch_size: int,
    precision: str = "fp32",
    report: Report = unreported,
) -> Tensor:
    """Samples by labels, on the CPU. In fp32 by default: bf16 logits tie, which shifts an AUROC."""
    model.eval()
    device = next(model.parameters()).device
    groups = reporting(in_batches(np.arange(len(samples)), batch_size), report)
    # Filled in place: many small results between large activations fragment the heap.
    logits = torch.empty(samples.targets.shape, device=device)
    done = 0
    for batch in task.batches(samples, groups, device):
        with autocast(device, precision):
            logits[done : done + len(batch.inputs)] = model(batch.inputs)
        done += len(batch.inputs)
    return logits.cpu()
