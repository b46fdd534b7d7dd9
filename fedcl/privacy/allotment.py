"""Sharing a study's epsilon among the steps that a route takes at one hospital."""

import math
from functools import cache

from fedcl.config.privacy import PrivacySettings
from fedcl.privacy.accounting import Protection, Purpose, Release, noise_factor

_SHARES: dict[Purpose, float] = {"centre": 0.15, "fisher": 0.1}
"""Roughly what each costs beside the training."""


@cache
def protections(
    privacy: PrivacySettings, sites: int, trainings: int, handovers: int
) -> tuple[Protection, Protection]:
    """For each training and each hand-over at a hospital's sites, to add up to epsilon."""
    steps, rate = max(privacy.steps // trainings, 1), privacy.sampling_rate
    # A site's centre is the same release at every step of a route.
    counts: dict[Purpose, int] = {
        "centre": sites * (privacy.trained == "head"),
        "fisher": handovers,
    }
    releases: dict[Purpose, Release] = {"gradient": Release(noise=1, rate=rate, steps=steps)}
    for purpose, count in counts.items():
        if count:
            noise = math.sqrt(count / (_SHARES[purpose] * steps * trainings)) / rate
            releases[purpose] = Release(noise=round(noise, 3))
    counts["gradient"] = trainings
    route = [release for purpose, release in releases.items() for _ in range(counts[purpose])]
    factor = noise_factor(route, privacy.epsilon, privacy.delta)

    def without(unused: Purpose) -> Protection:
        used = {name: each.scaled(factor) for name, each in releases.items() if name != unused}
        return Protection(releases=used, clip=privacy.clip)

    return without("fisher"), without("gradient")
