"""Running a model without changing it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fedcl.data.samples import Samples
from fedcl.learning.device import autocast
from fedcl.learning.head import cached_features, find_head, recorded_features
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
    device = next(model.eval().parameters()).device
    if precision == "fp32" and (features := cached_features(task, model, samples)) is not None:
        return find_head(model)[1].forward(torch.from_numpy(features).to(device)).cpu()

    def forward(inputs: Tensor) -> Tensor:
        with autocast(device, precision):
            return model(inputs)  # type: ignore[no-any-return]

    logits = torch.empty(samples.targets.shape, device=device)
    return _fill(logits, forward, task, samples, batch_size, report)


@torch.no_grad()
def predict_features(
    task: Task,
    model: nn.Module,
    samples: Samples,
    batch_size: int = 16,
    report: Report = unreported,
) -> Tensor:
    """What enters an image model's head, on the CPU."""
    head = find_head(model.eval())[1]
    features = head.weight.new_empty(len(samples), head.in_features)
    with recorded_features(model) as seen:
        return _fill(
            features, lambda x: (model(x), seen.pop())[1], task, samples, batch_size, report
        )


def _fill(
    rows: Tensor,
    forward: Callable[[Tensor], Tensor],
    task: Task,
    samples: Samples,
    batch_size: int,
    report: Report,
) -> Tensor:
    """In place: many small results between large activations fragment the heap."""
    groups = reporting(in_batches(np.arange(len(samples)), batch_size), report)
    done = 0
    for batch in task.batches(samples, groups, rows.device):
        rows[done : done + len(batch.inputs)] = forward(batch.inputs)
        done += len(batch.inputs)
    return rows.cpu()
