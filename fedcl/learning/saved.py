"""Opening a saved model folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from torch import nn

from fedcl.config.models import ImageArchitecture, SeriesModel, Variable
from fedcl.errors import ConfigError, FedclError
from fedcl.learning.cxr import ChestXray
from fedcl.learning.icu import IcuMortality
from fedcl.learning.task import Task
from fedcl.plugins import model_source

FORMAT = 1
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class SavedModel:
    task: Task
    network: nn.Module
    outputs: list[str]
    learned: list[str]

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / DESCRIPTION).exists() and (
            inner := sorted(folder.glob(f"*/{DESCRIPTION}"))
        ):
            raise FedclError(f"{folder}: holds several models; name one, such as {inner[0].parent}")
        try:
            facts = json.loads((folder / DESCRIPTION).read_bytes())
            if facts["format"] != FORMAT:
                raise FedclError(f"{folder}: model format {facts['format']} needs a newer fedcl")
            _check_plugin(folder, facts)
            task = _task(facts)
            network = task.build_model(len(facts["outputs"]))
            network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
            return cls(task, network, facts["outputs"], facts["learned"])
        except (
            OSError,
            ValueError,
            KeyError,
            TypeError,
            RuntimeError,
            safetensors.SafetensorError,
        ) as error:
            raise FedclError(
                f"{folder}: not a model folder such as runs/first/models/lwf-seed0 ({error})"
            ) from None

    @property
    def columns(self) -> list[int]:
        """The outputs that were trained."""
        return [self.outputs.index(label) for label in self.learned]


def _check_plugin(folder: Path, facts: dict[str, Any]) -> None:
    name, source = facts["architecture"], facts.get("settings", {}).get("source")
    if source and not model_source(name):
        raise ConfigError(
            f"{folder}: its network, {name!r}, comes from a plug-in; name that file with --plugin"
        )
    if source != (present := model_source(name)):
        raise ConfigError(
            f"{folder}: the plug-in of {name!r} has changed since it was trained. If the network "
            f'is still the same, set "source" in its {DESCRIPTION} to "{present}"'
        )


def _task(facts: dict[str, Any]) -> Task:
    steps, name = facts["preprocessing"], facts["architecture"]
    source = model_source(name)
    if facts["task"] == "cxr":
        return ChestXray(
            ImageArchitecture(name=name, image_size=steps["image_size"], source=source)
        )
    task = IcuMortality(SeriesModel(**facts["settings"] | {"source": source}))
    # The model's own variables, whatever the built-in ones have become since.
    task.variables = {name: Variable(**values) for name, values in steps["variables"].items()}
    return task
