"""Holding requests and results to a site's policy."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedcl.config.policy import Policy
from fedcl.data.samples import Samples
from fedcl.federation import protocol
from fedcl.federation.gate import RefusedError
from fedcl.learning.strategy import Recipe, Replay, Strategy
from fedcl.learning.task import Task
from fedcl.plugins import load_plugin, plugin_names, source_digest

CORESETS = Recipe(method="coresets", settings={})
"""Stands among the methods for training on a coreset."""


def allowed_methods(policy: Policy) -> dict[str, str | None]:
    """The listed strategies and those that they are made of, each with its code's digest."""
    built_in = plugin_names("strategy", built_in=True)
    methods: dict[str, str | None] = {}
    for name in built_in if policy.strategies is None else policy.strategies:
        kind: type[Strategy] = load_plugin("strategy", name)
        methods[name] = source_digest(kind)
        if methods[name] is None:
            strategy, own = kind(), Recipe(method=name, settings={})
            rehearsals = strategy.rehearsals("now", ["then"], {"now": "", "then": ""})
            parts = [strategy.training_recipe(own), strategy.handover(own)]
            parts += [
                part for each in rehearsals if isinstance(each, Replay) for part in each.recipes
            ]
            methods |= dict.fromkeys(part.method for part in parts if part)
        if kind.rehearsals is not Strategy.rehearsals:
            methods[CORESETS.method] = None
    return methods


def objections(
    methods: Mapping[str, str | None], kinds: Collection[str], recipes: Iterable[Recipe], sends: str
) -> Iterator[str]:
    """Why a site that allows `methods` and `kinds` would not run `recipes` and return `sends`."""
    for recipe in recipes:
        if recipe.method not in methods:
            yield f"does not allow {recipe.method!r}, or lacks it"
        elif methods[recipe.method] != recipe.source:
            yield f"has other code for {recipe.method!r}"
    if sends and sends not in kinds:
        yield f"does not let a parcel of the kind {sends!r} leave"


def check_request(policy: Policy, request: protocol.ModelRequest, task: Task) -> None:
    """Before any plug-in that the request names is loaded."""
    if any(source.share != 1 for source in request.sources):
        raise RefusedError("privileged", "asked for a share of the patients, as only a pool is")
    recipes = list(request.recipes) if isinstance(request, protocol.VisitRequest) else []
    recipes += [CORESETS for source in request.sources if source.coreset]
    sends = task.kind_of_weights if isinstance(request, protocol.Train) else ""
    for objection in objections(allowed_methods(policy), policy.kinds, recipes, sends):
        raise RefusedError("not-allowed", f"[policy] {objection}")


def without_rare_labels(samples: Samples, at_least: int) -> Samples:
    """A label that few patients have a value for would single them out."""
    counts = [len(np.unique(samples.patients[~np.isnan(column)])) for column in samples.targets.T]
    return replace(samples, targets=np.where(np.less(counts, at_least), np.nan, samples.targets))


def scorable(
    targets: NDArray[np.float32], patients: NDArray[np.intp], at_least: int
) -> NDArray[np.bool_]:
    """For each label, whether enough patients have it and enough do not."""
    return np.array(
        [
            min(len(np.unique(patients[column == value])) for value in (0, 1)) >= at_least
            for column in targets.T
        ]
    )
