"""The weights that a study starts from. Only the server ever downloads a model."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from threading import Lock

import torch

from fedcl.config.study import NamedStudy
from fedcl.data.tables import name_key
from fedcl.errors import ConfigError, listing
from fedcl.federation.store import StepStore
from fedcl.hashing import derive_seed, digest
from fedcl.learning.device import reproducible
from fedcl.learning.gradients import all_at_once, is_recurrent, sample_gradients
from fedcl.learning.head import find_head, head_of
from fedcl.learning.saved import WEIGHTS, SavedModel
from fedcl.learning.task import Batch, Task
from fedcl.learning.tasks import make_task
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays, Parcel

_TORCH_GENERATOR = Lock()
"""The process has one, and routes under different seeds can begin at the same time."""


def initial_weights(
    study: NamedStudy, labels: Sequence[str], seed: int, store: StepStore
) -> Arrays:
    start, architecture = study.model.start, study.model.architecture
    is_saved = isinstance(start, Path) and start.is_dir()

    def build() -> Parcel:
        task = make_task(architecture)
        with _TORCH_GENERATOR, reproducible(derive_seed(seed, "initial")):
            if is_saved and isinstance(start, Path):
                return Parcel({"weights": _from_saved_model(task, start, labels)})
            return Parcel({"weights": to_arrays(task.build_model(len(labels), start).state_dict())})

    origin = _file_digest(start) if isinstance(start, Path) else start
    outputs = labels if is_saved else len(labels)
    key = digest("initial", study.task, architecture.model_dump(), origin, outputs, seed)
    return store.get_or_compute(key, build).arrays["weights"]


def start_in_words(study: NamedStudy) -> str:
    if isinstance(start := study.model.start, Path):
        return f"{start.name}, with the SHA-256 {_file_digest(start)}"
    return "pretrained ImageNet weights" if start else "a new network"


@torch.no_grad()
def _from_saved_model(task: Task, folder: Path, labels: Sequence[str]) -> Arrays:
    """The outputs of the labels that it has learned carry over, by name."""
    saved, network = SavedModel.load(folder), task.build_model(len(labels))
    own, given = network.state_dict(), saved.network.state_dict()
    if list(labels) != saved.outputs and task.name == saved.task.name == "cxr":
        if not (found := head_of(network)):
            raise ConfigError(f"{folder}: other labels need a network with get_classifier()")
        head, places = found[0], {name_key(label): place for place, label in enumerate(labels)}
        for name in filter(given.__contains__, (f"{head}.weight", f"{head}.bias")):
            rows = own[name].clone()
            for label, column in zip(saved.learned, saved.columns, strict=True):
                if name_key(label) in places and rows.shape[1:] == given[name].shape[1:]:
                    rows[places[name_key(label)]] = given[name][column]
            given[name] = rows
    unfit = [name for name in own if name not in given or given[name].shape != own[name].shape]
    if unfit or saved.task.architecture.name != task.architecture.name:
        raise ConfigError(
            f"{folder}: holds a {saved.task.architecture.name} that does not fit the study's "
            f"[model] ({listing(unfit) or task.architecture.name})"
        )
    return to_arrays({name: given[name] for name in own})


def _file_digest(path: Path) -> str:
    with (path / WEIGHTS if path.is_dir() else path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_model(study: NamedStudy) -> None:
    """Mistakes that would otherwise show only once the sites have read their data."""
    task, start = make_task(study.model.architecture), study.model.start
    task.check()
    with reproducible(0):
        if isinstance(start, Path) and start.is_dir():
            _from_saved_model(task, start, SavedModel.load(start).outputs)
        elif isinstance(start, Path) and not start.is_file():
            raise ConfigError(f"{start}: no such file (weights under [model])")
        elif isinstance(start, Path):
            task.build_model(1, start)
        if study.privacy and study.privacy.trained == "head":
            try:
                find_head(task.build_model(1))
            except ConfigError as error:
                raise ConfigError(f'{error}; set trained = "all" under [privacy]') from None
        elif study.privacy and task.architecture.source:
            _try_sample_gradients(task)


def _try_sample_gradients(task: Task) -> None:
    """A site would be charged before it found out."""
    model, blank = (
        task.build_model(1).eval(),
        Batch(torch.zeros(2, *task.input_shape), torch.zeros(2, 1)),
    )
    as_on_a_gpu = sample_gradients if is_recurrent(model) else all_at_once
    try:
        list(as_on_a_gpu(model, dict(model.named_parameters()), lambda _, z: z.sum(), blank))
    except RuntimeError as error:
        raise ConfigError(
            f"[model] cannot be made private: torch.func cannot run it: {error}"
        ) from None
