"""A study's results as data frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from fedcl.config.study import NamedStudy
from fedcl.data.labels import MACRO
from fedcl.federation.loop import VisitResult
from fedcl.federation.protocol import POOL
from fedcl.learning.metrics import AT_THRESHOLD
from fedcl.results.comparison import compare
from fedcl.results.spending import spending

CHANCE = 0.5
MEASURES = ["auroc", "auprc", "bwt", "fwt"]
ICU_MEASURES = ["sensitivity", "specificity", "bwt_auprc"]
POOLED = "all sites (privileged)"


@dataclass(frozen=True)
class Results:
    metrics: pd.DataFrame
    """Every score at every site after every visit."""
    final: pd.DataFrame
    """The final model's scores and the transfer, by strategy, seed, site and label."""
    summary: pd.DataFrame
    """The macro rows of `final`, as means and deviations over seeds."""
    overall: pd.DataFrame
    """The same, after a mean over the sites where a measure is defined."""
    history: pd.DataFrame
    """The losses of every epoch of the visits themselves, without their coreset steps."""
    comparison: pd.DataFrame
    """Paired differences in AUROC from the best privileged and the best data-free strategy."""
    bins: pd.DataFrame
    """The final models' samples and positives, in bins of their probability."""
    groups: pd.DataFrame
    """The final models' macro AUROC by sex and age band."""
    traffic: pd.DataFrame
    """What left each site, in kinds and bytes."""
    privacy: pd.DataFrame
    """What a private study spent."""


def tabulate(study: NamedStudy, visits: Sequence[VisitResult]) -> Results:
    metrics = pd.DataFrame(
        visit_columns(result) | {"evaluated_at": site} | score.model_dump()
        for result in visits
        for site, scores in result.scores.items()
        for score in scores
    ).astype(dict.fromkeys(["value", "ci_low", "ci_high"], float))
    history = pd.DataFrame(
        visit_columns(result)
        | {"privileged": result.plan.privileged, "epoch": number}
        | epoch.model_dump()
        for result in visits
        for number, epoch in enumerate(result.history, start=1)
    ).astype(dict.fromkeys(["train_loss", "penalty", "validation_loss"], float))
    final = pd.concat(
        [frame for route in routes(visits) for frame in _final_scores(route)], ignore_index=True
    )
    details = {
        (result.plan.strategy, result.seed, site): each
        for result in visits
        for site, each in result.details.items()
    }
    bins, groups = (
        pd.DataFrame(
            dict(zip(("strategy", "seed", "site"), place, strict=True)) | row.model_dump()
            for place, each in details.items()
            for row in getattr(each, name)
        )
        for name in ("bins", "groups")
    )
    draws = {place: each.draws for place, each in details.items()}
    sent = pd.DataFrame(each for result in visits for each in result.sent).drop_duplicates()
    traffic = sent.groupby(["site", "kind"], sort=False)["bytes"].agg(messages="size", bytes="sum")
    return Results(
        metrics,
        final,
        _summarise(final),
        overall := _overall(final),
        history,
        compare(final[final["label"] == MACRO], overall, draws),
        bins,
        groups,
        traffic.reset_index().replace({"site": {POOL: POOLED}}),
        spending(study, list({result.plan.strategy: result.plan for result in visits}.values())),
    )


def routes(visits: Sequence[VisitResult]) -> Iterator[list[VisitResult]]:
    """The visits of each strategy and seed."""
    for _, route in groupby(visits, lambda result: (result.plan.strategy, result.seed)):
        yield list(route)


def final_visits(route: Sequence[VisitResult]) -> dict[str, VisitResult]:
    """The visit whose model serves each site: the last, unless sites get models of their own."""
    own = {result.visit.stop.site: result for result in route if result.visit.stop.restart}
    return {site: own.get(site, route[-1]) for site in route[-1].scores}


def visit_columns(result: VisitResult) -> dict[str, Any]:
    return {
        "strategy": result.plan.strategy,
        "seed": result.seed,
        "visit": result.visit.number,
        "trained_at": result.visit.stop.site or POOLED,
    }


def _by_label(result: VisitResult, site: str, metric: str, field: str = "value") -> pd.Series:
    scores = (score for score in result.scores[site] if score.metric == metric)
    return pd.Series({score.label: getattr(score, field) for score in scores}, dtype=float)


def _final_scores(route: Sequence[VisitResult]) -> Iterator[pd.DataFrame]:
    """Transfer as in Lopez-Paz and Ranzato (2017), on AUROC as in Lenga et al."""
    for site, last in final_visits(route).items():
        auroc = _by_label(last, site, "auroc")
        frame = pd.DataFrame({"auroc": auroc, "auprc": _by_label(last, site, "auprc")})
        frame["bwt"] = frame["fwt"] = np.nan
        has_threshold = any(score.metric in AT_THRESHOLD for score in last.scores[site])
        for metric in AT_THRESHOLD:
            frame[metric] = _by_label(last, site, metric)
        frame["bwt_auprc"] = np.nan
        own = next((i for i, result in enumerate(route) if result.visit.stop.site == site), None)
        own = own if all(result.scores for result in route) else None
        if own is not None and route[own] is not last:
            frame["bwt"] = auroc - _by_label(route[own], site, "auroc")
            frame["bwt_auprc"] = frame["auprc"] - _by_label(route[own], site, "auprc")
        if own is not None and route[own].visit.adapting:
            frame["fwt"] = _by_label(route[own - 1], site, "auroc") - CHANCE
        for bound in ("ci_low", "ci_high"):
            frame[f"auroc_{bound}"] = _by_label(last, site, "auroc", bound)
        plan = last.plan
        place = {"strategy": plan.strategy, "site": site, "privileged": plan.privileged}
        frame = frame.drop(columns=[] if has_threshold else ICU_MEASURES)
        frame = frame.rename_axis("label").reset_index()
        yield pd.DataFrame(place | {"seed": last.seed}, index=frame.index).join(frame)


def _over_seeds(final: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    macro = final[final["label"] == MACRO]
    measures = [name for name in (*MEASURES, *ICU_MEASURES) if name in final]
    seeds = macro.groupby([*keys, "seed"], sort=False)[measures].mean().groupby(keys, sort=False)
    return seeds.mean().join(seeds.std().add_suffix("_sd")).assign(seeds=seeds.size())


def _overall(final: pd.DataFrame) -> pd.DataFrame:
    return _over_seeds(final, ["strategy", "privileged"]).reset_index()


def _summarise(final: pd.DataFrame) -> pd.DataFrame:
    keys = ["strategy", "site", "privileged"]
    labels = final[final["label"] != MACRO].groupby([*keys, "seed"], sort=False)["auroc"]
    summary = _over_seeds(final, keys)
    summary["labels_scored"] = labels.count().groupby(keys).min()
    summary["labels"] = labels.size().groupby(keys).max()
    return summary.reset_index()
