import numpy as np
import pytest
import torch
from helpers import NAN, same_arrays, samples_of, vector_visit
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, rel_entr
from torch import nn

from fedcl.learning.fisher import visit_fisher
from fedcl.learning.likelihood import bernoulli_kl, negative_log_likelihood
from fedcl.learning.strategy import Stop
from fedcl.learning.task import Batch
from fedcl.learning.trainer import train
from fedcl.learning.weights import to_arrays
from fedcl.strategies.baselines import JointTraining
from fedcl.strategies.ewc import BinaryEwc, Ewc
from fedcl.strategies.frozen_bn import FrozenBatchNorm
from fedcl.strategies.lwf import Lwf

logit = st.floats(-12, 12)


def make(kind, **options):
    return kind(kind.Options(**options))


def zero_model(outputs):
    model = nn.Linear(1, outputs, bias=False)
    nn.init.zeros_(model.weight)
    return model


def lwf_gradient(targets, learned, **options):
    """Of the penalty by each logit, with the teacher at 0 and the student at 2."""
    visit = vector_visit(zero_model(len(learned)), samples_of([[1]], [targets]), learned)
    lwf = make(Lwf, **options)
    lwf.prepare(visit)
    logits = torch.full((1, len(learned)), 2.0, requires_grad=True)
    penalty = lwf.penalty(Batch(torch.ones(1, 1), torch.tensor([targets])), logits)
    (penalty + 0 * logits.sum()).backward()
    return penalty, logits.grad[0]


def ewc_penalty(kind, fisher, moved, **options):
    carried = {"fisher": {"weight": np.array(fisher, np.float32)[:, None]}}
    visit = vector_visit(zero_model(len(fisher)), carried=carried)
    ewc = make(kind, **options)
    ewc.prepare(visit)
    visit.model.weight.data += torch.tensor(moved)[:, None]
    return ewc.penalty(None, None).item()


@given(logit, logit)
def test_bernoulli_kl_matches_scipy(teacher, student):
    expected = sum(rel_entr(expit(s * teacher), expit(s * student)) for s in (1, -1))
    found = bernoulli_kl(*torch.tensor([teacher, student], dtype=torch.float64))
    assert found.item() == pytest.approx(expected, abs=1e-9)


def test_a_masked_label_adds_no_loss_and_no_gradient():
    logits = torch.tensor([[0.0, 5.0]], requires_grad=True)
    loss = negative_log_likelihood(logits, torch.tensor([[1, NAN]]))
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2))
    assert logits.grad.tolist() == [[-0.5, 0]]


def test_lwf_distils_each_label_as_its_own_bernoulli():
    penalty, _ = lwf_gradient([NAN, NAN], [True, True], weight=1)
    assert penalty.item() == pytest.approx(2 * 0.4338, abs=1e-4)


@pytest.mark.parametrize(
    ("labels", "targets", "distilled"),
    [
        ("auto", [1, NAN, NAN, 1], [1]),
        ("missing", [1, NAN, NAN, 1], [1]),
        ("all", [1, NAN, NAN, 1], [0, 1]),
        ("auto", [1, 0, NAN, 1], [0, 1]),
        ("missing", [1, 0, NAN, 1], []),
    ],
)
def test_lwf_never_distils_a_label_that_no_earlier_site_had(labels, targets, distilled):
    _, gradient = lwf_gradient(targets, [True, True, False, False], labels=labels)
    assert gradient.nonzero().flatten().tolist() == distilled


def test_the_teacher_stays_the_incoming_model():
    visit, lwf = vector_visit(), make(Lwf, labels="all")
    incoming = to_arrays(visit.model.state_dict())
    trained, _ = train(visit, [lwf])
    assert same_arrays(incoming, to_arrays(lwf.teacher.state_dict()))
    assert not same_arrays(incoming, trained)


def test_ewc_is_equation_4():
    assert ewc_penalty(Ewc, [0.5, 2], [1.0, -3.0], weight=3) == pytest.approx(3 * (0.5 + 2 * 9))


def test_binary_ewc_holds_parameters_above_a_threshold_or_quantile():
    fisher, moved = [0.0005, 0.001, 0.01, 7], [1.0, 2.0, 3.0, 4.0]
    assert ewc_penalty(BinaryEwc, fisher, moved, weight=2, threshold=0.001) == 2 * (9 + 16)
    assert ewc_penalty(BinaryEwc, fisher, moved, weight=2, quantile=0.75) == 2 * 16


def test_a_huge_ewc_weight_pins_the_model_instead_of_diverging():
    visit = vector_visit()
    incoming = to_arrays(dict(visit.model.named_parameters()))
    visit.carried = {"fisher": {name: np.ones_like(array) for name, array in incoming.items()}}
    trained, _ = train(visit, [make(Ewc, weight=1e12)])
    assert max(abs(trained[name] - incoming[name]).max() for name in incoming) < 0.02


def test_ewc_adds_the_local_fisher_to_the_decayed_earlier_one():
    visit = vector_visit()
    local = visit_fisher(visit)
    visit.carried = {"fisher": {name: np.ones_like(array) for name, array in local.items()}}
    passed = make(Ewc, decay=0.5).pass_on(visit)["fisher"]
    assert same_arrays(passed, {name: array + 0.5 for name, array in local.items()})


@pytest.mark.parametrize(
    ("strategy", "frozen"),
    [(Ewc(), True), (make(Ewc, batch_norm="update"), False), (FrozenBatchNorm(), True)],
)
def test_batch_statistics_are_frozen_only_on_request(strategy, frozen):
    visit = vector_visit()
    visit.carried = {"fisher": visit_fisher(visit)}
    trained, _ = train(visit, [strategy])
    assert (not trained["1.running_mean"].any()) == frozen


def test_joint_training_pools_every_earlier_site():
    assert make(JointTraining, percent=20).route(["a", "b", "c"]) == [
        Stop("a"),
        Stop("b", {"a": 0.2}),
        Stop("c", {"a": 0.2, "b": 0.2}),
    ]


def test_a_new_penalty_is_not_replayed_on_its_parents_word():
    class Counting(Lwf):
        def penalty(self, batch, logits):
            return 0.0

    assert (Lwf.replayable, BinaryEwc.replayable, Counting.replayable) == (True, True, False)
