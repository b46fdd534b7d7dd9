"""A first study to run and then edit."""

import shutil
import tempfile
from pathlib import Path

from fedcl.errors import FedclError, listing
from fedcl.plugins import load_plugin
from fedcl.results.rendering import render

SITES = ("north", "south")
_DATA = "synthetic-data"


def write_starter(folder: Path, task: str) -> Path:
    """Returns the study file. Nothing that is in the folder already is touched."""
    names = ["study.toml", *(f"{site}.toml" for site in SITES), _DATA]
    if taken := [name for name in names if (folder / name).exists()]:
        raise FedclError(f"{folder}: holds {listing(taken)} already; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        staged = Path(scratch)
        (staged / "study.toml").write_text(render("study.toml", task=task), encoding="utf-8")
        for number, site in enumerate(SITES):
            load_plugin("example", task)(staged / _DATA / site, number)
            text = render("site.toml", task=task, name=site, data=f"{_DATA}/{site}")
            (staged / f"{site}.toml").write_text(text, encoding="utf-8")
        for name in names:
            shutil.move(staged / name, folder / name)
    return folder / "study.toml"
