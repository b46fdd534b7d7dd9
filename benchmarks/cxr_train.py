"""Training DenseNet121 from full-size files, beside a torchvision loop and MONAI."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import torch_peers as peers
from benchmarks.radiographs import LABELS, write_site
from benchmarks.timing import CORES, SETUPS, Row, agree, race, seconds
from fedcl.config.models import ImageArchitecture
from fedcl.config.site import SiteConfig
from fedcl.config.study import VisitSettings
from fedcl.federation.holding import Holding
from fedcl.learning.cxr import ChestXray
from fedcl.learning.trainer import train
from fedcl.learning.visit import Visit

TASK = ChestXray(ImageArchitecture(image_size=peers.SIZE))
IMAGES, EPOCHS = (2048, 3) if peers.DEVICE.type == "cuda" else (64, 2)


def open_visit(site: SiteConfig, model: nn.Module) -> Visit:
    holding = Holding(site, TASK)
    samples = (holding.samples(split, LABELS, seed=0) for split in ("train", "validation"))
    settings = VisitSettings(weight_decay=0).fixed(EPOCHS)
    return Visit(TASK, model, next(samples), next(samples), settings, 0, np.zeros(2, bool))


def torchvision_loop(site: SiteConfig, weights: dict[str, Tensor], *, tuned: bool) -> None:
    pictures = peers.Pictures(site, "train", tuned=tuned, augment=True)
    loader = DataLoader(pictures, peers.BATCH, shuffle=True, **peers.loading(tuned=tuned))
    peers.train_epochs(peers.densenet(weights, tuned=tuned), loader, EPOCHS, tuned=tuned)


def monai_loop(site: SiteConfig, *, tuned: bool) -> None:
    """As in its MedNIST tutorial, and tuned as in its guide to fast training."""
    from monai import data, transforms
    from monai.networks.nets import DenseNet121

    table = pd.read_csv(site.path).query("split == 'train'")
    paths = [str(site.path.parent / name) for name in table["path"]]
    shift = 0.1 * peers.SIZE
    steps = transforms.Compose(
        [
            transforms.LoadImage(image_only=True, ensure_channel_first=True),
            transforms.Resize((peers.SIZE, peers.SIZE), mode="bilinear"),
            transforms.NormalizeIntensity(255 * peers.MEAN, 255 * peers.STD),
            transforms.RandAffine(0.9, math.radians(5), None, (shift, shift), (0.15, 0.15)),
            transforms.RandFlip(0.5, spatial_axis=0),
            transforms.ToTensor(track_meta=not tuned),
        ]
    )
    cached = partial(data.CacheDataset, num_workers=CORES, progress=False)
    images = (cached if tuned else data.Dataset)(paths, steps)
    pairs = data.ZipDataset([images, torch.tensor(table[LABELS].to_numpy("float32"))])
    loading = {} if tuned else peers.loading(tuned=False)
    loader = (data.ThreadDataLoader if tuned else data.DataLoader)(
        pairs, batch_size=peers.BATCH, shuffle=True, **loading
    )
    network = DenseNet121(spatial_dims=2, in_channels=1, out_channels=len(LABELS))
    peers.train_epochs(peers.placed(network, tuned=tuned), loader, EPOCHS, tuned=tuned)


def arithmetic_limit(model: nn.Module, passes: int) -> float:
    """The seconds that the model's multiplications alone take at the rate of a large product."""
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, *TASK.input_shape, device=peers.DEVICE)).sum().backward()
    model.zero_grad()
    matrix = torch.randn(4096, 4096, device=peers.DEVICE)
    rate = 2 * len(matrix) ** 3 / min(seconds(lambda: matrix @ matrix) for _ in range(3))
    return float(passes * counter.get_total_flops() / rate)


def cxr_train(scratch: Path) -> list[Row]:
    import monai  # noqa: F401 (so that its import is not timed)

    site = write_site(scratch / "site", seed=0, train=IMAGES, validation=1, test=1)
    model = TASK.build_model(len(LABELS), pretrained=True).to(peers.DEVICE).eval()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with torch.no_grad():
        images = torch.randn(2, *TASK.input_shape, device=peers.DEVICE)
        theirs = peers.densenet(weights, tuned=True).eval()(images)
        agree("largest difference of a logit", float((model(images) - theirs).abs().max()), 0.02)
    limit = arithmetic_limit(model, EPOCHS * IMAGES)
    print(f"  its multiplications alone take {limit:.1f} s in fp32")

    # Whoever came first would pay for new memory, and for loading and choosing kernels.
    few = write_site(scratch / "few", seed=1, train=peers.BATCH, validation=1, test=1)
    train(open_visit(few, model), [])
    for tuned in SETUPS.values():
        torchvision_loop(few, weights, tuned=tuned)

    loops = {
        (peer, setup): partial(loop, tuned=tuned)
        for peer, loop in (
            ("torchvision", partial(torchvision_loop, site, weights)),
            ("MONAI", partial(monai_loop, site)),
        )
        for setup, tuned in SETUPS.items()
    }
    ours, *times = race(lambda: train(open_visit(site, model), []), *loops.values(), rounds=1)
    return [
        Row("cxr-train", peers.DEVICE.type, peer, setup, ours, time)
        for (peer, setup), time in zip(loops, times, strict=True)
    ]
