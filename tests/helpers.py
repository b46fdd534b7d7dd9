"""Small sites, studies and tasks for the tests."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from rich.console import Console
from torch import nn

from fedcl.config.models import ImageArchitecture
from fedcl.config.site import SiteConfig
from fedcl.config.study import Study, VisitSettings
from fedcl.data.samples import Samples
from fedcl.federation.holding import read_cohort
from fedcl.learning.cxr import ChestXray
from fedcl.learning.task import Task
from fedcl.learning.visit import Visit
from fedcl.simulation.run import run_study

ROOT = Path(__file__).parent.parent
TINY_MODEL = {"name": "test_resnet", "image_size": 32, "pretrained": False}
NAN = float("nan")
LOOPBACK_ONLY = ["unshare", "-rn", "bash", "-c", 'ip link set lo up && exec "$@"', "_"]


class VectorTask(Task):
    vocabulary = ()
    label_weight = 1.0
    input_shape = select = load_inputs = build_model = check = preprocessing = None

    def preprocess(self, inputs, augmenter):
        return inputs


def samples_of(inputs, targets):
    inputs = np.asarray(inputs, np.float32)
    rows = np.arange(len(inputs))
    return Samples(inputs, rows, np.asarray(targets, np.float32), rows)


def vector_visit(model=None, train=None, learned=(True, True), carried=None, **settings):
    """By default a small network with BatchNorm and dropout, on 40 samples with 2 labels."""
    torch.manual_seed(0)
    model = model or nn.Sequential(
        nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 2)
    )
    inputs = np.random.default_rng(0).normal(size=(40, 3))
    train = train or samples_of(inputs, inputs[:, :2] > 0)
    settings = VisitSettings(**{"epochs": 4, "batch_size": 8, "precision": "fp32"} | settings)
    task = VectorTask(ImageArchitecture())
    return Visit(task, model, train, train, settings, 0, np.array(learned), carried or {})


def same_arrays(first, second):
    return first.keys() == second.keys() and all(
        first[name].dtype == second[name].dtype and np.array_equal(first[name], second[name])
        for name in first
    )


def write_table_site(folder, name, labels=("Edema", "Mass"), patients=30, seed=0, prefix="p"):
    """An image-table site, two images a patient. Each label brightens a band of the picture."""
    generator = np.random.default_rng(seed)
    (folder / name).mkdir(parents=True)
    rows = []
    for index in range(2 * patients):
        present = generator.random(len(labels)) < 0.5
        picture = generator.uniform(0, 100, (32, 32))
        for band in np.flatnonzero(present):
            picture[8 * band : 8 * band + 3 + 2 * band] += 120
        path = f"{prefix}{index:03d}.png"
        Image.fromarray(picture.astype(np.uint8)).save(folder / name / path)
        rows.append([path, f"{prefix}{index // 2:03d}", *present.astype(int)])
    table = folder / name / "labels.csv"
    pd.DataFrame(rows, columns=["path", "patient_id", *labels]).to_csv(table, index=False)
    return {"name": name, "reader": "image-table", "path": str(table)}


def write_sites(folder):
    labels = {"a": ("Edema", "Mass"), "b": ("Edema", "Fracture"), "c": ("Mass", "Own finding")}
    return [write_table_site(folder, name, labels[name], seed=i) for i, name in enumerate(labels)]


def site_config(path, reader="image-table", **sections):
    return SiteConfig.parse({"name": "site", "reader": reader, "path": path, **sections}, "site")


def cohort_of(path, reader="image-table", **sections):
    return read_cohort(site_config(path, reader, **sections), ChestXray(ImageArchitecture()))


def study_values(sites, strategies, **changes):
    return {
        "sites": sites,
        "strategies": strategies,
        "model": TINY_MODEL,
        "training": {"epochs": 2},
        "evaluation": {"resamples": 20},
    } | changes


def run(out, sites, strategies, engine="inline", **changes):
    study = Study.parse(study_values(sites, strategies, **changes), "study")
    return run_study(study, out, engine, Console(quiet=True))


def write_toml(path, values):
    def text(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {text(v)}' for key, v in value.items()) + "}"
        return json.dumps(value)

    path.write_text("".join(f"{key} = {text(value)}\n" for key, value in values.items()))
    return path


def write_study(folder, sites, strategies, **changes):
    files = [write_toml(folder / f"{site['name']}.toml", site).name for site in sites]
    return write_toml(folder / "study.toml", study_values(files, strategies, **changes))


def saved_weights(out, strategy, seed=0):
    return (out / "models" / f"{strategy}-seed{seed}" / "model.safetensors").read_bytes()


def python(*arguments, prefix=(), **options):
    command = [*map(str, prefix), sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
