"""What noisy releases cost, by Opacus's Rényi accountant.

Rényi accounts also hold when a later study is chosen in the light of an earlier one.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from fedcl.config.base import Settings
from fedcl.config.privacy import MAX_STEPS, Rate

Purpose = Literal["gradient", "centre", "fisher"]
_ORDERS = [
    1.1,
    1.25,
    *np.arange(1.5, 6, 0.25).tolist(),
    *range(6, 33),
    40,
    48,
    64,
    96,
    128,
    256,
    512,
]


class Release(Settings):
    """`steps` sums over patients, each drawn at `rate`, with `noise` times the bound added."""

    noise: Annotated[float, Field(ge=0.01, le=1e6)]
    rate: Rate = 1.0
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 1

    def scaled(self, factor: float) -> "Release":
        return self.model_copy(update={"noise": self.noise * factor})


class Protection(Settings):
    """How one request is to be answered. The site works out for itself what that costs."""

    releases: dict[Purpose, Release]
    clip: PositiveFloat

    @property
    def is_head_only(self) -> bool:
        return "centre" in self.releases


def epsilon_of(releases: Iterable[Release], delta: float) -> float:
    from opacus.accountants.analysis import rdp

    steps: Counter[tuple[float, float]] = Counter()
    for release in releases:
        steps[release.rate, release.noise] += release.steps
    if not steps:
        return 0.0
    total = sum(count * _divergences(*step) for step, count in steps.items())
    with warnings.catch_warnings(action="ignore"):  # The first or last order is a bound too.
        epsilon, _ = rdp.get_privacy_spent(orders=_ORDERS, rdp=total, delta=delta)
    return max(float(epsilon), 0.0)


def noise_factor(releases: Sequence[Release], epsilon: float, delta: float) -> float:
    """By how much to multiply each release's noise, so that together they just stay in budget."""
    from scipy.optimize import brentq

    def excess(log_factor: float) -> float:
        scaled = (release.scaled(math.exp(log_factor)) for release in releases)
        return math.log(epsilon_of(scaled, delta) / epsilon + 1e-9)

    low = high = 0.0
    while excess(low) < 0:
        low -= 1
    while excess(high) >= 0:
        high += 1
    root = math.exp(brentq(excess, low, high, xtol=1e-6))
    # Rounded up, so that it is the same on every machine, and with it the key of each step.
    unit = 10.0 ** (math.floor(math.log10(root)) - 3)
    return round(math.ceil(root / unit + 0.01) * unit, 12)


@lru_cache(maxsize=4096)
def _divergences(rate: float, noise: float) -> NDArray[Any]:
    from opacus.accountants.analysis import rdp

    return np.asarray(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS))
