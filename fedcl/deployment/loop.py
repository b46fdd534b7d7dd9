"""The visit loop where sites can be absent, and where a finished study can grow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedcl.config.study import NamedStudy
from fedcl.data.labels import MACRO
from fedcl.data.tables import name_key
from fedcl.deployment.history import Finished
from fedcl.deployment.link import AbsentError
from fedcl.errors import ConfigError, listing
from fedcl.federation.loop import Step, VisitLoop, VisitResult, Watcher
from fedcl.federation.plan import Plan, plan_strategy
from fedcl.federation.protocol import Description, Evaluated, Link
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
        self.skipped: list[dict[str, Any]] = []
        if earlier:
            known = {name_key(label) for label in earlier[0].labels}
            if new := [label for label in self.labels if name_key(label) not in known]:
                raise ConfigError(
                    f"the finished model has no output for {listing(new)}; have the site leave "
                    "that out with [select] labels, or begin again in another run folder"
                )
            self.labels = earlier[0].labels

    def _follow(self, plan: Plan, seed: int) -> Iterator[VisitResult]:
        """A missed visit changes all later ones, so the route is planned again without its site."""
        sites, missed_rehearsals = self._study.sites, []
        while True:
            try:
                return iter(list(super()._follow(plan, seed)))
            except _MissedError as missed:
                step = missed.step
                if step.rehearsal:
                    missed_rehearsals.append((step.visit.stop, (step.node, step.rehearsal)))
                elif not (sites := tuple(site for site in sites if site.name != step.node)):
                    raise missed.__cause__ or missed from None
            study = self._study.model_copy(update={"sites": sites})
            plan = plan_strategy(plan.strategy, study, may_grow=True)
            visits = (
                replace(
                    visit,
                    rehearsals=tuple(
                        each
                        for each in visit.rehearsals
                        if (visit.stop, each) not in missed_rehearsals
                    ),
                )
                for visit in plan.visits
            )
            plan = replace(plan, visits=tuple(visits))

    def _perform(
        self, step: Step, arrays: Mapping[str, Arrays], learned: tuple[str, ...]
    ) -> tuple[str, Parcel]:
        # A visit of the study that this one extends stands, even if its site has new data since.
        for finished in () if step.action == "evaluate" else self._earlier:
            key = self._message(step, arrays, learned, finished.fingerprints).digest
            if (answer := self._store.get(key)) is not None:
                self._watcher.finished(step)
                return key, answer
        try:
            return super()._perform(step, arrays, learned)
        except AbsentError as error:
            if self._study.deployment.absent == "fail":
                raise
            action = "coreset step" if step.rehearsal else step.action
            place = {"strategy": step.plan.strategy, "seed": step.seed, "site": step.node}
            skip = place | {"step": action, "visit_to": step.visit.stop.site}
            self.skipped += [skip] * (skip not in self.skipped)
            if step.action == "evaluate":
                return "", self._blank_scores(step.node)
            if step.action == "pass-on" and step.visit is step.plan.visits[-1]:
                return "", Parcel()
            raise _MissedError(step) from error

    def _blank_scores(self, site: str) -> Parcel:
        own = set(map(name_key, self.sites[site].labels))
        scores = [
            Score(label=label, metric=metric)
            for label in (*(label for label in self.labels if name_key(label) in own), MACRO)
            for metric in make_task(self._study.model.architecture).metrics
        ]
        return Parcel(meta=Evaluated(scores=tuple(scores)).model_dump())
