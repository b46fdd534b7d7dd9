"""A set of samples that can be batched, whichever task or sites they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray


class Inputs(Protocol):
    """Model inputs by row number: a cache on disk, or simply an array."""

    def __getitem__(self, rows: NDArray[np.intp], /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    rows: NDArray[np.intp]
    """Where each sample is in `inputs`."""
    targets: NDArray[np.float32]
    """Samples by labels: 1, 0, or NaN where masked."""
    patients: NDArray[np.intp]
    """The same number for the samples of one patient."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labelled(self) -> NDArray[np.bool_]:
        """For each label, whether any sample has a value for it."""
        return np.asarray(~np.isnan(self.targets).all(axis=0))

    def count_patients(self) -> int:
        """Those with a known label."""
        return len(np.unique(self.patients[~np.isnan(self.targets).all(axis=1)]))

    def subset(self, chosen: NDArray[Any]) -> Self:
        return replace(
            self,
            rows=self.rows[chosen],
            targets=self.targets[chosen],
            patients=self.patients[chosen],
        )

    def batch(self, chosen: NDArray[np.intp]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        return self.inputs[self.rows[chosen]], self.targets[chosen]


@dataclass(frozen=True)
class _PooledInputs:
    parts: Sequence[Samples]
    starts: NDArray[np.intp]

    def __getitem__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        pieces = [
            self.parts[owner].batch(rows[owners == owner] - self.starts[owner])[0]
            for owner in np.unique(owners)
        ]
        grouped_order = np.argsort(owners, kind="stable")
        return np.concatenate(pieces)[np.argsort(grouped_order)]


def pool_samples(parts: Sequence[Samples]) -> Samples:
    """Several sites' samples as one set, without copying their inputs."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *map(len, parts)])
    return Samples(
        _PooledInputs(parts, starts),
        np.arange(starts[-1]),
        np.concatenate([part.targets for part in parts]),
        np.concatenate([part.patients * len(parts) + site for site, part in enumerate(parts)]),
    )
