"""DenseNet121 and its data as the peers' users set them up.

By default, as the tutorials show: three channels, fp32, and files decoded for every epoch.
Tuned: one channel, channels last, bf16 where it is native, and pictures decoded once.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models, transforms

from benchmarks.radiographs import LABELS
from benchmarks.timing import CORES
from fedcl.config.site import SiteConfig
from fedcl.learning.device import autocast, find_device

SIZE, BATCH, RATE, MOMENTUM = 224, 16, 0.01, 0.9
MEAN, STD = 0.449, 0.226
DEVICE = find_device()


class Pictures(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, site: SiteConfig, split: str, *, tuned: bool, augment: bool) -> None:
        table = pd.read_csv(site.path).query(f"split == '{split}'")
        self._paths = [site.path.parent / name for name in table["path"]]
        self._labels = torch.tensor(table[LABELS].to_numpy("float32"))
        self._mode, self._decoded = "L" if tuned else "RGB", []
        if tuned:
            with ThreadPoolExecutor(CORES) as threads:
                self._decoded = list(threads.map(self._decode, range(len(self))))
        moves = transforms.RandomAffine(
            5, (0.1, 0.1), (0.85, 1.15), interpolation=Image.Resampling.BILINEAR
        )
        changes = [transforms.RandomApply([moves, transforms.RandomHorizontalFlip()], 0.9)]
        self._transform = transforms.Compose(
            [*changes * augment, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        )

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = self._decoded[index] if self._decoded else self._decode(index)
        return self._transform(image), self._labels[index]

    def _decode(self, index: int) -> Image.Image:
        image = Image.open(self._paths[index]).convert(self._mode)
        return image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)


def densenet(weights: dict[str, Tensor], *, tuned: bool) -> nn.Module:
    """torchvision's, as the same function as fedcl's network with these weights."""
    network: nn.Module = models.densenet121(num_classes=len(LABELS))
    stem = weights["features.conv0.weight"]
    if tuned:
        network.set_submodule("features.conv0", nn.Conv2d(1, 64, 7, 2, 3, bias=False))
    else:
        stem = stem.repeat(1, 3, 1, 1) / 3
    network.load_state_dict({**weights, "features.conv0.weight": stem})
    return placed(network, tuned=tuned)


def placed(network: nn.Module, *, tuned: bool) -> nn.Module:
    torch.backends.cudnn.benchmark = tuned
    layout = torch.channels_last if tuned else torch.contiguous_format
    return network.to(DEVICE).to(memory_format=layout)


def optimiser(network: nn.Module, *, tuned: bool) -> torch.optim.SGD:
    return torch.optim.SGD(network.parameters(), RATE, MOMENTUM, fused=tuned or None)


def precision(*, tuned: bool) -> torch.autocast:
    return autocast(DEVICE, "auto" if tuned else "fp32")


def loading(*, tuned: bool) -> dict[str, Any]:
    """The tutorials start four processes. On a CPU, a cache is quicker without any."""
    if not tuned:
        return {"num_workers": min(CORES, 4)}
    is_gpu = DEVICE.type == "cuda"
    return {"num_workers": min(CORES, 8) * is_gpu, "pin_memory": is_gpu}


def train_epochs(network: nn.Module, loader: DataLoader[Any], epochs: int, *, tuned: bool) -> None:
    sgd, loss = optimiser(network, tuned=tuned), nn.BCEWithLogitsLoss()
    for _ in range(epochs):
        for images, labels in loader:
            sgd.zero_grad()
            with precision(tuned=tuned):
                logits = network(images.to(DEVICE, non_blocking=True))
            loss(logits.float(), labels.to(DEVICE, non_blocking=True)).backward()
            sgd.step()
