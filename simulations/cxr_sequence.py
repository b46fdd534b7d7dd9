"""Continual learning on chest X-rays: ChestX-ray14, then MIMIC-CXR (Lenga et al., 2020).

With --nih and --mimic this runs the paper's protocol. Without them it runs a short demo on two
synthetic sites in the same layouts.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedcl
from fedcl.cli import Engine, EngineName, RayAddress, Workers
from fedcl.config.engine import choose_engine
from fedcl.errors import errors_as_messages
from fedcl.storage import staged_folder

DEMO_PATIENTS = 1000


def paper_study(nih: Path, mimic: Path) -> dict[str, Any]:
    """The model and training are fedcl's defaults, which are the paper's."""
    return {
        "sites": [
            {"name": "chestxray14", "reader": "chestxray14", "path": nih},
            # The paper predates the official split, and holds out a fifth of the patients.
            {
                "name": "mimic-cxr",
                "reader": "mimic-cxr",
                "path": mimic,
                "split": {"official": False},
            },
        ],
        "strategies": [
            "finetune",
            *(f"jt-{percent}" for percent in (20, 40, 60, 80, 100)),
            *("ewc", "ewc-binary", "lwf"),
        ],
        "seeds": [0, 1, 2, 3, 4],
        "strategy": {
            "ewc-binary": {"weight": 0.001, "threshold": 0.001, "batch_norm": "update"},
            "lwf": {"weight": 2.0, "labels": "missing"},
        },
    }


def demo_study(folder: Path) -> dict[str, Any]:
    from fedcl.sites.synthetic_cxr import write_chestxray14, write_mimic_cxr

    print(f"Demo on SYNTHETIC sites, in {folder}. Its figures say nothing about patients.")
    if not folder.exists():
        with staged_folder(folder) as staged:
            write_chestxray14(staged / "nih", DEMO_PATIENTS)
            write_mimic_cxr(staged / "mimic", DEMO_PATIENTS)
    return {
        "sites": [
            {"name": "synthetic-nih", "reader": "chestxray14", "path": folder / "nih"},
            {"name": "synthetic-mimic", "reader": "mimic-cxr", "path": folder / "mimic"},
        ],
        "strategies": ["finetune", "jt-100", "ewc", "lwf"],
        "model": {"name": "test_resnet", "image_size": 64, "pretrained": False},
        "training": {"epochs": 14, "later_epochs": 6, "learning_rate": 0.2, "plateau_patience": 2},
        # A small network that starts from nothing needs more room to learn the second site.
        "strategy": {"ewc": {"weight": 10}},
    }


def main(
    nih: Annotated[Path | None, typer.Option(help="The ChestX-ray14 folder.")] = None,
    mimic: Annotated[Path | None, typer.Option(help="The MIMIC-CXR folder.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder.", show_default="runs/cxr-demo or -paper")
    ] = None,
    engine: EngineName = Engine.ray,
    ray_address: RayAddress = None,
    workers: Workers = None,
    strategies: Annotated[str | None, typer.Option(help="Only these, with commas.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many repeats.")] = None,
    epochs: Annotated[int | None, typer.Option(help="At most this many in a visit.")] = None,
    model: Annotated[str | None, typer.Option(help="Another timm model.")] = None,
    image_size: Annotated[int | None, typer.Option(help="Another size, in pixels.")] = None,
    weights: Annotated[
        Path | None, typer.Option(help="Pretrained weights, instead of downloading them.")
    ] = None,
) -> None:
    if (nih is None) != (mimic is None):
        raise typer.BadParameter("give both --nih and --mimic, or neither for the demo")
    with errors_as_messages():
        where = choose_engine(engine, ray_address, workers)
        out = out or Path("runs/cxr-paper" if nih else "runs/cxr-demo")
        study = paper_study(nih, mimic) if nih and mimic else demo_study(out / "synthetic-sites")
        if strategies:
            study["strategies"] = strategies.split(",")
        if seeds:
            study["seeds"] = list(range(seeds))
        changes: dict[str, dict[str, Any]] = {
            "training": {"epochs": epochs, "later_epochs": epochs},
            "model": {"name": model, "image_size": image_size, "weights": weights},
        }
        changes["model"]["pretrained"] = True if weights else None
        for section, values in changes.items():
            given = {key: value for key, value in values.items() if value is not None}
            study[section] = study.get(section, {}) | given
        fedcl.run_study(fedcl.Study.parse(study, origin="options"), out, where)


if __name__ == "__main__":
    script = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    script.command(help=__doc__)(main)
    script()
