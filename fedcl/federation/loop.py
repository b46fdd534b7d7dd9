"""The visit loop: send, train, evaluate at every site, commit. The same over every link."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from fedcl.config.study import NamedStudy
from fedcl.data.labels import label_order
from fedcl.data.splits import TRAIN
from fedcl.federation import protocol
from fedcl.federation.budget import check_budgets
from fedcl.federation.parallel import in_parallel
from fedcl.federation.plan import Plan, PlannedVisit
from fedcl.federation.protocol import Description, Link
from fedcl.federation.replies import checked_reply
from fedcl.federation.start import initial_weights
from fedcl.federation.store import StepStore
from fedcl.learning.details import Details
from fedcl.learning.metrics import Score
from fedcl.learning.strategy import Mixing, Rehearsal, Replay
from fedcl.learning.tasks import make_task
from fedcl.learning.trainer import Epoch
from fedcl.parcel import Arrays, Parcel


@dataclass(frozen=True)
class Step:
    """One request to one node."""

    action: Literal["train", "pass-on", "evaluate"]
    node: str
    plan: Plan
    seed: int
    visit: PlannedVisit
    rehearsal: Rehearsal | None = None
    last_left: str = ""
    """The digest of the weights that last left this node on the route."""

    @property
    def is_final(self) -> bool:
        """Whether the visit's model is the one that will serve this node."""
        if any(visit.stop.restart and visit.node == self.node for visit in self.plan.visits):
            return self.visit.stop.restart and self.visit.node == self.node
        return self.visit is self.plan.visits[-1]


class Watcher:
    """Hears how the study goes. This one ignores it."""

    def describing(self, site: str, key: str) -> AbstractContextManager[None]:
        return nullcontext()

    def planned(self, sites: Mapping[str, Description], steps: Sequence[Step]) -> None:
        pass

    def computing(self, step: Step, key: str) -> AbstractContextManager[None]:
        """Entered only for a step that is not in the store."""
        return nullcontext()

    def finished(self, step: Step) -> None:
        pass


@dataclass(frozen=True)
class Rehearsed:
    rehearsal: Rehearsal
    digest: str


class Sent(NamedTuple):
    step: str
    site: str
    kind: str
    bytes: int


@dataclass(frozen=True)
class VisitResult:
    plan: Plan
    seed: int
    visit: PlannedVisit
    labels: tuple[str, ...]
    learned: tuple[str, ...]
    incoming_digest: str
    digest: str
    """Of the weights that travel on."""
    history: tuple[Epoch, ...]
    scores: Mapping[str, tuple[Score, ...]]
    weights: Callable[[], Arrays]
    """Reads the scored ones from the store, so that a long study's results stay small."""
    incoming: Callable[[], Arrays]
    rehearsed: tuple[Rehearsed, ...]
    details: Mapping[str, Details]
    """By site, where this is its final model."""
    sent: tuple[Sent, ...]

    @property
    def scored_digest(self) -> str:
        return self.rehearsed[-1].digest if self.rehearsed else self.digest


def ask(link: Link, node: str, message: Parcel) -> Parcel:
    return checked_reply(node, message, link(node, message.to_bytes()))


def identify(link: Link, node: str) -> protocol.Identity:
    question = Parcel(meta=protocol.Identify().model_dump())
    return protocol.Identity.model_validate(ask(link, node, question).meta)


def describe(study: NamedStudy, link: Link, watcher: Watcher, site: str) -> Description:
    request = protocol.Describe(
        task=study.task, architecture=study.model.architecture, is_private=bool(study.privacy)
    )
    message = Parcel(meta=request.model_dump(mode="json"))
    with watcher.describing(site, message.digest):
        answer = ask(link, site, message)
    return Description.model_validate(answer.meta)


