"""The visit loop where sites can be absent, and where a finished study can grow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedcl.config.study import NamedStudy
from fedcl.data.labels import MACRO
from fedcl.data.tables import name_key
from fedcl.deployment.history import Finished
from fedcl.deployment.link import AbsentError
from fedcl.errors import ConfigError, listing
from fedcl.federation.loop import Step, VisitLoop, VisitResult, Watcher
from fedcl.federation.plan import Plan, plan_strategy
from fedcl.federation.protocol import Description, Evaluated, Link, SiteFailedError
from fedcl.federation.store import StepStore
from fedcl.learning.metrics import Score
from fedcl.learning.tasks import make_task
from fedcl.parcel import Arrays, Parcel


class _MissedError(Exception):
    def __init__(self, step: Step) -> None:
        self.step = step


class DeployedLoop(VisitLoop):
    def __init__(
        self,
        study: NamedStudy,
        link: Link,
        store: StepStore,
        watcher: Watcher,
        sites: Mapping[str, Description],
        earlier: Sequence[Finished],
    ) -> None:
        super().__init__(study, link, store, watcher, sites)
        self._earlier = earlier
        self.unvisited = set(earlier[0].unvisited if earlier else ())
        self.unrehearsed: set[str] = set()
        self.unscored: set[str] = set()
        if earlier:
            known = {name_key(label) for label in earlier[0].labels}
            if new := [label for label in self.labels if name_key(label) not in known]:
                raise ConfigError(
                    f"the finished model has no output for {listing(new)}; have the site leave "
                    "that out with [select] labels, or begin again in another run folder"
                )
            self.labels = earlier[0].labels

    def run(self, plans: Sequence[Plan], at_once: int = 1) -> list[VisitResult]:
        """What one strategy or seed has to miss, all miss, so that they stay comparable."""
        while True:
            try:
                return super().run([self._shortened(plan) for plan in plans], at_once)
            except _MissedError as missed:
                step = missed.step
                if step.action == "evaluate":
                    self.unscored.add(step.node)
                elif step.rehearsal:
                    self.unrehearsed.add(step.node)
                else:
                    self.unvisited.add(step.node)
                if self.unvisited >= self.sites.keys():
                    raise missed.__cause__ or missed from None

    def _shortened(self, plan: Plan) -> Plan:
        sites = tuple(site for site in self._study.sites if site.name not in self.unvisited)
        study = self._study.model_copy(update={"sites": sites})
        plan = plan_strategy(plan.strategy, study, may_grow=True)
        visits = (
            replace(
                visit, rehearsals=tuple(r for r in visit.rehearsals if r[0] not in self.unrehearsed)
            )
            for visit in plan.visits
        )
        return replace(plan, visits=tuple(visits))

    def _perform(
        self, step: Step, arrays: Mapping[str, Arrays], learned: tuple[str, ...]
    ) -> tuple[str, Parcel]:
        if step.action == "evaluate" and step.node in self.unscored:
            return "", self._blank_scores(step.node)
        # A visit of the study that this one extends stands, even if its site has new data since.
        for finished in () if step.action == "evaluate" else self._earlier:
            key = self._message(
                step, arrays, learned, {**self.sites, **finished.descriptions}
            ).digest
            if (answer := self._store.get(key)) is not None:
                self._watcher.finished(step)
                return key, answer
        try:
            return super()._perform(step, arrays, learned)
        except SiteFailedError as error:
            if step.action == "pass-on" and step.visit is step.plan.visits[-1]:
                return "", Parcel()  # Only a hospital that joins later would have needed it.
            if isinstance(error, AbsentError) and self._study.deployment.absent == "skip":
                raise _MissedError(step) from error
            raise

    def skipped(self) -> dict[str, list[str]]:
        """By site, what the results lack."""
        lacks = {
            "visit": self.unvisited,
            "coreset steps": self.unrehearsed,
            "scores": self.unscored,
        }
        return {
            site: [what for what, sites in lacks.items() if site in sites]
            for site in sorted(set().union(*lacks.values()))
        }

    def _blank_scores(self, site: str) -> Parcel:
        own = set(map(name_key, self.sites[site].labels))
        scores = [
            Score(label=label, metric=metric)
            for label in (*(label for label in self.labels if name_key(label) in own), MACRO)
            for metric in make_task(self._study.model.architecture).metrics
        ]
        return Parcel(meta=Evaluated(scores=tuple(scores)).model_dump())
