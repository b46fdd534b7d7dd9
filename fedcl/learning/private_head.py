"""A private visit that trains only the head, on the features of a backbone that stays as it is."""

from collections import OrderedDict
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedcl.data.cache import CachedImages
from fedcl.data.samples import Samples
from fedcl.learning.cxr import ChestXray
from fedcl.learning.head import cache_features, cached_features, find_head
from fedcl.learning.inference import predict_features
from fedcl.learning.visit import Visit
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Arrays
from fedcl.privacy.mechanism import Mechanism

_SPREAD = 0.4
"""About how far features lie from their mean, as a share of their length."""
_LONGEST_LOG = 8.0


class _Features(ChestXray):
    def preprocess(self, inputs: Tensor, augmenter: torch.Generator | None) -> Tensor:
        return inputs


class CentredHead:
    """What all radiographs share would use up most of the clipping bound, so it is taken out."""

    def __init__(self, whole: Visit, mechanism: Mechanism) -> None:
        self._weights = to_arrays(whole.model.state_dict())
        self._name, head = find_head(whole.model)
        features = _training_features(whole)
        centre, length = _private_centre(features, whole.train, mechanism)
        self._centre, self._scale = centre.numpy(), _SPREAD * length
        model: nn.Module = nn.Linear(head.in_features, head.out_features, device=whole.device)
        bias = head.bias + head.weight @ centre.to(whole.device)
        model.load_state_dict({"weight": head.weight * self._scale, "bias": bias})
        for part in reversed(self._name.split(".")):  # Its tensors keep their names.
            model = nn.Sequential(OrderedDict({part: model}))
        model.get_classifier = partial(model.get_submodule, self._name)  # type: ignore[assignment]
        self._start = to_arrays(model.state_dict())
        inputs = ((features - centre) / self._scale).numpy()
        train = replace(whole.train, inputs=inputs, rows=np.arange(len(inputs)))
        self.visit = replace(
            whole, task=_Features(whole.task.architecture), model=model, train=train
        )

    def whole(self, trained: Arrays) -> Arrays:
        """The full model's weights. An output that was not trained stays exactly as it was."""
        weight, bias = f"{self._name}.weight", f"{self._name}.bias"
        tilt = (trained[weight] - self._start[weight]) / self._scale
        shift = trained[bias] - self._start[bias] - tilt @ self._centre
        return {
            **self._weights,
            weight: self._weights[weight] + tilt,
            bias: self._weights[bias] + shift,
        }


def _training_features(visit: Visit) -> Tensor:
    """Those of all the site's images are cached, as every later visit and score can use them."""
    if (known := cached_features(visit.task, visit.model, visit.train)) is not None:
        return torch.from_numpy(known)
    images = visit.train.inputs
    assert isinstance(images, CachedImages)
    rows = np.arange(len(images.slots))
    everything = Samples(images, rows, np.empty((len(rows), 0), np.float32), rows)
    features = predict_features(visit.task, visit.model, everything, report=visit.report)
    cache_features(visit.task, visit.model, images, features.numpy())
    return features[visit.train.rows]


def _private_centre(features: Tensor, train: Samples, mechanism: Mechanism) -> tuple[Tensor, float]:
    """The mean and the typical length. As no bound is known, direction and size go apart."""
    lengths = features.norm(dim=1, keepdim=True).clamp(min=1e-6)
    parts = {"direction": features / lengths, "size": lengths.log() / _LONGEST_LOG}
    means = mechanism.mean(
        "centre",
        0,
        train.patients,
        lambda samples: ((name, part[samples]) for name, part in parts.items()),
        {name: part[0] for name, part in parts.items()},
        bound=1.1,
    )
    length = float((_LONGEST_LOG * means["size"].clamp(-1, 1)).exp())
    return means["direction"] * length, length
