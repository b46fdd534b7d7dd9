"""Running the membership tests at a site. Only aggregates come out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fedcl.data.splits import TEST, TRAIN
from fedcl.errors import TooFewPatientsError
from fedcl.federation.protocol import ModelRequest
from fedcl.federation.site import Site
from fedcl.leakage.membership import separation
from fedcl.learning.device import find_device
from fedcl.learning.inference import predict_logits
from fedcl.learning.likelihood import negative_log_likelihood
from fedcl.learning.tasks import make_task
from fedcl.learning.weights import load_weights
from fedcl.parcel import Arrays, Parcel

MAX_PATIENTS = 5000
"""Of members, and of others."""
MIN_PATIENTS = 5
_BATCH_SIZE = 32

Weights = Callable[[], Arrays]


@dataclass(frozen=True)
class Trial:
    """The model that left a site, and then later ones, against the model that came in."""

    request: ModelRequest
    """Names the site's data, its split and the outputs to test."""
    incoming: Weights
    models: tuple[tuple[Mapping[str, Any], Weights], ...]
    """Each with the columns that identify it in the result."""


def run_trials(site: Site, trials: Iterable[Trial], patients: int = MAX_PATIENTS) -> pd.DataFrame:
    known: dict[str, list[NDArray[Any]]] = {}

    def losses(request: ModelRequest, weights: Weights) -> list[NDArray[Any]]:
        arrays = weights()
        key = Parcel({"weights": arrays}, request.model_dump(mode="json")).digest
        if key not in known:  # Strategies share visits.
            known[key] = list(_patient_losses(site, request, arrays, patients))
        return known[key]

    rows = []
    for trial in trials:
        before = losses(trial.request, trial.incoming)
        first: dict[str, dict[str, float]] = {}
        for columns, weights in trial.models:
            after = losses(trial.request, weights)
            scores = {
                "loss threshold": [-loss for loss in after],
                "calibrated": [old - new for old, new in zip(before, after, strict=True)],
            }
            for test, (members, others) in scores.items():
                found = separation(members, others)
                start = first.setdefault(test, found)
                rows.append(
                    {"site": site.name, **columns, "test": test, **found}
                    | {f"{name}_change": found[name] - start[name] for name in ("auc", "tpr")}
                    | {"members": len(members), "others": len(others)}
                )
    return pd.DataFrame(rows)


def _patient_losses(
    site: Site, request: ModelRequest, weights: Arrays, at_most: int
) -> Iterator[NDArray[Any]]:
    """Of the training patients, then of the test patients: the mean over each one's samples."""
    task = make_task(request.architecture)
    model = task.build_model(len(request.labels)).to(find_device())
    load_weights(model, weights)
    trained = site.samples(request, request.sources, task, TRAIN)
    for samples in (trained, site.samples(request, request.sources, task, TEST)):
        samples = replace(samples, targets=np.where(trained.labelled, samples.targets, np.nan))
        drawn = np.random.default_rng(0).permutation(np.unique(samples.patients))[:at_most]
        if len(drawn) < MIN_PATIENTS:
            raise TooFewPatientsError(
                f"site {site.name!r} has {len(drawn)} patients in a split; "
                f"the test needs {MIN_PATIENTS}"
            )
        samples = samples.subset(np.isin(samples.patients, drawn))
        logits = predict_logits(task, task.predictor(model), samples, _BATCH_SIZE)
        each = negative_log_likelihood(logits.double(), torch.tensor(samples.targets).double())
        yield pd.Series(each.numpy()).groupby(samples.patients).mean().to_numpy()
