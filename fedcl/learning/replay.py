"""Replaying a training step as a CUDA graph.

At the paper's batch size a GPU spends most of a step waiting for Python to launch small kernels.
"""

import warnings
from collections.abc import Callable
from functools import cache

import torch

from fedcl.learning.task import Batch

_WARM_UP_STEPS = 2


class ReplayedStep:
    """Calls `step` for one epoch's batches, of which only the last may have another shape."""

    def __init__(self, step: Callable[[Batch], None]) -> None:
        self._step = step
        self._calls = 0
        self._needs_host = False
        self._recorded: tuple[torch.cuda.CUDAGraph, Batch] | None = None

    def __call__(self, batch: Batch) -> None:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            self._warm_up(batch)
            return
        if self._recorded is None and not self._needs_host:
            graph, slots = torch.cuda.CUDAGraph(), Batch(*(tensor.clone() for tensor in batch))
            with torch.cuda.graph(graph, stream=_side_stream()):
                self._step(slots)
            self._recorded = graph, slots
        if self._recorded is None or batch.inputs.shape != self._recorded[1].inputs.shape:
            self._step(batch)
            return
        graph, slots = self._recorded
        for slot, tensor in zip(slots, batch, strict=True):
            slot.copy_(tensor)
        graph.replay()

    def _warm_up(self, batch: Batch) -> None:
        """A real step, which also shows whether the model waits for the host, as no graph can."""
        torch.cuda.synchronize()
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(_side_stream()):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._step(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize()
        self._needs_host = any("called a synchronizing" in str(each.message) for each in caught)


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for the process: the libraries keep a workspace for every stream that they have met."""
    return torch.cuda.Stream()
