"""Progress in the terminal, with the time that remains."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fedcl.config.study import NamedStudy
from fedcl.data.splits import TRAIN, VALIDATION
from fedcl.errors import listing
from fedcl.federation.loop import Step, Watcher
from fedcl.federation.protocol import POOL, Description
from fedcl.hashing import digest
from fedcl.learning.strategy import Replay
from fedcl.learning.tasks import make_task
from fedcl.results.terminal import sites_table
from fedcl.results.wording import marked

# The cost of a sample in forward passes. Only the estimate depends on these.
_TRAINING_COST = 3.5
_HANDOVER_COST = 5.0
_SECONDS_BETWEEN_LOG_LINES = 60


class _Running(NamedTuple):
    title: str
    node: str
    key: str
    cost: float


class Display(Watcher):
    def __init__(
        self,
        study: NamedStudy,
        console: Console,
        progress: Callable[[str, str], float] = lambda node, key: 0.0,
        name: str = "",
    ) -> None:
        """`progress` gives a request's finished share. A study among others has a `name`."""
        self._study, self._progress, self.console, self._name = study, progress, console, name
        self._costs: dict[str, float] = {}
        self.reused = 0
        self._lock = threading.Lock()
        self._running: list[_Running] = []
        self._done = self._seconds = self._clocked_at = 0.0

    @contextmanager
    def shown(self) -> Iterator[None]:
        if (self.console.is_terminal or self.console.is_jupyter) and not self._name:
            with Live(console=self.console, get_renderable=self._bar, transient=True):
                yield
            return
        over = threading.Event()

        def log() -> None:
            while not over.wait(_SECONDS_BETWEEN_LOG_LINES):
                self.say("  ".join(self._status()[:2]))

        threading.Thread(target=log, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def describing(self, site: str, key: str) -> AbstractContextManager[None]:
        return self._timed(_Running(f"reading {site}", site, key, 0.0))

    def planned(self, sites: Mapping[str, Description], steps: Sequence[Step]) -> None:
        self.console.print(sites_table(sites))
        vocabulary = make_task(self._study.model.architecture).vocabulary
        for name, site in sites.items():
            if own := [label for label in site.labels if label not in vocabulary]:
                self.say(f"{name} has labels of its own: {listing(own)}")
        self._costs = {_identity(step): self._cost(step, sites) for step in steps}
        self._seconds = 0.0

    @contextmanager
    def computing(self, step: Step, key: str) -> Iterator[None]:
        cost, started = self._costs.pop(_identity(step), 0.0), time.monotonic()
        with self._timed(_Running(_title(step), step.node, key, cost)):
            yield
        if step.action != "evaluate":
            seconds = time.monotonic() - started
            self.say(f"{_title(step)} was done after {_clock(seconds)}  {self._status()[1]}")

    def finished(self, step: Step) -> None:
        with self._lock:
            self.reused += self._costs.pop(_identity(step), None) is not None

    @contextmanager
    def _timed(self, running: _Running) -> Iterator[None]:
        with self._lock:
            self._advance_clock()
            self._running.append(running)
        try:
            yield
        finally:
            with self._lock:
                self._advance_clock()
                self._running.remove(running)
                self._done += running.cost

    def _advance_clock(self) -> None:
        """It counts the time in which any step runs."""
        before, self._clocked_at = self._clocked_at, time.monotonic()
        self._seconds += self._clocked_at - before if self._running else 0

    def _cost(self, step: Step, sites: Mapping[str, Description]) -> float:
        if step.action == "evaluate":
            return sites[step.node].split_samples[self._study.evaluation.split]
        if isinstance(step.rehearsal, Replay):
            replay = step.rehearsal
            return replay.epochs * _TRAINING_COST * replay.coreset.size * len(replay.sites)
        train, validation = (
            sum(
                sites[site].split_samples[split] * share
                for site, share in step.visit.stop.sources.items()
            )
            for split in (TRAIN, VALIDATION)
        )
        if step.action == "pass-on":
            return _HANDOVER_COST * train
        epochs = self._study.training.for_visit(adapting=step.visit.adapting).epochs
        return epochs * (_TRAINING_COST * train + validation)

    def _status(self) -> tuple[str, str, float]:
        """What runs now, the estimate in words, and the finished share."""
        with self._lock:
            self._advance_clock()
            running, done, seconds = list(self._running), self._done, self._seconds
        remaining = sum(list(self._costs.values()))
        for each in running:
            cost, share = each.cost or 1.0, self._progress(each.node, each.key)
            done, remaining = done + share * cost, remaining + (1 - share) * cost
        title = listing([each.title for each in running], "; ", at_most=1)
        if not done:
            return title or "starting", "", 0.0
        share = done / (done + remaining)
        return title, f"[{share:.0%}, about {_clock(seconds * remaining / done)} left]", share

    def _bar(self) -> RenderableType:
        title, estimate, share = self._status()
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(total=1, completed=share, width=20), Text(estimate), Text(title))
        return row

    def say(self, line: str) -> None:
        self.console.print(Text(f"{self._name}: {line}" if self._name else line), soft_wrap=True)


def _identity(step: Step) -> str:
    """Equal for steps that strategies share."""
    handovers = step.visit.handovers if step.action == "pass-on" else ()
    recipes = [recipe.model_dump() for recipe in handovers]
    rehearses = step.rehearsal or step.action == "evaluate"
    rehearsals = repr((step.visit.rehearsals, step.rehearsal)) if rehearses else None
    has_details = step.action == "evaluate" and step.is_final
    return digest(
        step.action, step.node, step.seed, step.visit.lineage, recipes, rehearsals, has_details
    )


def _title(step: Step) -> str:
    doing = {"train": "training", "pass-on": "hand-over", "evaluate": "scoring"}[step.action]
    if step.rehearsal:
        doing = "coreset step" if isinstance(step.rehearsal, Replay) else "training with coresets"
    where = "on pooled data" if step.node == POOL else f"at {step.node}"
    strategy = marked(step.plan.strategy, step.plan.privileged)
    return f"seed {step.seed}, {strategy}: {doing} {where}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
