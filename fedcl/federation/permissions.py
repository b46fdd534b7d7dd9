"""Holding requests and results to a site's policy."""

import numpy as np
from numpy.typing import NDArray

from fedcl.config.policy import Policy
from fedcl.federation import protocol
from fedcl.federation.gate import RefusedError
from fedcl.learning.strategy import Recipe, Replay, Strategy
from fedcl.learning.task import Task
from fedcl.plugins import load_plugin, plugin_names, source_digest

CORESETS = "+coresets"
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
            methods[CORESETS] = None
    return methods


def check_request(policy: Policy, request: protocol.VisitRequest, task: Task) -> None:
    """Before any plug-in that the request names is loaded."""
    methods = allowed_methods(policy)
    wanted = {recipe.method: recipe.source for recipe in request.recipes}
    wanted |= {CORESETS: None} if any(source.coreset for source in request.sources) else {}
    for method, source in wanted.items():
        if method not in methods:
            raise RefusedError("not-allowed", f"[policy] strategies does not allow {method!r}")
        if methods[method] != source:
            raise RefusedError("bad-request", f"the server has other code for {method!r}")
    kind = "posterior" if task.is_bayesian else "weights"
    if isinstance(request, protocol.Train) and kind not in policy.kinds:
        raise RefusedError("not-allowed", f"[policy] kinds does not allow {kind!r}")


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
