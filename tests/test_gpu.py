import numpy as np
import pytest
import torch
from helpers import run, same_arrays, samples_of, saved_weights, vector_visit, write_sites

from fedcl.config.models import ImageArchitecture
from fedcl.learning import trainer
from fedcl.learning.cxr import ChestXray
from fedcl.learning.device import find_device, has_fast_bf16
from fedcl.learning.fisher import visit_fisher
from fedcl.learning.strategy import Strategy
from fedcl.strategies.ewc import Ewc
from fedcl.strategies.lwf import Lwf

pytestmark = pytest.mark.gpu


class WaitsForHost(Strategy):
    replayable = True

    def penalty(self, batch, logits):
        return logits[batch.targets == 1].square().sum() * 1e-3


def image_visit(name):
    generator = np.random.default_rng(0)
    samples = samples_of(generator.random((101, 1, 64, 64)), generator.random((101, 2)) < 0.5)
    task = ChestXray(ImageArchitecture(name=name, image_size=64))
    torch.manual_seed(0)
    visit = vector_visit(
        task.build_model(2).cuda(), samples, epochs=2, batch_size=16, precision="auto"
    )
    visit.task = task
    visit.carried = {"fisher": visit_fisher(visit, at_most=16)}
    return visit


def dropout_visit():
    visit = vector_visit(batch_size=6)
    visit.model.cuda()
    return visit


@pytest.mark.parametrize(
    ("make_visit", "kinds", "replays"),
    [
        (lambda: image_visit("densenet121"), [], True),
        (lambda: image_visit("densenet121"), [Ewc, Lwf], True),
        (lambda: image_visit("test_vit"), [Lwf], True),
        (dropout_visit, [], True),
        (dropout_visit, [WaitsForHost], False),
    ],
)
def test_replayed_steps_give_exactly_the_eager_weights(make_visit, kinds, replays, monkeypatch):
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replayed.append(replay(g)))
    weights, history = trainer.train(make_visit(), [kind() for kind in kinds])
    monkeypatch.setattr(trainer, "ReplayedStep", lambda step: step)
    eager, eager_history = trainer.train(make_visit(), [kind() for kind in kinds])
    assert bool(replayed) == replays
    assert same_arrays(weights, eager)
    assert history == eager_history


def test_a_resumed_visit_gives_the_same_weights(tmp_path):
    expected, _ = trainer.train(image_visit("densenet121"), [Ewc()])
    first_epoch = image_visit("densenet121")
    first_epoch.settings = first_epoch.settings.model_copy(update={"epochs": 1})
    trainer.train(first_epoch, [Ewc()], tmp_path / "checkpoint")
    resumed, _ = trainer.train(image_visit("densenet121"), [Ewc()], tmp_path / "checkpoint")
    assert same_arrays(resumed, expected)


def test_a_study_finds_the_gpu_and_repeats_exactly(tmp_path):
    sites = write_sites(tmp_path)
    for out in ("first", "second"):
        run(tmp_path / out, sites, ["ewc+lwf", "jt-50"], training={"epochs": 2, "batch_size": 8})
    assert '"device": "cuda"' in (tmp_path / "first" / "run.json").read_text()
    assert has_fast_bf16(find_device()) == (torch.cuda.get_device_capability() >= (8, 0))
    for strategy in ("ewc+lwf", "jt-50"):
        first, second = (saved_weights(tmp_path / out, strategy) for out in ("first", "second"))
        assert first == second
