"""Simulating a study from start to results."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from fedcl.config.study import Study
from fedcl.data.reader import find_reader
from fedcl.errors import ConfigError, suggestion
from fedcl.federation.loop import VisitLoop, VisitResult
from fedcl.federation.plan import plan_study
from fedcl.federation.protocol import Description, Link, SiteFailedError
from fedcl.federation.state import SiteState
from fedcl.learning.tasks import make_task
from fedcl.results.folder import RunFolder
from fedcl.results.tables import Results, tabulate
from fedcl.results.terminal import print_comparison
from fedcl.simulation.display import Display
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
    nodes = make_nodes(study, folder.sites, with_pool=any(plan.privileged for plan in plans))
    states = {node.name: SiteState(node.folder) for node in nodes}
    display = Display(study, states, console)
    sites: dict[str, Description] = {}
    visits: list[VisitResult] = []

    def conduct(link: Link) -> None:
        loop = VisitLoop(study, link, folder.steps, display)
        sites.update(loop.sites)
        visits.extend(loop.run(plans))

    with folder.claimed():
        try:
            with display.shown():
                run_nodes(nodes, conduct)
        except SiteFailedError as error:
            # The server heard only a code, but whoever simulates a site may read its log.
            if (state := states.get(error.site)) and (detail := state.last_error()):
                error.add_note(f"Its log, {state.log}, says:\n{detail}")
            error.add_note("Finished steps are kept; the same command resumes the study.")
            raise
        results = tabulate(visits)
        earlier = folder.publish(study, plans, sites, visits, results)
        for state in states.values():
            state.forget_finished()
    if display.reused:
        console.print(f"{display.reused} steps were reused from earlier runs in this folder.")
    print_comparison(results, study, console)
    if earlier:
        console.print(
            f"The folder's earlier results moved to {earlier}", markup=False, soft_wrap=True
        )
    console.print(f"Results are in {folder.path}", markup=False, soft_wrap=True)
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
    make_task(study.model.architecture).check()
    if isinstance(study.model.start, Path) and not study.model.start.is_file():
        raise ConfigError(f"{study.model.start}: no such file (weights under [model])")
    refuse_shared_patients(study)
