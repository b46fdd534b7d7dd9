"""The `fedcl` command. Heavy libraries are imported only by the command that needs them."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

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


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    out: Annotated[Path, typer.Option(help="The run folder.")],
    engine: Annotated[Engine, typer.Option(help="Flower on Ray, or one process.")] = Engine.ray,
) -> None:
    """Simulate a study. Run again, it resumes."""
    with errors_as_messages():
        from fedcl.simulation.run import run_study

        run_study(study, out, engine)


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
        from fedcl.check import check_site, print_check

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
def predict(
    model: Annotated[Path, typer.Argument(help="A folder in a run's models/.")],
    sites: Annotated[list[Path], typer.Argument(help="Site files.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
) -> None:
    """Give each sample's probabilities, with their uncertainty if the model is Bayesian."""
    with errors_as_messages():
        import pandas as pd

        from fedcl import prediction
        from fedcl.storage import write_atomically

        if out.exists() and not out.read_bytes().startswith(b"input,"):
            raise FedclError(f"{out}: holds something other than predictions; choose another file")
        parts = [prediction.predict(model, site) for site in sites]
        predictions = pd.concat(parts)
        write_atomically(out, prediction.as_csv(predictions))
    print(f"{len(predictions):,} predictions are in {out}")
    for site, part in zip(sites, parts, strict=True):
        for reason, count in part.attrs["dropped"].items():
            print(f"Left out of {site}: {count:,} {reason}")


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
    from fedcl.download import CREDIT, PHYSIONET_2012, download_physionet2012

    with errors_as_messages():
        names = sets.lower().replace(",", " ").split()
        for path, is_new in download_physionet2012(folder, names, url or PHYSIONET_2012):
            print(f"{'Fetched' if is_new else 'Kept'} {path}")
    print(CREDIT)
