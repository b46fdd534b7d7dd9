"""The `fedcl` command. Heavy libraries are imported only by the command that needs them."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedcl.errors import FedclError

app = typer.Typer(
    help="Continual learning across hospitals: the model travels, the data stays.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show patient data.
    pretty_exceptions_enable=False,
)


class Engine(StrEnum):
    ray = "ray"
    inline = "inline"


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (FedclError, OSError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept; the same command resumes.", file=sys.stderr)
        sys.exit(130)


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
) -> None:
    """Read a site as training would, and show what it holds."""
    from rich.console import Console
    from rich.progress import Progress

    from fedcl.config.site import SiteConfig

    with errors_as_messages():
        config = SiteConfig.load(site)
        from fedcl.check import check_site, print_check

        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            job = bar.add_task("reading", total=1)
            facts = check_site(config, image_size, lambda share: bar.update(job, completed=share))
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print_check(facts, Console())
