"""Giving each request to a worker that has the site's data, and to another if that one is lost."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, cast

import ray
from flwr.app import Context, Message
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedcl.config.engine import Ray
from fedcl.config.study import Study
from fedcl.data.cache import CACHE_VARIABLE
from fedcl.errors import FedclError, listing
from fedcl.federation.protocol import SiteFailedError
from fedcl.simulation.apps import StoppedError, partition_of
from fedcl.simulation.machines import Place, free_places
from fedcl.simulation.nodes import Node
from fedcl.simulation.worker import Worker

_ATTEMPTS = 3
"""A step that ends its worker, as one that lacks memory does, must not end them all."""
_START_SECONDS = 600
_POLL_SECONDS = 0.5


@dataclass(eq=False)
class _Member:
    actor: Any
    place: Place
    served: frozenset[int]
    opened: set[int] = field(default_factory=set)
    is_busy: bool = False


class Workforce:
    def __init__(
        self,
        nodes: Sequence[Node],
        engine: Ray,
        stop: threading.Event,
        say: Callable[[str], None],
    ) -> None:
        self._nodes, self._stop, self._say = nodes, stop, say
        self._change = threading.Condition()
        self._members = list(self._start(engine))
        self.failures: dict[Node, str] = {}
        if not self._members:
            raise FedclError("no machine of the Ray cluster has a free core and this fedcl")

    def __len__(self) -> int:
        return len(self._members)

    def _start(self, engine: Ray) -> Iterator[_Member]:
        places, cache = free_places(engine.workers), os.environ.get(CACHE_VARIABLE)
        remote: Any = ray.remote(Worker)
        actors = [
            remote.options(
                num_cpus=place.cpus,
                num_gpus=place.gpus,
                scheduling_strategy=NodeAffinitySchedulingStrategy(place.machine, soft=False),
            ).remote(self._nodes, max(int(place.cpus), 1), bool(engine.address), cache)
            for place in places
        ]
        surveys = [actor.survey.remote() for actor in actors]
        ray.wait(surveys, num_returns=len(surveys), timeout=_START_SECONDS)
        for actor, place, pending in zip(actors, places, surveys, strict=True):
            try:
                survey = ray.get(pending, timeout=0)
            except RayError as error:
                cause = f"fedcl did not start there: {str(error).strip().splitlines()[-1]}"
            else:
                if survey.version == version("fedcl"):
                    yield _Member(actor, place, survey.served)
                    continue
                cause = f"it has fedcl {survey.version}"
            ray.kill(actor)
            self._say(f"A worker on {place.address} is left out, as {cause}")

    def check(self, studies: Sequence[Study]) -> None:
        for number, node in enumerate(self._nodes):
            if not self._able(number):
                paths = listing(list(dict.fromkeys(node.files)))
                raise SiteFailedError(node.name, f"no free machine of the cluster has {paths}")
        one_of_each_kind = {m.served: m.actor for m in self._members if m.served}.values()
        try:
            ray.get([actor.check.remote(each) for actor in one_of_each_kind for each in studies])
        except RayTaskError as error:
            raise error.cause from None
        except RayError:
            raise FedclError("a worker was lost before the study began; run it again") from None
        machines = len({member.place.machine for member in self._members})
        gpus = sum(member.place.gpus for member in self._members)
        self._say(f"Workers: {len(self)}, machines: {machines}, GPUs: {round(gpus)}")

    def answer(self, message: Message, context: Context) -> Message:
        number, attempts = partition_of(context), 0
        while True:
            with self._reserved(number) as member:
                try:
                    if len(self) > 1:  # One that was lost while idle says nothing about the step.
                        self._await(member.actor.__ray_ready__.remote())
                    attempts += 1
                    reply, failure = self._await(member.actor.answer.remote(message, context))
                except RayTaskError as error:
                    self.failures[self._nodes[number]] = f"It could not be opened: {error.cause}"
                    raise
                except RayError:
                    self._drop(member)
                    if attempts == _ATTEMPTS or not self._able(number):
                        raise
                    self._say(f"A worker on {member.place.address} was lost; another takes over")
                    continue
            if failure:
                self.failures[self._nodes[number]] = failure
            return cast(Message, reply)

    def tidy(self) -> None:
        with suppress(RayError):  # The results do not depend on it.
            ray.get([member.actor.tidy.remote() for member in self._members])

    def dismiss(self) -> None:
        """Any call to Ray after its shutdown would start another, without fedcl's precautions."""
        self._stop.set()
        with self._change:
            self._change.wait_for(lambda: not any(member.is_busy for member in self._members))

    def _able(self, number: int) -> list[_Member]:
        """Waiting for a GPU is quicker than training without one."""
        able = [member for member in self._members if number in member.served]
        return [member for member in able if member.place.gpus] or able

    @contextmanager
    def _reserved(self, number: int) -> Iterator[_Member]:
        with self._change:
            while True:
                if self._stop.is_set() or not (able := self._able(number)):
                    raise StoppedError
                if idle := [member for member in able if not member.is_busy]:
                    break
                self._change.wait(_POLL_SECONDS)
            # One that has read the site already, and then one that fewer other sites need.
            member = min(idle, key=lambda each: (number not in each.opened, len(each.served)))
            member.is_busy = True
            member.opened.add(number)
        try:
            yield member
        finally:
            with self._change:
                member.is_busy = False
                self._change.notify_all()

    def _drop(self, member: _Member) -> None:
        ray.kill(member.actor)
        with self._change:
            self._members = [each for each in self._members if each is not member]

    def _await(self, pending: Any) -> Any:
        while not self._stop.is_set():
            with suppress(GetTimeoutError):
                return ray.get(pending, timeout=_POLL_SECONDS)
        raise StoppedError
