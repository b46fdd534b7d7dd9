"""Avalanche's strategies, with a multi-label loss."""

# ruff: noqa: E402
import sys
import warnings
from collections.abc import Sequence
from typing import Any
from unittest.mock import MagicMock

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from benchmarks import torch_peers as peers
from fedcl.config.site import SiteConfig
from fedcl.learning.cxr import ChestXray

# Avalanche imports these clients of online services, which nothing here may use.
sys.modules.update(dict.fromkeys(["wandb", "gdown"], MagicMock()))
warnings.filterwarnings("ignore", "No loggers specified|no QP solver")

from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import TaskAwareClassificationDataset
from avalanche.benchmarks.utils.data_attribute import DataAttribute, TaskLabels
from avalanche.training import Cumulative, Naive
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, LwFPlugin


def dataset(site: SiteConfig, split: str, *, tuned: bool, augment: bool = False) -> Any:
    pictures = peers.Pictures(site, split, tuned=tuned, augment=augment)
    zeros = [0] * len(pictures)
    attributes = [DataAttribute(zeros, "targets"), TaskLabels(zeros)]
    return TaskAwareClassificationDataset([pictures], data_attributes=attributes)


def likelihood(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    return ChestXray.label_weight * likelihood(logits, targets) / len(logits)


def fisher(network: nn.Module, data: Any, workers: int) -> dict[str, Tensor]:
    """At batch size 1, its importances are the exact Fisher diagonal."""
    sgd = peers.optimiser(network, tuned=False)
    found = EWCPlugin(1).compute_importances(
        network, likelihood, sgd, data, peers.DEVICE, 1, workers
    )
    return {name: each.data for name, each in found.items()}


class _MixedPrecision(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        with peers.precision(tuned=True):
            return self.network(images).float()


def _strategy(name: str, network: nn.Module, epochs: int, *, tuned: bool) -> Any:
    plugins = [EWCPlugin(100)] if name == "ewc" else []
    if name == "lwf":
        plugins = [LwFPlugin(2)]
        plugins[0].lwf._distillation_loss = lambda own, taught, _: _loss(own, taught.sigmoid())
    if tuned:
        network = _MixedPrecision(network)
    return (Cumulative if name == "jt-100" else Naive)(
        model=network,
        optimizer=peers.optimiser(network, tuned=tuned),
        criterion=_loss,
        train_mb_size=peers.BATCH,
        eval_mb_size=peers.BATCH,
        train_epochs=epochs,
        device=peers.DEVICE,
        plugins=plugins,
        evaluator=EvaluationPlugin(loggers=[]),
    )


@torch.no_grad()
def _auroc(network: nn.Module, data: Any, *, tuned: bool) -> float:
    loader = DataLoader(data, peers.BATCH, **peers.loading(tuned=tuned))
    pairs = [(network.eval()(x.to(peers.DEVICE)).cpu(), y) for x, y, _ in loader]
    logits, labels = map(torch.cat, zip(*pairs, strict=True))
    return float(roc_auc_score(labels, logits))


def study(
    sites: Sequence[SiteConfig],
    strategies: Sequence[str],
    weights: dict[str, Tensor],
    epochs: int,
    *,
    tuned: bool,
) -> dict[str, float]:
    """Each strategy's final AUROC over the sites. It scores as often as fedcl does."""
    splits = {
        split: [dataset(site, split, tuned=tuned, augment=split == "train") for site in sites]
        for split in ("train", "validation", "test")
    }
    streams, scores = benchmark_from_datasets(train=splits["train"]), {}
    for name in strategies:
        network = peers.densenet(weights, tuned=tuned)
        learner = _strategy(name, network, epochs, tuned=tuned)
        for experience, validation in zip(streams.train_stream, splits["validation"], strict=True):
            learner.train(experience, **peers.loading(tuned=tuned))
            for _ in range(epochs):
                _auroc(learner.model, validation, tuned=tuned)
            scores[name] = sum(_auroc(network, test, tuned=tuned) for test in splits["test"]) / len(
                sites
            )
    return scores
