"""From the strategies that a study names to the visits that they need."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedcl.config.study import NamedStudy
from fedcl.errors import ConfigError, suggestion
from fedcl.federation.protocol import POOL
from fedcl.hashing import digest
from fedcl.learning.strategy import Mixing, Recipe, Rehearsal, Stop, Strategy
from fedcl.learning.tasks import make_task
from fedcl.plugins import load_plugin, source_digest


@dataclass(frozen=True)
class PlannedVisit:
    number: int
    stop: Stop
    adapting: bool
    """Whether the incoming model was trained at an earlier visit."""
    recipes: tuple[Recipe, ...]
    """Only the strategies that shape this visit: with none, it is plain training and is shared."""
    handovers: tuple[Recipe, ...]
    lineage: str
    """Equal for visits that will give the same weights under one seed."""
    rehearsals: tuple[tuple[str, Rehearsal], ...] = ()
    """Each with the node that holds its coresets."""

    @property
    def node(self) -> str:
        return self.stop.site if self.stop.site and not self.stop.pooled else POOL


@dataclass(frozen=True)
class Plan:
    strategy: str
    recipes: tuple[Recipe, ...]
    visits: tuple[PlannedVisit, ...]

    @property
    def privileged(self) -> bool:
        return any(
            visit.node == POOL or POOL in (node for node, _ in visit.rehearsals)
            for visit in self.visits
        )


def plan_study(study: NamedStudy, *, may_grow: bool = False) -> list[Plan]:
    """If the study `may_grow`, its last site hands over too, for a hospital that joins later."""
    used = {part for name in study.strategies for part in name.split("+")}
    for name in study.strategy.keys() - used:
        try:
            # Settings may stay while their strategy is left out, but a typo must not pass.
            _recipe(name, study)
        except ConfigError as error:
            raise ConfigError(
                f"[strategy.{name}] belongs to no strategy; {suggestion(name, used)} ({error})"
            ) from None
    return [plan_strategy(name, study, may_grow=may_grow) for name in study.strategies]


def _recipe(name: str, study: NamedStudy) -> Recipe:
    settings = dict(study.strategy.get(name, {}))
    method = str(settings.pop("method", name))
    numbered = re.fullmatch(r"(.+)-(\d+(?:\.\d+)?)", method)
    try:
        kind: type[Strategy] = load_plugin("strategy", method)
    except ConfigError as unknown:
        if not numbered:
            raise
        kind = load_plugin("strategy", numbered[1])
        if kind.number_sets is None:
            raise unknown from None
        if kind.number_sets in settings:
            raise ConfigError(f"[strategy.{name}]: its name sets {kind.number_sets}") from None
        method, settings[kind.number_sets] = numbered[1], float(numbered[2])
    options = kind.Options.parse(
        {**kind.task_defaults.get(study.task, {}), **settings}, origin=f"[strategy.{name}]"
    )
    return Recipe(
        method=method, settings=options.model_dump(mode="json"), source=source_digest(kind)
    )


def plan_strategy(name: str, study: NamedStudy, *, may_grow: bool = False) -> Plan:
    recipes = tuple(_recipe(part, study) for part in name.split("+"))
    parts = [(recipe, recipe.build()) for recipe in recipes]
    if any(study.task not in strategy.tasks for _, strategy in parts):
        raise ConfigError(f'strategy {name!r} is not available for task = "{study.task}"')
    routers = [strategy for _, strategy in parts if strategy.overrides("route")]
    if len(routers) > 1:
        raise ConfigError(f"strategy {name!r} combines parts that each choose the route")
    stops = (routers[0] if routers else Strategy()).route(study.site_names)
    if any(strategy.needs_posterior for _, strategy in parts):
        _check_posterior(name, study, stops)
    handovers = tuple(filter(None, (strategy.handover(recipe) for recipe, strategy in parts)))

    homes = {site.name: site.home for site in study.sites}
    visits: list[PlannedVisit] = []
    earlier: list[str] = []
    for number, stop in enumerate(stops, start=1):
        adapting = number > 1 and not stop.restart
        shaping = tuple(
            strategy.training_recipe(recipe)
            for recipe, strategy in parts
            if strategy.shapes_training(adapting=adapting)
        )
        parent = visits[-1].lineage if adapting else None
        lineage = digest(
            parent, stop.sources, stop.round, [recipe.model_dump() for recipe in shaping]
        )
        continues = (
            not stops[number].restart if number < len(stops) else may_grow and not stop.restart
        )
        earlier = earlier if adapting else []
        rehearsals = tuple(
            (_rehearsing_node(rehearsal, stop, homes), rehearsal)
            for _, strategy in parts
            for rehearsal in (strategy.rehearsals(stop.site, earlier, homes) if stop.site else ())
        )
        earlier = list(dict.fromkeys([*earlier, *stop.sources]))
        passed_on = handovers if continues else ()
        visits.append(PlannedVisit(number, stop, adapting, shaping, passed_on, lineage, rehearsals))
    return Plan(name, recipes, tuple(visits))


def _check_posterior(name: str, study: NamedStudy, stops: Sequence[Stop]) -> None:
    if not make_task(study.model.architecture).is_bayesian:
        raise ConfigError(f'strategy {name!r} needs task = "icu" with a Bayesian model')
    counted: set[str] = set()
    for stop in stops:
        counted = set() if stop.restart else counted
        if twice := sorted(counted & stop.sources.keys()):
            raise ConfigError(f"strategy {name!r} would count {twice[0]!r} twice in its posterior")
        counted |= stop.sources.keys()


def _rehearsing_node(rehearsal: Rehearsal, stop: Stop, homes: Mapping[str, str]) -> str:
    sites = [*rehearsal.sites, *(stop.sources if isinstance(rehearsal, Mixing) else ())]
    return sites[-1] if len({homes[site] for site in sites}) == 1 else POOL
