"""The weights that a study starts from. Only the server ever downloads a model."""

import hashlib
from pathlib import Path

from fedcl.config.study import NamedStudy
from fedcl.errors import ConfigError
from fedcl.federation.store import StepStore
from fedcl.hashing import derive_seed, digest
from fedcl.learning.device import reproducible
from fedcl.learning.tasks import make_task
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays, Parcel


def initial_weights(study: NamedStudy, outputs: int, seed: int, store: StepStore) -> Arrays:
    model = study.model

    def build() -> Parcel:
        task = make_task(model.architecture)
        with reproducible(derive_seed(seed, "initial")):
            network = task.build_model(outputs, model.start)
        return Parcel({"weights": to_arrays(network.state_dict())})

    origin = _file_digest(model.start) if isinstance(model.start, Path) else model.start
    key = digest("initial", study.task, model.architecture.model_dump(), origin, outputs, seed)
    return store.get_or_compute(key, build).arrays["weights"]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_model(study: NamedStudy) -> None:
    """Mistakes that would otherwise show only once the sites have read their data."""
    make_task(study.model.architecture).check()
    if isinstance(study.model.start, Path) and not study.model.start.is_file():
        raise ConfigError(f"{study.model.start}: no such file (weights under [model])")
