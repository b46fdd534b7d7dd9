"""From the strategies that a study names to the visits that they need."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fedcl.config.privacy import PrivacySettings
from fedcl.config.study import NamedStudy
from fedcl.errors import ConfigError, suggestion
from fedcl.federation.protocol import POOL
from fedcl.hashing import digest
from fedcl.learning.strategy import Mixing, Recipe, Rehearsal, Stop, Strategy
from fedcl.learning.tasks import make_task
from fedcl.plugins import load_plugin, source_digest
from fedcl.privacy.accounting import Protection
from fedcl.privacy.allotment import protections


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
    protection: Protection | None = None
    handover_protection: Protection | None = None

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
    private = kind.task_defaults.get("private", {}) if study.privacy else {}
    defaults = {**kind.task_defaults.get(study.task, {}), **private}
    options = kind.Options.parse(defaults | settings, origin=f"[strategy.{name}]")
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
    plan = Plan(name, recipes, tuple(visits))
    if not study.privacy:
        return plan
    for obstacle in _obstacles_to_privacy(plan):
        raise ConfigError(f"strategy {name!r} cannot be made private: {obstacle}")
    return replace(plan, visits=tuple(_protected(visits, study.privacy, homes)))


def _obstacles_to_privacy(plan: Plan) -> Iterator[str]:
    if plan.privileged:
        yield "it moves patients' data to a pool"
    if any(len(visit.handovers) > 1 for visit in plan.visits):
        yield "two of its parts pass something on"
    for recipe in plan.recipes:
        strategy = recipe.build()
        if strategy.overrides("rehearsals"):
            yield (
                "one patient can change who else is in a coreset, and noise would drown so few; "
                "cblstm-rp has no coreset, and cyclic returns to all of a site's patients"
            )
        if not strategy.keeps_privacy:
            yield f"the class of {recipe.method!r} does not declare keeps_privacy"


def _protected(
    visits: Sequence[PlannedVisit], privacy: PrivacySettings, homes: Mapping[str, str]
) -> Iterator[PlannedVisit]:
    """A hospital's sites may hold stays of the same patients, so they share one epsilon."""
    sites = Counter(homes.values())
    trainings = Counter(homes[visit.node] for visit in visits)
    handovers = Counter(homes[visit.node] for visit in visits if visit.handovers)
    noise_so_far = ""
    for visit in visits:
        home = homes[visit.node]
        training, handover = protections(privacy, sites[home], trainings[home], handovers[home])
        noise_so_far = digest(noise_so_far * visit.adapting, training.model_dump())
        yield replace(
            visit,
            lineage=digest(visit.lineage, noise_so_far),
            protection=training,
            handover_protection=handover if visit.handovers else None,
        )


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
