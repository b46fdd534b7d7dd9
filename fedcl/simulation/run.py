"""Simulating a study from start to results."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from fedcl.config.study import Study
from fedcl.data.reader import find_reader
from fedcl.errors import ConfigError, suggestion
from fedcl.federation.loop import VisitLoop, VisitResult, describe
from fedcl.federation.plan import plan_study
from fedcl.federation.protocol import Description, Link, SiteFailedError
from fedcl.federation.start import check_model
from fedcl.federation.state import SiteState
from fedcl.report.conclusion import RESUME_NOTE, conclude
from fedcl.results.display import Display
from fedcl.results.folder import RunFolder
from fedcl.results.tables import Results
from fedcl.simulation.nodes import Node, make_nodes, run_inline
from fedcl.simulation.overlap import refuse_shared_patients


def run_study(
    study: Study | Path | str, out: Path | str, engine: str = "ray", console: Console | None = None
) -> Results:
    """Run a study, or a study file, into the folder `out`. Finished steps are not repeated."""
    console = console or Console()
    run_nodes = _engine(engine)
    origin = "study" if isinstance(study, Study) else study
    study = study if isinstance(study, Study) else Study.load(study)
    try:
        plans = plan_study(study)
        _check_early(study)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None

    folder = RunFolder(Path(out))
    folder.refuse_own_model(study)
    nodes = make_nodes(study, folder.sites, with_pool=any(plan.privileged for plan in plans))
    states = {node.name: SiteState(node.folder) for node in nodes}
    display = Display(study, lambda node: states[node].progress(), console)
    sites: dict[str, Description] = {}
    visits: list[VisitResult] = []

    def conduct(link: Link) -> None:
        sites.update({name: describe(study, link, display, name) for name in study.site_names})
        visits.extend(VisitLoop(study, link, folder.steps, display, sites).run(plans))

    with folder.claimed():
        try:
            with display.shown():
                run_nodes(nodes, conduct)
        except SiteFailedError as error:
            # The server heard only a code, but whoever simulates a site may read its log.
            if (state := states.get(error.site)) and (detail := state.last_error()):
                error.add_note(f"Its log, {state.log}, says:\n{detail}")
            error.add_note(RESUME_NOTE)
            raise
        results = conclude(folder, study, plans, sites, visits, display)
        for state in states.values():
            state.forget_finished()
    return results


def _engine(name: str) -> Callable[[Sequence[Node], Callable[[Link], None]], None]:
    if name == "inline":
        return run_inline
    if name != "ray":
        raise ConfigError(f"unknown engine {name!r}; {suggestion(name, ['ray', 'inline'])}")
    from fedcl.simulation.ray_engine import run_on_ray

    return run_on_ray


def _check_early(study: Study) -> None:
    """Mistakes that would otherwise show only after Ray has started or images are decoded."""
    for site in study.sites:
        find_reader(site, study.task)
    check_model(study)
    refuse_shared_patients(study)
