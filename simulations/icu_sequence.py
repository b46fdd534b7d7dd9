"""Continual learning of ICU mortality: the scenarios of the C-BLSTM paper.

With data, this runs every scenario that the data allows, over five seeds. Without, it runs a short
demo on two synthetic hospitals. One scenario is written to --out; several go to its subfolders.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import fedcl
from fedcl.cli import Engine, EngineName, RayAddress, Workers
from fedcl.config.engine import choose_engine
from fedcl.config.site import ICU_TYPES
from fedcl.errors import errors_as_messages
from fedcl.storage import staged_folder

Site = dict[str, Any]
DEMO_PATIENTS = 1200
STRATEGIES = "finetune,disjoint,joint,cblstm-r,cblstm-rp,cblstm-random,cblstm-no-batch,cblstm"


class Scenario(StrEnum):
    episodes = "episodes"
    thirds = "thirds"
    sites = "sites"
    reversed = "reversed"
    units = "units"


def possible_scenarios(
    mimic: Site | None, physionet: Site | None, others: list[Path]
) -> dict[Scenario, list[Any]]:
    """The sites of each scenario, in visiting order."""

    def tasks(site: Site, selections: dict[str, Site]) -> list[Site]:
        return [
            site | {"name": f"{site['name']}-{name}", "hospital": site["name"], "select": select}
            for name, select in selections.items()
        ]

    scenarios: dict[Scenario, list[Any]] = {}
    if mimic:
        episodes = {f"episode-{k[0]}": {"episode": k} for k in ("1", "2", "3+")}
        scenarios[Scenario.episodes] = tasks(mimic, episodes)
    if whole := mimic or physionet:
        scenarios[Scenario.thirds] = tasks(whole, {str(k): {"part": [k, 3]} for k in (1, 2, 3)})
    if len(hospitals := [*filter(None, [mimic, physionet]), *others]) > 1:
        scenarios |= {Scenario.sites: hospitals, Scenario.reversed: hospitals[::-1]}
    if physionet:
        scenarios[Scenario.units] = [
            physionet | {"name": ICU_TYPES[unit], "select": {"icu_type": unit}}
            for unit in (3, 4, 1, 2)
        ]
    return scenarios


def mimic_site(folder: Path, name: str = "mimic") -> Site:
    reader = "mimic3-benchmark" if (folder / "train").is_dir() else "mimic3"
    return {"name": name, "reader": reader, "path": folder}


def physionet_site(folder: Path, name: str = "physionet") -> Site:
    test_sets = ["b"] if any(folder.glob("set-b*")) else []
    return {"name": name, "reader": "physionet2012", "path": folder, "test_sets": test_sets}


def demo_sites(folder: Path) -> tuple[Site, Site]:
    from fedcl.sites.synthetic_icu import write_benchmark, write_physionet2012

    print(f"Demo on SYNTHETIC sites, in {folder}. Its figures say nothing about patients.")
    if not folder.exists():
        with staged_folder(folder) as staged:
            write_benchmark(staged / "mimic", DEMO_PATIENTS)
            write_physionet2012(staged / "physionet", DEMO_PATIENTS)
    return (
        mimic_site(folder / "mimic", "synthetic-mimic"),
        physionet_site(folder / "physionet", "synthetic-physionet"),
    )


def main(
    mimic: Annotated[
        Path | None, typer.Option(help="MIMIC-III: the raw tables, or the benchmark's output.")
    ] = None,
    physionet: Annotated[Path | None, typer.Option(help="The PhysioNet 2012 folder.")] = None,
    site: Annotated[list[Path] | None, typer.Option(help="Another hospital's site file.")] = None,
    scenario: Annotated[list[Scenario] | None, typer.Option(help="Only this; repeatable.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder.", show_default="runs/icu-demo or -paper")
    ] = None,
    engine: EngineName = Engine.ray,
    ray_address: RayAddress = None,
    workers: Workers = None,
    strategies: Annotated[str, typer.Option(help="With commas.")] = STRATEGIES,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many repeats.")] = None,
    epochs: Annotated[int | None, typer.Option(help="At most this many in a visit.")] = None,
) -> None:
    is_demo = not (mimic or physionet or site)
    out = out or Path("runs/icu-demo" if is_demo else "runs/icu-paper")
    with errors_as_messages():
        where = choose_engine(engine, ray_address, workers)
        if is_demo:
            possible = possible_scenarios(*demo_sites(out / "synthetic-sites"), [])
        else:
            possible = possible_scenarios(
                mimic_site(mimic) if mimic else None,
                physionet_site(physionet) if physionet else None,
                site or [],
            )
        chosen = scenario or ([Scenario.sites] if is_demo else list(possible))
        if not chosen or not set(chosen) <= possible.keys():
            raise typer.BadParameter(
                "episodes needs --mimic; units needs --physionet; thirds needs either; "
                "sites and reversed need two of --mimic, --physionet and --site"
            )
        settings = {
            "task": "icu",
            "strategies": strategies.split(","),
            "seeds": list(range(seeds or (1 if is_demo else 5))),
            "training": {} if epochs is None else {"epochs": epochs},
        }
        studies = {
            name.value: fedcl.Study.parse(settings | {"sites": possible[name]}, origin="options")
            for name in chosen
        }
        if len(studies) == 1:
            fedcl.run_study(studies[chosen[0]], out, where)
        else:
            from fedcl.simulation.scenarios import run_scenarios

            run_scenarios(studies, out, where)


if __name__ == "__main__":
    script = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    script.command(help=__doc__)(main)
    script()
