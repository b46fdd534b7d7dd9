"""Holding requests and results to a site's policy."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedcl.config.policy import Policy
from fedcl.data.samples import Samples
from fedcl.data.splits import TEST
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


def check_privacy(site: str, policy: Policy | None, request: protocol.TaskRequest) -> None:
    is_demanded = bool(policy and policy.epsilon)
    if (
        policy
        and is_demanded
        and not policy.own_variables
        and getattr(request.architecture, "variables", None)
    ):
        raise RefusedError(
            "not-private",
            "a study's own variables could probe single values; see [policy] own_variables",
        )
    if isinstance(request, protocol.Evaluate):
        if len(request.sources) > 1 or request.sources[0].coreset:
            raise RefusedError("bad-request", "asked to score other patients than one site's")
        if is_demanded and request.settings.split != TEST:
            raise RefusedError("not-private", "validation patients are trained on in other seeds")
    elif isinstance(request, protocol.VisitRequest) and request.protection:
        (source, *others), releases = request.sources, request.protection.releases
        if others or source.site != site or source.coreset or source.share != 1:
            raise RefusedError("not-private", "asked for other patients than its training split")
        if isinstance(request, protocol.Train) and "gradient" not in releases:
            raise RefusedError("bad-request", "asked to train without noise on the gradients")
        for recipe in request.recipes:
            if not recipe.build().keeps_privacy:
                raise RefusedError("not-private", f"{recipe.method!r} does not keep privacy")
    elif is_demanded and isinstance(request, protocol.VisitRequest):
        raise RefusedError("not-private", "[policy] epsilon demands differential privacy")


def without_rare_labels(samples: Samples, at_least: int) -> Samples:
    """A label that few patients have a value for would single them out."""
    counts = [len(np.unique(samples.patients[~np.isnan(column)])) for column in samples.targets.T]
    return replace(samples, targets=np.where(np.less(counts, at_least), np.nan, samples.targets))
