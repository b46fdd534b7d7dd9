import numpy as np
import pytest
import torch
from helpers import NAN, same_arrays, samples_of, vector_visit
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedcl.config.study import TrainingSettings, VisitSettings
from fedcl.data.samples import pool_samples
from fedcl.errors import DivergedError
from fedcl.learning import trainer
from fedcl.learning.augment import augment, draw_transforms
from fedcl.learning.fisher import visit_fisher
from fedcl.learning.strategy import Strategy
from fedcl.learning.task import in_batches
from fedcl.learning.trainer import next_learning_rate, train
from fedcl.learning.weights import to_arrays
from fedcl.strategies.ewc import Ewc
from fedcl.strategies.lwf import Lwf


class Recorder(Strategy):
    def __init__(self):
        self.batches, self.mixed_precision = [], set()

    def penalty(self, batch, logits):
        self.batches.append(batch)
        self.mixed_precision.add(torch.is_autocast_enabled("cpu"))
        return 0.0


def test_two_steps_match_sgd_with_momentum_and_weight_decay_by_hand():
    inputs, targets = np.array([[1.0, 2], [-1, 0.5]]), np.array([[1, NAN], [0, 1]])
    model = nn.Linear(2, 2, bias=False)
    weight, velocity = model.weight.detach().numpy().astype(float), 0
    for _ in range(2):
        errors = np.nan_to_num(1 / (1 + np.exp(-inputs @ weight.T)) - targets)
        velocity = 0.9 * velocity + errors.T @ inputs / (2 * 14) + 0.01 * weight
        weight = weight - 0.1 * velocity
    visit = vector_visit(
        model, samples_of(inputs, targets), epochs=2, learning_rate=0.1, weight_decay=0.01
    )
    visit.task.label_weight = 1 / 14
    train(visit, [])
    np.testing.assert_allclose(model.weight.detach(), weight, atol=1e-6)


def test_defaults_are_the_papers():
    first, later = (TrainingSettings().for_visit(adapting=a) for a in (False, True))
    assert (first.learning_rate, first.momentum, first.batch_size) == (0.01, 0.9, 16)
    assert (first.weight_decay, later.weight_decay) == (1e-4, 0)
    assert next_learning_rate([0.5, 0.5], first) == pytest.approx(0.001)


@given(st.lists(st.integers(1, 6), max_size=8), st.integers(0, 2))
def test_the_schedule_matches_torchs(losses, patience):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.01)
    oracle = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimiser, patience=patience, threshold=0, eps=0
    )
    for loss in losses:
        oracle.step(loss)
    settings = VisitSettings(plateau_patience=patience, max_reductions=99)
    assert next_learning_rate(losses, settings) == pytest.approx(optimiser.param_groups[0]["lr"])


def test_training_ends_after_the_last_reduction_brings_nothing():
    assert next_learning_rate([1, 2, 2], VisitSettings()) == pytest.approx(1e-4)
    assert next_learning_rate([1, 2, 2, 2], VisitSettings()) is None


def test_the_best_epoch_of_this_visit_travels_on_whatever_the_last_site_reached(monkeypatch):
    losses, states = iter([0.1, 0.4, 0.3, 0.35]), []

    def scripted(visit):
        states.append(to_arrays(visit.model.state_dict()))
        return next(losses)

    monkeypatch.setattr(trainer, "validation_loss", scripted)
    at_a = vector_visit(epochs=1)
    train(at_a, [])
    weights, _ = train(vector_visit(at_a.model, epochs=3), [])
    assert [same_arrays(weights, state) for state in states] == [False, False, True, False]


def test_a_pooled_epoch_sees_every_training_row_once_with_its_own_target():
    ids = np.split(np.arange(15), [3, 8])
    pooled = pool_samples([samples_of(part[:, None], part[:, None] % 2) for part in ids])
    visit, recorder = vector_visit(nn.Linear(1, 1), pooled, epochs=1, batch_size=4), Recorder()
    visit.validation = samples_of([[99]], [[1]])
    train(visit, [recorder])
    inputs, targets = (torch.cat(part).flatten() for part in zip(*recorder.batches, strict=True))
    assert sorted(inputs.tolist()) == list(range(15))
    assert (inputs % 2 == targets).all()


@given(st.integers(2, 70), st.integers(2, 20))
def test_batches_cover_everything_and_none_is_a_lone_sample(count, size):
    groups = in_batches(np.arange(count), size)
    assert np.concatenate(groups).tolist() == list(range(count))
    assert all(2 <= len(group) <= size + 1 for group in groups)


@pytest.mark.parametrize("kind", [Strategy, Ewc, Lwf])
def test_a_resumed_visit_keeps_its_penalty_and_gives_the_same_result(kind, tmp_path):
    def fresh(report=lambda share: None):
        visit = vector_visit()
        visit.carried, visit.report = {"fisher": visit_fisher(visit)}, report
        return visit

    def interrupt(share):
        if share > 0.6:
            raise KeyboardInterrupt

    expected, history = train(fresh(), [kind()])
    with pytest.raises(KeyboardInterrupt):
        train(fresh(interrupt), [kind()], tmp_path / "checkpoint")
    shares = []
    resumed, resumed_history = train(fresh(shares.append), [kind()], tmp_path / "checkpoint")
    assert min(shares) > 0.5
    assert same_arrays(resumed, expected)
    assert resumed_history == history
    assert (history[-1].penalty > 0) == (kind is not Strategy)


def test_bf16_trains_close_to_fp32():
    recorder = Recorder()
    _, exact = train(vector_visit(), [])
    weights, rounded = train(vector_visit(precision="bf16"), [recorder])
    assert recorder.mixed_precision == {True}
    assert weights["0.weight"].dtype == np.float32
    assert rounded[-1].validation_loss == pytest.approx(exact[-1].validation_loss, rel=0.02)


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(DivergedError, match="epoch 1"):
        train(vector_visit(learning_rate=1e30), [])


def test_augmentation_spans_the_papers_ranges():
    maps = draw_transforms(20_000, torch.Generator().manual_seed(0)).double()
    untouched = (maps == torch.eye(2, 3)).flatten(1).all(1)
    maps = maps[~untouched]
    forward = maps[:, :, :2].inverse()
    scale = forward.det().abs().sqrt()
    angle = (forward[:, 0, 1] / forward[:, 1, 1]).atan().rad2deg()
    shift = -(forward @ maps[:, :, 2:]) / 2
    assert untouched.float().mean() == pytest.approx(0.1, abs=0.01)
    assert (forward.det() < 0).float().mean() == pytest.approx(0.5, abs=0.02)
    for values, limits in [(scale, (0.85, 1.15)), (angle, (-5, 5)), (shift, (-0.1, 0.1))]:
        assert (values.min(), values.max()) == pytest.approx(limits, rel=0.01)


def test_augmentation_moves_each_image_on_its_own_and_never_flips_it_upside_down():
    images = torch.zeros(64, 1, 32, 32)
    images[:, :, 8:11, 8:11] = 1
    moved = augment(images, torch.Generator().manual_seed(0))
    assert not moved[:, :, 16:].any()
    assert 10 < (moved[..., 16:].sum((1, 2, 3)) > 0).sum() < 50
