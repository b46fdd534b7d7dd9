"""`python -m benchmarks.scale [NAME ...]` times fedcl's commands, and writes build/scale.csv."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

from benchmarks.large_inputs import repeat_mimic, write_noise_site, write_settings
from benchmarks.radiographs import write_site
from benchmarks.timing import chosen, save

TINY = {"name": "test_resnet", "image_size": 16, "pretrained": False}
MIMIC_CAP_MEGABYTES = 2000


class Measured(NamedTuple):
    work: str
    seconds: float
    megabytes: int
    """The most that the command's own process held."""


def fedcl(work: str, *arguments: object, cap: float = float("inf")) -> Measured:
    command = [sys.executable, "-m", "fedcl", *map(str, arguments)]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss >> 20)
            if peak > cap:
                process.kill()
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{work} failed, at {peak} MB")
    print(
        " ", measured := Measured(work, round(time.perf_counter() - started, 2), peak), flush=True
    )
    return measured


def run(work: str, scratch: Path, sites: list[Path], *options: str, **settings: object) -> Measured:
    values = {"strategies": ["finetune"], "model": TINY, "training": {"epochs": 1}} | settings
    study = write_settings(scratch / "study.toml", sites=sites, **values)
    return fedcl(work, "run", study, "--out", scratch / work, *options)


def commands(scratch: Path) -> Iterator[Measured]:
    """With DenseNet121 at 224 px, and pictures of 1024."""
    sites: list[Path] = []
    for name in ("north", "south"):
        table = write_site(scratch / name, seed=len(sites), train=32, validation=8, test=24).path
        site = {"name": name, "reader": "image-table", "path": table}
        sites.append(write_settings(scratch / f"{name}.toml", **site))
    yield fedcl("--help", "--help")
    yield fedcl("check, 64 images", "check", sites[0])
    study = "run, 2 sites"
    yield run(study, scratch, sites, model={"pretrained": False})
    for engine in ("ray", "inline"):
        again = run(study, scratch, sites, f"--engine={engine}", model={"pretrained": False})
        yield again._replace(work=f"resume, {engine}")
    yield fedcl("report", "report", scratch / study)
    model, out = scratch / study / "models/finetune-seed0", scratch / "predictions.csv"
    yield fedcl("predict, 1 image", "predict", model, scratch / "north/000000.png", "--out", out)
    yield fedcl("predict, 128 images", "predict", model, *sites, "--out", out)


def index(scratch: Path) -> Iterator[Measured]:
    site = write_noise_site(scratch / "large", 400_000)
    for work in ("check, 400,000 images, decoding", "check, 400,000 images, decoded"):
        yield fedcl(work, "check", site, "--image-size=16")


def memory(scratch: Path) -> Iterator[Measured]:
    for images in (4_000, 40_000):
        site = write_noise_site(scratch / f"site{images}", images)
        model = TINY | {"image_size": 96}
        yield run(f"train, {images:,} images", scratch, [site], "--engine=inline", model=model)


def evaluation(scratch: Path) -> Iterator[Measured]:
    split = {"test": 0.98, "validation": 0.01}
    site = write_noise_site(scratch / "large", 51_000, split=split)
    yield fedcl("check, 51,000 images", "check", site, "--image-size=16")
    for resamples in (0, 1000):
        work = f"score 50,000 images, {resamples:,} resamples"
        yield run(work, scratch, [site], "--engine=inline", evaluation={"resamples": resamples})


def mimic(scratch: Path) -> Iterator[Measured]:
    if not (data := os.environ.get("FEDCL_TEST_DATA")):
        print("  left out, as FEDCL_TEST_DATA does not name a folder with mimic3_demo")
        return
    site = repeat_mimic(Path(data, "mimic3_demo"), scratch / "mimic", 100)
    yield fedcl("check, 100 times the MIMIC-III demo", "check", site, cap=MIMIC_CAP_MEGABYTES)


def many_sites(scratch: Path) -> Iterator[Measured]:
    """Each of the 50 models is scored at each site."""
    select = {"labels": ["Edema"]}
    sites = [write_noise_site(scratch / f"site{n}", 90, n, select=select) for n in range(50)]
    for engine in ("inline", "ray"):
        yield run(f"50 sites, {engine}", scratch, sites, f"--engine={engine}")


MEASUREMENTS: dict[str, Callable[[Path], Iterator[Measured]]] = {
    "commands": commands,
    "index": index,
    "memory": memory,
    "evaluation": evaluation,
    "mimic": mimic,
    "sites": many_sites,
}

if __name__ == "__main__":
    rows: list[Measured] = []
    for name, scratch in chosen(sys.argv[1:], MEASUREMENTS):
        rows += MEASUREMENTS[name](scratch)
        text = save(pd.DataFrame(rows), "scale.csv")
    print(text)
