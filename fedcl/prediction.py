"""Applying a saved model to a site's samples."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

from fedcl.config.models import ImageArchitecture, SeriesModel, Variable
from fedcl.config.site import SiteConfig
from fedcl.data.reader import find_reader
from fedcl.data.samples import Samples
from fedcl.errors import FedclError
from fedcl.federation.holding import read_samples
from fedcl.learning.cxr import ChestXray
from fedcl.learning.device import find_device
from fedcl.learning.icu import IcuMortality
from fedcl.learning.posterior import Predictive
from fedcl.learning.task import Task, in_batches
from fedcl.progress import unreported
from fedcl.results.models import FORMAT

_BATCH_SIZE = 64


@torch.no_grad()
def predict(model: Path | str, site: SiteConfig | Path | str) -> pd.DataFrame:
    """A row for each of the site's samples, labelled or not: `input`, then each probability.

    A Bayesian model adds `<label>_sd`, the standard deviation of the probability over its draws.
    `attrs["dropped"]` counts the samples that the model cannot take, by reason.
    """
    task, network, card = _load(Path(model))
    site = site if isinstance(site, SiteConfig) else SiteConfig.load(site)
    if "stays" in find_reader(site).takes:
        site = site.model_copy(update={"stays": site.stays.model_copy(update={"outcome": ""})})
    cohort = read_samples(site, task)
    rows = np.arange(len(cohort.rows))
    inputs, _ = task.load_inputs(cohort, unreported)
    samples = Samples(inputs, rows, np.empty((len(rows), 0), np.float32), rows)
    predictor = task.predictor(network.to(find_device())).eval()
    draw = (
        predictor.drawn_logits
        if isinstance(predictor, Predictive)
        else lambda x: predictor(x)[None]
    )
    batches = task.batches(samples, in_batches(rows, _BATCH_SIZE), find_device())
    drawn = torch.cat([draw(batch.inputs) for batch in batches], dim=1)
    probabilities = drawn.cpu().double().sigmoid().numpy()
    columns = {label: probabilities[..., card["outputs"].index(label)] for label in card["learned"]}
    name = next(name for name in ("as_written", "stay", "path") if name in cohort.rows)
    predictions = pd.DataFrame(
        {"input": cohort.rows[name].to_numpy()}
        | {label: draws.mean(axis=0) for label, draws in columns.items()}
        | {f"{label}_sd": draws.std(axis=0) for label, draws in columns.items() if len(drawn) > 1}
    )
    predictions.attrs["dropped"] = dict(cohort.dropped)
    return predictions


def as_csv(predictions: pd.DataFrame) -> str:
    """An apostrophe keeps a spreadsheet from running an id as a formula."""
    names = predictions["input"].str.replace(r"^([=+@-])", r"'\1", regex=True)
    return predictions.assign(input=names).to_csv(index=False)


def _load(folder: Path) -> tuple[Task, nn.Module, dict[str, Any]]:
    try:
        card = json.loads((folder / "model.json").read_bytes())
        if card["format"] != FORMAT:
            raise FedclError(f"{folder}: model format {card['format']} needs a newer fedcl")
        task = _task(card)
        network = task.build_model(len(card["outputs"]))
        network.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    except (OSError, ValueError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise FedclError(
            f"{folder}: not a model folder such as runs/first/models/lwf-seed0 ({error})"
        ) from None
    return task, network, card


def _task(card: dict[str, Any]) -> Task:
    steps = card["preprocessing"]
    if card["task"] == "cxr":
        return ChestXray(
            ImageArchitecture(name=card["architecture"], image_size=steps["image_size"])
        )
    task = IcuMortality(SeriesModel(**card["settings"]))
    # The model's own variables, whatever the built-in ones have become since.
    task.variables = {name: Variable(**values) for name, values in steps["variables"].items()}
    return task
