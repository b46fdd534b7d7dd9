"""The `fedcl` command. Heavy libraries are imported only by the command that needs them."""

import json
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedcl.config.engine import choose_engine
from fedcl.deployment import commands
from fedcl.errors import FedclError, errors_as_messages

app = typer.Typer(
    help="Continual learning across hospitals: the model travels, the data stays.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show patient data.
    pretty_exceptions_enable=False,
)
app.add_typer(commands.deploy, name="deploy")
app.add_typer(commands.server, name="server")
app.add_typer(commands.site, name="site")


class Engine(StrEnum):
    ray = "ray"
    inline = "inline"


class TaskName(StrEnum):
    cxr = "cxr"
    icu = "icu"


ModelFolder = Annotated[Path, typer.Argument(help="A folder in a run's models/.")]
EngineName = Annotated[Engine, typer.Option(help="Flower on Ray, or one process.")]
RayAddress = Annotated[
    str | None, typer.Option(help="HOST:PORT of a running Ray cluster, or auto.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1, help="Steps at once on each machine.", show_default="one for each GPU, or 1"
    ),
]
Plugins = Annotated[list[Path] | None, typer.Option(help="The file that defines its network.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")],
    task: Annotated[TaskName, typer.Option(help="Chest X-rays, or ICU mortality.")] = TaskName.cxr,
) -> None:
    """Write a commented study with two synthetic sites, to run and then edit."""
    with errors_as_messages():
        from fedcl.usage.starter import write_starter

        study = write_starter(folder, task.value)
    command = shlex.join(["fedcl", "run", str(study), "--out", str(folder / "run")])
    print(f"Wrote a study on SYNTHETIC data. Run it with:\n{command}")


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    out: Annotated[Path, typer.Option(help="The run folder.")],
    engine: EngineName = Engine.ray,
    ray_address: RayAddress = None,
    workers: Workers = None,
) -> None:
    """Simulate a study. Run again, it resumes."""
    with errors_as_messages():
        chosen = choose_engine(engine, ray_address, workers)
        from fedcl.simulation.run import run_study

        run_study(study, out, chosen)


@app.command()
def check(
    site: Annotated[Path, typer.Argument(help="The site file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    image_size: Annotated[int, typer.Option(help="The size to decode and cache.")] = 224,
    study: Annotated[
        Path | None, typer.Option(help="Take the image size or variables from this study file.")
    ] = None,
) -> None:
    """Read a site as training would, and show what it holds."""
    from rich.console import Console
    from rich.progress import Progress

    from fedcl.config.site import SiteConfig
    from fedcl.config.study import Study

    with errors_as_messages():
        config, planned = SiteConfig.load(site), Study.load(study) if study else None
        from fedcl.usage.check import check_site, print_check

        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            job = bar.add_task("reading", total=1)
            facts = check_site(
                config, image_size, lambda share: bar.update(job, completed=share), planned
            )
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print_check(facts, Console())


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="The run folder.")]) -> None:
    """Rebuild report.html from a run's tables."""
    with errors_as_messages():
        from fedcl.report.page import rebuild_report

        print(f"The report is {rebuild_report(folder)}")


@app.command()
def predict(
    model: ModelFolder,
    inputs: Annotated[
        list[Path], typer.Argument(help="Images, ICU records, folders of either, or site files.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    plugin: Plugins = None,
) -> None:
    """Give each sample's probabilities, with their uncertainty if the model is Bayesian."""
    with errors_as_messages():
        from fedcl.storage import write_atomically
        from fedcl.usage import prediction

        if out.exists() and out.read_bytes()[:6] not in (b"", b"input,"):
            raise FedclError(f"{out}: holds something other than predictions; choose another file")
        predictions = prediction.predict(model, inputs, plugin or ())
        write_atomically(out, prediction.as_csv(predictions))
    print(f"{len(predictions):,} predictions are in {out}")
    for reason, count in predictions.attrs["dropped"].items():
        print(f"Left out: {count:,} {reason}")
    for note in predictions.attrs["notes"]:
        print(note)


@app.command()
def export(
    model: ModelFolder,
    onnx: Annotated[Path, typer.Option(help="The file to write.")],
    plugin: Plugins = None,
) -> None:
    """Write a model as ONNX."""
    with errors_as_messages():
        from fedcl.usage.export import export_onnx

        export_onnx(model, onnx, plugin or ())
    print(f"The model is in {onnx}")


@app.command()
def leakage(
    folder: Annotated[Path, typer.Argument(help="A simulation's run folder, or a hospital's kit.")],
    site_files: Annotated[
        list[Path] | None, typer.Argument(help="With a kit, its site file.")
    ] = None,
    patients: Annotated[int, typer.Option(min=5, help="At most, from each split.")] = 5000,
) -> None:
    """Test whether the models that left a site betray which patients they trained on."""
    with errors_as_messages():
        from rich.console import Console

        from fedcl.results.terminal import print_leakage

        if site_files:
            from fedcl.deployment.kit import Kit
            from fedcl.deployment.leakage import measure_at_site
            from fedcl.storage import write_atomically

            found = measure_at_site(Kit(folder), site_files, patients)
            write_atomically(folder / "leakage.csv", found.to_csv(index=False))
        elif (folder / "kit.toml").exists():
            raise FedclError(f"{folder}: a kit needs its site file: fedcl leakage KIT SITE.toml")
        else:
            from fedcl.simulation.leakage import measure_leakage

            found = measure_leakage(folder, patients)
    print_leakage(found, Console())
    print(f"All figures are in {folder / 'leakage.csv'}")


class DataSet(StrEnum):
    physionet2012 = "physionet2012"


@app.command()
def download(
    data_set: Annotated[DataSet, typer.Argument()],
    folder: Annotated[Path, typer.Argument(help="Where the files go.")],
    sets: Annotated[str, typer.Option(help="Of a, b and c, with commas.")] = "a,b",
    url: Annotated[str | None, typer.Option(help="A mirror, instead of physionet.org.")] = None,
) -> None:
    """Fetch an open data set. Files that are there already are kept."""
    from fedcl.usage.download import CREDIT, PHYSIONET_2012, download_physionet2012

    with errors_as_messages():
        names = sets.lower().replace(",", " ").split()
        for path, is_new in download_physionet2012(folder, names, url or PHYSIONET_2012):
            print(f"{'Fetched' if is_new else 'Kept'} {path}")
    print(CREDIT)
