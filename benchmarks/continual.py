"""A whole study, and the Fisher diagonal, beside Avalanche."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from torch import Tensor

import fedcl
from benchmarks import avalanche_peer
from benchmarks import torch_peers as peers
from benchmarks.cxr_train import TASK, arithmetic_limit, open_visit
from benchmarks.radiographs import LABELS, write_site
from benchmarks.timing import SETUPS, Row, agree, seconds, timed
from fedcl.config.site import SiteConfig
from fedcl.learning.device import reproducible
from fedcl.learning.fisher import fisher_diagonal, visit_fisher

STRATEGIES = ["finetune", "ewc", "lwf", "jt-100"]
IS_GPU = peers.DEVICE.type == "cuda"
EPOCHS = 4
SITES = ((2048, 256, 512), (2048, 256, 512)) if IS_GPU else ((32, 4, 12), (32, 4, 12))


def cxr_study(scratch: Path) -> list[Row]:
    sites = [
        write_site(scratch / f"site{seed}", seed, train=train, validation=validation, test=test)
        for seed, (train, validation, test) in enumerate(SITES)
    ]
    training = {"epochs": EPOCHS, "plateau_patience": EPOCHS, "keep": "last", "weight_decay": 0}
    values = {"sites": sites, "strategies": STRATEGIES, "training": training}
    weights = TASK.build_model(len(LABELS), pretrained=True).state_dict()
    study = fedcl.Study.parse(values, "benchmark")
    ours, results = timed(
        lambda: fedcl.run_study(study, scratch / "run", fedcl.Ray(workers=1), Console(quiet=True))
    )
    aurocs = results.summary.groupby("strategy")["auroc"].mean()
    rows = []
    for setup, tuned in SETUPS.items():
        theirs, scores = timed(
            partial(avalanche_peer.study, sites, STRATEGIES, weights, EPOCHS, tuned=tuned)
        )
        print(f"  mean AUROC: fedcl {aurocs.mean():.3f}, Avalanche {sum(scores.values()) / 4:.3f}")
        agree("largest loss of AUROC", max(scores[name] - aurocs[name] for name in scores), 0.05)
        rows.append(Row("cxr-study", peers.DEVICE.type, "Avalanche", setup, ours, theirs))
    return rows


def fisher(scratch: Path) -> list[Row]:
    images = 1024 if IS_GPU else 64
    site = write_site(scratch / "site", seed=0, train=images, validation=1, test=1)
    model = TASK.build_model(len(LABELS), pretrained=True).to(peers.DEVICE).eval()
    print(f"  its multiplications alone take {arithmetic_limit(model, images):.1f} s")
    with reproducible(0):
        ours = seconds(lambda: visit_fisher(open_visit(site, model)))
    rows = []
    for setup, tuned in SETUPS.items():
        network = peers.densenet(model.state_dict(), tuned=tuned)
        theirs = seconds(partial(_looped_fisher, network, site, tuned=tuned))
        rows.append(Row("fisher", peers.DEVICE.type, "Avalanche", setup, ours, theirs))
    batch = open_visit(site, model).batch(np.arange(2))
    same_inputs = [(image, targets, 0) for image, targets in zip(*batch, strict=True)]
    network = peers.densenet(model.state_dict(), tuned=True)
    expected = avalanche_peer.fisher(network, same_inputs, workers=0)
    found, wanted = (
        torch.cat([each[name].flatten() for name in expected])
        for each in (fisher_diagonal(model, [batch]), expected)
    )
    agree("relative difference", float((found - wanted).norm() / wanted.norm()), 0.02)
    return rows


def _looped_fisher(network: torch.nn.Module, site: SiteConfig, *, tuned: bool) -> dict[str, Tensor]:
    data = avalanche_peer.dataset(site, "train", tuned=tuned)
    return avalanche_peer.fisher(network, data, peers.loading(tuned=tuned)["num_workers"])
