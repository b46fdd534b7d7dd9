"""The one way in which patients shape a private result: a sampled, clipped and noisy mean."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedcl.errors import OverBudgetError
from fedcl.privacy.accounting import Protection, Purpose
from fedcl.privacy.noise import normal_like, uniform

Contributions = Callable[[NDArray[np.intp]], Iterable[tuple[str, Tensor]]]
"""From sample numbers to named tensors with a row for each, which depends on that sample alone."""

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Mechanism:
    protection: Protection
    keys: Mapping[Purpose, bytes]
    """From the ledger. They decide who is drawn, and the noise."""
    _used: set[tuple[Purpose, int]] = field(default_factory=set)

    def mean(
        self,
        purpose: Purpose,
        step: int,
        patients: NDArray[np.intp],
        contributions: Contributions,
        like: Mapping[str, Tensor],
        bound: float,
    ) -> dict[str, Tensor]:
        """Over patients, of the mean over each one's samples, cut to the length `bound`."""
        release = self.protection.releases.get(purpose)
        if not release or step >= release.steps or (purpose, step) in self._used:
            raise OverBudgetError(f"the request has not paid for step {step} of the {purpose}")
        self._used.add((purpose, step))
        key = self.keys[purpose]
        order = np.argsort(patients, kind="stable")
        _, starts, sizes = np.unique(patients[order], return_index=True, return_counts=True)
        is_drawn = uniform(key, f"{step} draw", len(starts)) < release.rate
        drawn = [order[start : start + size] for start, size in np.c_[starts, sizes][is_drawn]]
        return {
            name: (total + release.noise * bound * normal_like(key, f"{step} {name}", total))
            / (release.rate * len(starts))
            for name, total in clipped_sum(drawn, contributions, like, bound).items()
        }


def clipped_sum(
    patients: list[NDArray[np.intp]],
    contributions: Contributions,
    like: Mapping[str, Tensor],
    bound: float,
) -> dict[str, Tensor]:
    """`patients` holds each one's sample numbers."""
    from opacus.optimizers import DPOptimizer

    slots = {name: nn.Parameter(torch.zeros_like(tensor)) for name, tensor in like.items()}
    clipper = DPOptimizer(
        torch.optim.SGD(slots.values()),
        noise_multiplier=0,
        max_grad_norm=bound,
        expected_batch_size=1,
    )
    at_once = max(_VALUES_AT_ONCE // sum(tensor.numel() for tensor in like.values()), 4)
    for start in range(0, len(patients), at_once):
        group = patients[start : start + at_once]
        for name, means in _means(group, contributions, like, at_once).items():
            # No clipping bounds what is not a number, and an error would betray its patient.
            slots[name].grad_sample = means.nan_to_num_(0, 0, 0)  # type: ignore[attr-defined]
        clipper.clip_and_accumulate()
    return {
        name: slot.summed_grad if patients else slot.detach()  # type: ignore[attr-defined]
        for name, slot in slots.items()
    }


def _means(
    patients: list[NDArray[np.intp]],
    contributions: Contributions,
    like: Mapping[str, Tensor],
    at_once: int,
) -> dict[str, Tensor]:
    samples, sizes = np.concatenate(patients), np.array([len(each) for each in patients])
    if len(samples) == len(patients):
        return {name: rows.detach().contiguous() for name, rows in contributions(samples)}
    device = next(iter(like.values())).device
    owners = torch.tensor(np.repeat(np.arange(len(patients)), sizes), device=device)
    sums = {name: each.new_zeros(len(patients), *each.shape) for name, each in like.items()}
    for start in range(0, len(samples), at_once):
        part = slice(start, start + at_once)
        for name, rows in contributions(samples[part]):
            sums[name].index_add_(0, owners[part], rows.detach())
    counts = torch.tensor(sizes, device=device)
    return {name: each.div_(counts.view(-1, *[1] * (each.ndim - 1))) for name, each in sums.items()}
