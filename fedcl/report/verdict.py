"""The answer to a study's question, in a few sentences."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from fedcl.results.comparison import ALL_SITES, best_strategy
from fedcl.results.tables import Results


def verdict(results: Results) -> Iterator[str]:
    """The headline comes first."""
    best, pooled = (best_strategy(results.overall, privileged=flag) for flag in (False, True))
    means = results.overall.set_index("strategy")["auroc"]
    data_free = results.overall["strategy"][~results.overall["privileged"]]
    if not best:
        cause = "no site has both cases and non-cases to score" if len(data_free) else "it has none"
        yield f"The study names no best strategy that keeps data at its hospital: {cause}."
        return
    rank = "The best" if len(data_free) > 1 else "The only"
    score = f"a mean AUROC of {means[best]:.3f}"
    yield f"{rank} strategy that moves no patient data is {best}, with {score}."
    overall = _overall(results.comparison)
    if not pooled:
        yield "The study has no privileged baseline, so the gap to pooled training is not known."
    elif gap := overall.get((best, pooled)):
        yield f"{_distance(gap)} {pooled}, the best baseline that pools the data. {_certainty(gap)}"
    else:
        yield f"{pooled}, the best baseline that pools the data, reaches {means[pooled]:.3f}."
    if unscored := list(results.summary["site"][results.summary["auroc"].isna()].unique()):
        yield f"The mean leaves out {', '.join(unscored)}, with too few cases or non-cases."
    close = [name for name in data_free if overall.get((name, best), {}).get("ci_high", -1) >= 0]
    if close:
        yield f"These results cannot tell {best} apart from {', '.join(close)}."
    if results.overall["seeds"].max() == 1:
        yield "With one seed, nothing here shows how much a repeat of the training would vary."


def _overall(comparison: pd.DataFrame) -> dict[tuple[str, str], Mapping[Any, Any]]:
    rows = comparison.to_dict("records")
    return {(row["strategy"], row["against"]): row for row in rows if row["site"] == ALL_SITES}


def _distance(gap: Mapping[Any, Any]) -> str:
    return f"That is {abs(gap['difference']):.3f} {'below' if gap['difference'] < 0 else 'above'}"


def _certainty(gap: Mapping[Any, Any]) -> str:
    low, high = gap["ci_low"], gap["ci_high"]
    if pd.isna(low):
        return "The study asked for no intervals."
    meaning = "could be chance" if low <= 0 <= high else "is unlikely to be chance"
    return f"The 95% interval of the difference is {low:+.3f} to {high:+.3f}, so it {meaning}."
