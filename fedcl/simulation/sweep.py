"""One study at several epsilons, with the leakage of each."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.text import Text

from fedcl.config.engine import Engine
from fedcl.config.study import Study
from fedcl.federation.plan import plan_study
from fedcl.leakage.trials import MAX_PATIENTS
from fedcl.results.terminal import print_frame
from fedcl.results.tradeoff import tradeoff, tradeoff_files, tradeoff_table
from fedcl.simulation.leakage import measure_leakage
from fedcl.simulation.run import run_study
from fedcl.storage import write_atomically


def sweep_epsilon(
    study: Study,
    epsilons: Sequence[float],
    out: Path,
    engine: Engine = "ray",
    patients: int = MAX_PATIENTS,
    console: Console | None = None,
) -> pd.DataFrame:
    """Infinity stands for no privacy, and runs in `out` itself. The others get subfolders."""
    console, values, studies = console or Console(), study.model_dump(), {}
    # A site that demands privacy refuses the first, before any of its budget is spent.
    for epsilon in sorted(set(epsilons), reverse=True):
        privacy = None if math.isinf(epsilon) else (values["privacy"] or {}) | {"epsilon": epsilon}
        studies[epsilon] = Study.parse(values | {"privacy": privacy}, origin="the sweep")
        plan_study(studies[epsilon])  # A refusal comes before any training.
    runs = {}
    for epsilon, each in studies.items():
        folder = out / f"epsilon-{epsilon:g}" if each.privacy else out
        console.rule(Text(f"epsilon {epsilon:g}" if each.privacy else "no privacy"))
        runs[epsilon] = run_study(each, folder, engine, console), measure_leakage(folder, patients)
    rows = tradeoff(dict(reversed(runs.items())))
    for name, content in tradeoff_files(rows).items():
        write_atomically(out / name, content)
    print_frame(tradeoff_table(rows), console)
    console.print(Text(f"The trade-off is plotted in {out / 'tradeoff.png'}"), soft_wrap=True)
    return rows
