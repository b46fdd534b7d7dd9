"""Paired differences between strategies."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.learning.metrics import interval

ALL_SITES = "(mean)"
"""Stands for the mean over sites. No site can take the name."""

Draws = Mapping[tuple[str, int, str], tuple[float, ...]]
"""The macro AUROC of final models in each resample, by strategy, seed and site."""


def compare(macro: pd.DataFrame, draws: Draws) -> pd.DataFrame:
    """Each strategy against the best privileged one, and against the best data-free one.

    An interval resamples the patients, alike for both models, and the seeds.
    """
    scores = macro.pivot(index=["strategy", "seed"], columns="site", values="auroc")
    scores = scores[list(macro["site"].unique())].dropna(axis=1)
    if scores.empty:
        return pd.DataFrame()
    privileged = macro.groupby("strategy", sort=False)["privileged"].first()
    means = scores.mean(axis=1).groupby("strategy").mean()[privileged.index]
    references = [str(group.idxmax()) for _, group in means.groupby(privileged)]
    return pd.DataFrame(
        row
        for reference in references[::-1]
        for strategy in privileged.index.drop([reference])
        for row in _differences(scores, draws, strategy, reference)
    )


def _differences(
    scores: pd.DataFrame, draws: Draws, strategy: str, reference: str
) -> Iterator[dict[str, Any]]:
    gaps = pd.DataFrame(scores.xs(strategy) - scores.xs(reference))
    drawn: NDArray[Any] = np.array(
        [
            [
                np.subtract(draws[strategy, seed, site], draws[reference, seed, site])
                for seed in gaps.index
            ]
            for site in gaps.columns
        ]
    )
    _, seeds, resamples = drawn.shape
    chosen = np.random.default_rng(0).integers(seeds, size=(1, seeds, resamples))
    by_site = np.take_along_axis(drawn, chosen, axis=1).mean(axis=1)
    points = gaps.mean()
    rows = [
        (ALL_SITES, points.mean(), by_site.mean(axis=0)),
        *zip(gaps, points, by_site, strict=True),
    ]
    for site, difference, values in rows:
        low, high = interval(values)
        yield {
            "strategy": strategy,
            "against": reference,
            "site": site,
            "difference": difference,
            "ci_low": np.nan if low is None else low,
            "ci_high": np.nan if high is None else high,
        }
