"""Simulating studies from start to results."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console

from fedcl.config.engine import Engine, Ray, choose_engine
from fedcl.config.study import Study
from fedcl.data.reader import find_reader
from fedcl.errors import ConfigError
from fedcl.federation.loop import VisitLoop, VisitResult, describe
from fedcl.federation.parallel import in_parallel
from fedcl.federation.plan import plan_study
from fedcl.federation.protocol import Description, SiteFailedError
from fedcl.federation.start import check_model
from fedcl.federation.state import SiteState
from fedcl.report.conclusion import RESUME_NOTE, conclude
from fedcl.results.display import Display
from fedcl.results.folder import RunFolder
from fedcl.results.tables import Results
from fedcl.simulation.nodes import Federation, inline_federation, make_nodes
from fedcl.simulation.overlap import refuse_shared_patients


def run_study(
    study: Study | Path | str,
    out: Path | str,
    engine: Engine = "ray",
    console: Console | None = None,
) -> Results:
    """Run a study, or a study file, into the folder `out`. Finished steps are not repeated."""
    return run_studies({Path(out): study}, engine, console)[0]


def run_studies(
    studies: Mapping[Path, Study | Path | str], engine: Engine, console: Console | None = None
) -> list[Results]:
    """Each into its own folder. They share the engine's workers."""
    console, engine, is_alone = console or Console(), choose_engine(engine), len(studies) == 1
    simulations = [
        _Simulation(study, out, engine, console, "" if is_alone else out.name)
        for out, study in studies.items()
    ]
    nodes = [node for each in simulations for node in each.nodes.values()]

    def conduct(federation: Federation) -> None:
        at_once = min(federation.at_once, len(simulations))
        in_parallel(lambda each: each.conduct(federation), simulations, at_once)

    with ExitStack() as claims:
        for each in simulations:
            claims.enter_context(each.claimed())
        if isinstance(engine, Ray):
            from fedcl.simulation.ray_engine import run_on_ray

            say = partial(console.print, markup=False, highlight=False, soft_wrap=True)
            run_on_ray(engine, [each.study for each in simulations], nodes, conduct, say)
        else:
            conduct(inline_federation(nodes))
        return [each.conclude() for each in simulations]


class _Simulation:
    def __init__(
        self, study: Study | Path | str, out: Path, engine: Engine, console: Console, name: str
    ) -> None:
        origin = "study" if isinstance(study, Study) else study
        self.study = study = study if isinstance(study, Study) else Study.load(study)
        try:
            self._plans = plan_study(study)
            _check_early(study, engine)
        except ConfigError as error:
            raise ConfigError(f"{origin}: {error}") from None
        self._folder = RunFolder(out)
        self._folder.refuse_own_model(study)
        with_pool = any(plan.privileged for plan in self._plans)
        nodes = make_nodes(study, self._folder.sites, with_pool=with_pool)
        self.nodes = {node.name: node for node in nodes}
        self._states = {node.name: SiteState(node.folder) for node in nodes}
        self.display = Display(
            study, console, lambda node, step: self._states[node].progress(step), name
        )
        self._sites: dict[str, Description] = {}
        self._visits: list[VisitResult] = []

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with self._folder.claimed():
            self._folder.sites.mkdir(
                exist_ok=True
            )  # By it, a worker knows that it shares the disk.
            yield

    def conduct(self, federation: Federation) -> None:
        study, display, at_once = self.study, self.display, federation.at_once

        def link(site: str, message: bytes) -> bytes:
            return federation.send(self.nodes[site], message)

        try:
            with display.shown():
                names = study.site_names
                found = in_parallel(lambda n: describe(study, link, display, n), names, at_once)
                self._sites = dict(zip(names, found, strict=True))
                loop = VisitLoop(study, link, self._folder.steps, display, self._sites)
                self._visits = loop.run(self._plans, at_once)
        except SiteFailedError as error:
            if detail := federation.failure(self.nodes[error.site]):
                error.add_note(detail)
            error.add_note(RESUME_NOTE)
            raise

    def conclude(self) -> Results:
        results = conclude(
            self._folder, self.study, self._plans, self._sites, self._visits, self.display
        )
        for state in self._states.values():
            state.forget_finished()
        return results


def _check_early(study: Study, engine: Engine) -> None:
    """Mistakes that would otherwise show only after Ray has started or images are decoded."""
    for site in study.sites:
        find_reader(site, study.task)
        has_ledger = site.policy and (site.policy.epsilon or site.policy.ledger)
        if has_ledger and isinstance(engine, Ray) and engine.address:
            raise ConfigError(
                f"site {site.name!r} keeps a privacy ledger, and each machine of a cluster would "
                "spend its budget anew; run it without --ray-address"
            )
    check_model(study)
    refuse_shared_patients(study)
