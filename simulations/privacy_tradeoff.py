"""What differential privacy costs and prevents: accuracy, forgetting and leakage by epsilon.

This sweeps a study file of either task. Without one, it runs a short demo on two synthetic
intensive care units.
"""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

import fedcl
from fedcl.cli import Engine, EngineName, RayAddress, Workers
from fedcl.config.engine import choose_engine
from fedcl.errors import errors_as_messages
from fedcl.storage import staged_folder

DEMO_PATIENTS = 1200


def demo_study(folder: Path) -> dict[str, Any]:
    from fedcl.sites.synthetic_icu import write_physionet2012

    print(f"Demo on SYNTHETIC sites, in {folder}. Its figures say nothing about patients.")
    if not folder.exists():
        with staged_folder(folder) as staged:
            write_physionet2012(staged, DEMO_PATIENTS)
    site = {"reader": "physionet2012", "path": folder}
    return {
        "task": "icu",
        "sites": [site | {"name": f"synthetic-{k}", "select": {"part": [k, 2]}} for k in (1, 2)],
        "strategies": ["finetune", "retain"],
        "model": {"name": "summary"},
    }


def read_epsilons(text: str) -> list[float]:
    try:
        words = text.lower().split(",")
        return [math.inf if word.strip() == "none" else float(word) for word in words]
    except ValueError:
        raise typer.BadParameter("--epsilons takes numbers or none, as in 1,3,8,none") from None


def main(
    study: Annotated[Path | None, typer.Option(help="A study file.")] = None,
    epsilons: Annotated[str, typer.Option(help="With commas; none is no privacy.")] = "1,3,8,none",
    out: Annotated[Path, typer.Option(help="The run folder.")] = Path("runs/privacy"),
    engine: EngineName = Engine.inline,
    ray_address: RayAddress = None,
    workers: Workers = None,
    strategies: Annotated[str | None, typer.Option(help="Instead of the study's.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many repeats.")] = None,
    patients: Annotated[
        int, typer.Option(min=5, help="At most, in a leakage test's split.")
    ] = 5000,
) -> None:
    levels = read_epsilons(epsilons)
    with errors_as_messages():
        where = choose_engine(engine, ray_address, workers)
        from fedcl.simulation.sweep import sweep_epsilon

        values = (
            fedcl.Study.load(study).model_dump() if study else demo_study(out / "synthetic-sites")
        )
        if strategies:
            values["strategies"] = strategies.split(",")
        if seeds:
            values["seeds"] = list(range(seeds))
        sweep_epsilon(fedcl.Study.parse(values, origin="options"), levels, out, where, patients)


if __name__ == "__main__":
    script = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    script.command(help=__doc__)(main)
    script()
