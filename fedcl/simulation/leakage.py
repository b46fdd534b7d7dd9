"""The membership tests at every site of a finished simulation."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile
from pathlib import Path

import pandas as pd

from fedcl.config.study import Study
from fedcl.errors import FedclError
from fedcl.federation.loop import VisitLoop, VisitResult, Watcher
from fedcl.federation.plan import plan_study
from fedcl.federation.protocol import Description, ModelRequest, Source
from fedcl.leakage.trials import MAX_PATIENTS, Trial, run_trials
from fedcl.report.page import write_report
from fedcl.results.folder import RunFolder
from fedcl.results.tables import routes, visit_columns
from fedcl.simulation.nodes import make_nodes


def measure_leakage(run: Path | str, patients: int = MAX_PATIENTS) -> pd.DataFrame:
    """Test each model from a site's visit on. The result also goes into the run folder."""
    folder = RunFolder(Path(run))
    manifest = folder.finished_manifest()
    if "reader" not in manifest["study"]["sites"][0]:
        raise FedclError(
            f"{run}: a deployed study has no data here; "
            "each hospital can run `fedcl leakage KIT SITE.toml`"
        )
    study = Study.parse(manifest["study"], origin=run)
    sites = {name: Description(**site, contract={}) for name, site in manifest["sites"].items()}

    def no_link(site: str, message: bytes) -> bytes:
        raise FedclError(f"{run}: some of its steps are missing; run the study again first")

    with folder.claimed():
        visits = VisitLoop(study, no_link, folder.steps, Watcher(), sites).run(plan_study(study))
        leakage = pd.concat(
            run_trials(node.open(), _trials(study, node.name, sites[node.name], visits), patients)
            for node in make_nodes(study, folder.sites, with_pool=False)
        ).reset_index(drop=True)
        folder.add_leakage(leakage)
        write_report(folder)
    return leakage


def _trials(
    study: Study, name: str, site: Description, visits: Sequence[VisitResult]
) -> Iterator[Trial]:
    for route in routes(visits):
        first, *rest = dropwhile(lambda result: name not in result.visit.stop.sources, route)
        since = [first, *takewhile(lambda result: result.visit.adapting, rest)]
        last_own = next(each for each in since[::-1] if name in each.visit.stop.sources)
        request = ModelRequest(
            task=study.task,
            architecture=study.model.architecture,
            sources=(Source(site=name, fingerprint=site.fingerprint),),
            seed=first.seed,
            labels=first.labels,
            learned=(),
        )
        tested = (result for result in since if result.scores or result is last_own)
        yield Trial(request, first.incoming, tuple((visit_columns(r), r.weights) for r in tested))