class VisitLoop:
    def __init__(
        self,
        study: NamedStudy,
        link: Link,
        store: StepStore,
        watcher: Watcher,
        sites: Mapping[str, Description],
    ) -> None:
        self._study, self._link, self._store, self._watcher = study, link, store, watcher
        self.sites = sites
        self.labels = label_order(
            make_task(study.model.architecture).vocabulary,
            (label for site in self.sites.values() for label in site.labels),
        )

    def run(self, plans: Sequence[Plan], at_once: int = 1) -> list[VisitResult]:
        """Follows `at_once` routes at a time, and gives their visits in one fixed order."""
        check_budgets(self._study, plans, self.sites)
        routes = [(plan, seed) for seed in self._study.seeds for plan in plans]
        steps = [
            step
            for plan, seed in routes
            for visit in plan.visits
            for step in self._steps(plan, seed, visit)
        ]
        self._watcher.planned(self.sites, steps)
        order = list(range(len(routes)))
        if at_once > 1:  # One seed's strategies would all wait for the first visit that they share.
            order.sort(key=lambda place: place % len(plans))
        followed = in_parallel(lambda place: list(self._follow(*routes[place])), order, at_once)
        by_place = dict(zip(order, followed, strict=True))
        return [visit for place in sorted(order) for visit in by_place[place]]

    def _steps(self, plan: Plan, seed: int, visit: PlannedVisit) -> list[Step]:
        return [
            Step("train", visit.node, plan, seed, visit),
            *(Step("train", node, plan, seed, visit, each) for node, each in visit.rehearsals),
            *(
                Step("evaluate", site, plan, seed, visit)
                for site in self.sites
                if visit.stop.scored
            ),
            *([Step("pass-on", visit.node, plan, seed, visit)] if visit.handovers else []),
        ]

    def _follow(self, plan: Plan, seed: int) -> Iterator[VisitResult]:
        weights: Arrays = {}
        carried: Mapping[str, Arrays] = {}
        learned: tuple[str, ...] = ()
        left: dict[str, str] = {}
        for visit in plan.visits:
            if not visit.adapting:
                read = partial(initial_weights, self._study, self.labels, seed, self._store)
                weights, carried, learned = read(), {}, ()
                incoming_digest = Parcel({"weights": weights}).digest
            training, *later_steps = self._steps(plan, seed, visit)
            incoming, known_before = {"weights": weights, **carried}, learned
            key, trained = self._perform(training, incoming, learned)
            read_incoming, read = read, partial(self._store.weights, key)
            weights, outcome = trained.arrays["weights"], protocol.Trained(**trained.meta)
            learned = tuple(label for label in self.labels if label in learned + outcome.labels)

            left[visit.node] = Parcel({"weights": weights}).digest

            scored, scores, rehearsed = {"weights": weights}, {}, []
            details: dict[str, Details] = {}
            sent = self._sent(key, training, trained)
            for step in later_steps:
                if step.rehearsal:
                    again = isinstance(step.rehearsal, Mixing)
                    start = (incoming, known_before) if again else (scored, learned)
                    step_key, answer = self._perform(step, *start)
                    key, scored = step_key, dict(answer.arrays)
                    rehearsed.append(Rehearsed(step.rehearsal, Parcel(scored).digest))
                elif step.action == "evaluate":
                    step = replace(step, last_left=left.get(step.node, ""))
                    step_key, answer = self._perform(step, scored, learned)
                    evaluated = protocol.Evaluated.model_validate(answer.meta)
                    scores[step.node] = evaluated.scores
                    details |= {step.node: evaluated.details} if evaluated.details else {}
                else:
                    step_key, answer = self._perform(step, {"weights": weights, **carried}, learned)
                    carried = answer.arrays
                sent += self._sent(step_key, step, answer) if step_key else []
            yield VisitResult(
                plan,
                seed,
                visit,
                self.labels,
                learned,
                incoming_digest,
                left[visit.node],
                outcome.history,
                scores,
                partial(self._store.weights, key),
                read_incoming,
                tuple(rehearsed),
                details,
                tuple(sent),
            )
            incoming_digest = left[visit.node]

    def _sent(self, key: str, step: Step, answer: Parcel) -> list[Sent]:
        named = {"weights": make_task(self._study.model.architecture).kind_of_weights}
        sizes = {
            named.get(kind, kind): sum(array.nbytes for array in arrays.values())
            for kind, arrays in answer.arrays.items()
        }
        sizes["aggregates"] = len(json.dumps(answer.meta))
        return [Sent(key, step.node, kind, size) for kind, size in sizes.items()]

    def _perform(
        self, step: Step, arrays: Mapping[str, Arrays], learned: tuple[str, ...]
    ) -> tuple[str, Parcel]:
        message = self._message(step, arrays, learned, self.sites)

        def compute() -> Parcel:
            with self._watcher.computing(step, message.digest):
                return ask(self._link, step.node, message)

        answer = self._store.get_or_compute(message.digest, compute)
        self._watcher.finished(step)
        return message.digest, answer

    def _message(
        self,
        step: Step,
        arrays: Mapping[str, Arrays],
        learned: tuple[str, ...],
        sites: Mapping[str, Description],
    ) -> Parcel:
        return Parcel(arrays, self._request(step, learned, sites).model_dump(mode="json"))

    def _request(
        self, step: Step, learned: tuple[str, ...], sites: Mapping[str, Description]
    ) -> protocol.ModelRequest:
        study, visit, rehearsal = self._study, step.visit, step.rehearsal
        common: dict[str, Any] = {
            "task": study.task,
            "architecture": study.model.architecture,
            "sources": [
                protocol.Source(site=site, fingerprint=sites[site].fingerprint, **part)
                for site, part in _sources(step)
            ],
            "seed": step.seed,
            "labels": self.labels,
            "learned": learned,
        }
        if step.action == "evaluate":
            # A threshold is a choice made on validation data, which no noise covers.
            details = protocol.WantedDetails(
                groups=sites[step.node].groups,
                thresholds=not study.privacy,
                descends_from=step.last_left,
            )
            return protocol.Evaluate(
                **common,
                settings=study.evaluation,
                batch_size=study.training.batch_size,
                min_scored=self.sites[step.node].min_scored,
                details=details if step.is_final else None,
            )
        settings = study.visit_settings(adapting=visit.adapting)
        if step.action == "pass-on":
            return protocol.PassOn(
                **common,
                settings=settings,
                recipes=visit.handovers,
                protection=visit.handover_protection,
            )
        if isinstance(rehearsal, Replay):
            settings = settings.fixed(
                rehearsal.epochs, learning_rate=rehearsal.learning_rate, min_epoch_steps=1
            )
            return protocol.Train(**common, settings=settings, recipes=rehearsal.recipes)
        common["protection"] = visit.protection
        common["round"] = visit.stop.round
        common["others"] = sum(sites[site].split_samples[TRAIN] for site in visit.stop.beside)
        mixed_in = rehearsal.per_batch if rehearsal else 0
        return protocol.Train(**common, settings=settings, recipes=visit.recipes, mixed_in=mixed_in)


def _sources(step: Step) -> list[tuple[str, dict[str, Any]]]:
    """The sites whose data the step uses, each with the part of it."""
    if step.action == "evaluate":
        return [(step.node, {})]
    own: list[tuple[str, dict[str, Any]]]
    own = [(site, {"share": share}) for site, share in step.visit.stop.sources.items()]
    if not (rehearsal := step.rehearsal):
        return own
    coresets = [(site, {"coreset": rehearsal.coreset}) for site in rehearsal.sites]
    return [*coresets, *(() if isinstance(rehearsal, Replay) else own)]
