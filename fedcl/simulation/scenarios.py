"""Several ICU studies side by side, as the C-BLSTM paper reports them."""

from collections.abc import Mapping
from pathlib import Path

import torch
from rich.console import Console
from rich.text import Text

from fedcl.config.engine import Engine, Ray, choose_engine
from fedcl.config.study import Study
from fedcl.results.icu_paper import icu_files
from fedcl.results.tables import Results
from fedcl.simulation.run import run_studies, run_study
from fedcl.storage import write_atomically

COMPARISON = "comparison"


def run_scenarios(
    studies: Mapping[str, Study], out: Path, engine: Engine = "ray", console: Console | None = None
) -> dict[str, Results]:
    """Each study runs in a subfolder of its name. Their joint tables go to `comparison/`."""
    console = console or Console()
    results = {}
    if _has_several_workers(choose_engine(engine)):
        folders = {out / name: study for name, study in studies.items()}
        results = dict(zip(studies, run_studies(folders, engine, console), strict=True))
    else:
        for name, study in studies.items():
            console.rule(Text(name))
            results[name] = run_study(study, out / name, engine, console)
    files = icu_files({name: (studies[name], results[name]) for name in studies})
    for name, content in files.items():
        write_atomically(out / COMPARISON / name, content)
    console.print(Text(f"The paper's tables and figure are in {out / COMPARISON}"), soft_wrap=True)
    return results


def _has_several_workers(engine: Engine) -> bool:
    if not isinstance(engine, Ray):
        return False
    return bool(engine.address) or (engine.workers or torch.cuda.device_count()) > 1
