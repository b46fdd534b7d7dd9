"""Paired differences between strategies."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fedcl.learning.metrics import interval

ALL_SITES = "(mean)"
"""Stands for the mean over sites. No site can take the name."""

Draws = Mapping[tuple[str, int, str], tuple[float, ...]]
"""The macro AUROC of final models in each resample, by strategy, seed and site."""


def best_strategy(overall: pd.DataFrame, *, privileged: bool) -> str | None:
    means = overall[overall["privileged"] == privileged].set_index("strategy")["auroc"].dropna()
    return None if means.empty else str(means.idxmax())


def compare(macro: pd.DataFrame, overall: pd.DataFrame, draws: Draws) -> pd.DataFrame:
    """Each strategy against the best privileged one, and against the best data-free one."""
    references = filter(None, (best_strategy(overall, privileged=flag) for flag in (True, False)))
    scores = macro.set_index(["strategy", "seed", "site"])["auroc"]
    return pd.DataFrame(
        {"strategy": strategy, "against": reference} | row
        for reference in references
        for strategy in overall["strategy"]
        if strategy != reference
        for row in _differences(scores, draws, strategy, reference)
    )


def _differences(
    scores: pd.Series, draws: Draws, strategy: str, reference: str
) -> Iterator[dict[str, Any]]:
    """A row for each seed and site has the difference, and then that in each resample."""
    gaps: Any = (scores.xs(strategy) - scores.xs(reference)).dropna()
    if gaps.empty:
        return
    rows = pd.DataFrame(
        [
            np.r_[gap, np.subtract(draws[strategy, seed, site], draws[reference, seed, site])]
            for (seed, site), gap in gaps.items()
        ],
        gaps.index,
    )
    for site, seeds in [
        (ALL_SITES, rows.groupby("seed").mean()),
        *rows.groupby("site", sort=False),
    ]:
        difference, *resampled = seeds.mean()
        if len(seeds) > 1 and resampled:
            # Resampling a few seeds would understate their spread, so Student's t stands in.
            shares = (np.random.default_rng(0).permutation(len(resampled)) + 0.5) / len(resampled)
            resampled = list(resampled + stats.t.ppf(shares, len(seeds) - 1) * seeds[0].sem())
        low, high = (np.nan if end is None else end for end in interval(np.array(resampled)))
        yield {"site": site, "difference": difference, "ci_low": low, "ci_high": high}
