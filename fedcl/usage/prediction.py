"""Applying a saved model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedcl.config.site import SiteConfig
from fedcl.learning.device import find_device, to_device
from fedcl.learning.posterior import Predictive
from fedcl.learning.saved import SavedModel
from fedcl.plugins import load_plugin_files
from fedcl.usage.inputs import NamedInputs, read_inputs

Given = SiteConfig | Path | str
_BATCH_SIZE = 16


class Probabilities(nn.Module):
    """From inputs to each learned label's probability, and for a Bayesian model its spread."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self._task, self._columns = saved.task, saved.columns
        self.predictor = saved.task.predictor(saved.network)
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        inputs = self._task.preprocess(inputs, None)
        # In double precision, sure predictions still differ from each other.
        precision = torch.float32 if torch.onnx.is_in_onnx_export() else torch.float64
        if not isinstance(self.predictor, Predictive):
            return (self.predictor(inputs)[:, self._columns].to("cpu", precision).sigmoid(),)
        drawn = (
            self.predictor.drawn_logits(inputs)[..., self._columns].to("cpu", precision).sigmoid()
        )
        return drawn.mean(dim=0), drawn.std(dim=0, correction=0)


def open_model(model: Path | str, plugins: Iterable[Path | str] = ()) -> SavedModel:
    load_plugin_files(Path(plugin).resolve() for plugin in plugins)
    return SavedModel.load(Path(model))


@torch.no_grad()
def predict(
    model: Path | str, inputs: Given | Sequence[Given], plugins: Iterable[Path | str] = ()
) -> pd.DataFrame:
    """A row for each sample: `input`, then a probability for each label that the model learned.

    A Bayesian model adds `<label>_sd`, the standard deviation of the probability over its draws.
    `attrs["dropped"]` counts what was left out, and `attrs["notes"]` says what was ignored.
    """
    saved, device = open_model(model, plugins), find_device()
    saved.network.to(device)
    probabilities, parts = Probabilities(saved), _read(inputs, saved)
    rows = [
        torch.cat(probabilities(to_device(batch, device)), 1).numpy() for batch in _batches(parts)
    ]
    columns = [
        *saved.learned,
        *(f"{label}_sd" for label in saved.learned if saved.task.is_bayesian),
    ]
    predictions = pd.DataFrame(np.concatenate(rows), columns=columns)
    names = [name for part in parts for name in part.names]
    predictions.insert(0, "input", names, allow_duplicates=True)
    predictions.attrs["dropped"] = dict(sum((Counter(part.dropped) for part in parts), Counter()))
    predictions.attrs["notes"] = [note for part in parts for note in part.notes]
    return predictions


def model_inputs(
    model: Path | str, inputs: Given | Sequence[Given], plugins: Iterable[Path | str] = ()
) -> NDArray[np.float32]:
    """What the model's ONNX export takes, in the order of `predict`'s rows."""
    return np.concatenate(
        list(_batches(_read(inputs, open_model(model, plugins)))), dtype=np.float32
    )


def as_csv(predictions: pd.DataFrame) -> str:
    """An apostrophe keeps a spreadsheet from running an id as a formula."""
    safe = predictions.copy()
    safe.iloc[:, 0] = safe.iloc[:, 0].str.replace(r"^([=+@\t\r-])", r"'\1", regex=True)
    return safe.to_csv(index=False)


def _read(inputs: Given | Sequence[Given], saved: SavedModel) -> list[NamedInputs]:
    each = [inputs] if isinstance(inputs, Given) else inputs
    return [
        read_inputs(one if isinstance(one, SiteConfig) else Path(one), saved.task) for one in each
    ]


def _batches(parts: Sequence[NamedInputs]) -> Iterator[NDArray[Any]]:
    """Files that were named one by one share a batch."""
    held: list[NDArray[Any]] = []
    for part in parts:
        for start in range(0, len(part.names), _BATCH_SIZE):
            held.append(part.inputs[np.arange(start, min(start + _BATCH_SIZE, len(part.names)))])
            if sum(map(len, held)) >= _BATCH_SIZE:
                yield np.concatenate(held)
                held = []
    if held:
        yield np.concatenate(held)
