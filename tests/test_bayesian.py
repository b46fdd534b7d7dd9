"""Variational inference, pruning, coresets and uncertainty, against independent oracles."""

import math
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from helpers import same_arrays, samples_of
from hypothesis import given
from hypothesis import strategies as st
from icu_helpers import PLACES, TINY_LSTM, run_icu, write_event_site
from scipy import stats
from torch import nn

from fedcl.config.models import SeriesModel
from fedcl.config.study import ICU_TRAINING
from fedcl.federation import site as site_module
from fedcl.learning import trainer
from fedcl.learning.coreset import Coreset
from fedcl.learning.elbo import Elbo
from fedcl.learning.fisher import fisher_diagonal
from fedcl.learning.icu import IcuMortality
from fedcl.learning.posterior import BayesianModel, Gaussian, Predictive, Prior
from fedcl.learning.task import Batch
from fedcl.learning.visit import Visit
from fedcl.learning.weights import to_arrays
from fedcl.strategies.cblstm import Pruned, Regularised

TASK = IcuMortality(SeriesModel(**TINY_LSTM))


def network(seed=0, name="blstm"):
    torch.manual_seed(seed)
    return IcuMortality(SeriesModel(name=name, **TINY_LSTM)).build_model(1)


def stays(count=100):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, 6, 2 * len(PLACES), generator=generator)
    return Batch(inputs, (inputs[:, -1, :1] > 0.5).float())


def visit_of(model, learned=False, **settings):
    samples = samples_of(*stays(40))
    changes = {"epochs": 3, "batch_size": 8, "min_epoch_steps": 1} | settings
    settings = ICU_TRAINING.for_visit(adapting=False).model_copy(update=changes)
    return Visit(TASK, model, samples, samples, settings, 0, np.array([learned]))


def loss_of(elbo, batch):
    torch.manual_seed(5)
    return elbo(batch)[1]


def test_the_network_is_an_ordinary_lstm_with_dense_layers():
    plain, inputs = network(name="lstm"), stays().inputs
    expected = plain.dense[1](plain.dense[0](plain.lstm(inputs)[0][:, -1]).relu())
    torch.testing.assert_close(plain(inputs), expected)
    torch.testing.assert_close(network()(inputs), expected)


def test_the_papers_network_has_64_32_and_16_units():
    layout = IcuMortality(SeriesModel()).build_model(1).layout
    shapes = [shape for name, shape in layout.items() if "weight" in name]
    assert shapes == [(256, 2 * len(PLACES)), (256, 64), (32, 64), (16, 32), (1, 16)]


def test_the_elbo_is_equation_1():
    model, batch = network(), stays()
    batch.targets[:10] = math.nan
    prior = Gaussian(torch.randn_like(model.loc) / 50, torch.randn_like(model.loc) / 3 - 3)
    logits, loss = Elbo(model, Prior(prior, 2), size=1000, kl_weight=0.25)(batch)
    (mean, scale), (prior_mean, prior_scale) = (
        (each.loc.double().numpy(), each.log_scale.double().exp().numpy())
        for each in (model.posterior(), prior)
    )
    kl = (
        np.log(prior_scale / scale)
        + (scale**2 + (mean - prior_mean) ** 2) / (2 * prior_scale**2)
        - 0.5
    )
    likelihood = stats.bernoulli.logpmf(batch.targets[10:], logits.detach()[10:].sigmoid())
    assert loss.item() == pytest.approx(0.5 * kl.sum() / 1000 - likelihood.sum() / 100, rel=1e-5)
    logits, loss = Elbo(model, None, size=1000, kl_weight=0.5)(batch)
    assert loss.item() == pytest.approx(TASK.data_loss(logits, batch.targets).item(), rel=1e-5)


def test_the_mean_of_ten_mini_batch_elbos_is_the_full_elbo():
    model, batch = network(), stays(100)
    elbo = Elbo(model, Prior(model.first_prior), size=100, kl_weight=1)
    parts = [
        loss_of(elbo, Batch(*part)) for part in zip(*(t.split(10) for t in batch), strict=True)
    ]
    assert torch.stack(parts).mean().item() == pytest.approx(loss_of(elbo, batch).item(), rel=1e-5)


def test_training_one_model_leaves_another_unchanged():
    trained, other = network(0), network(1)
    before = [to_arrays(model.state_dict()) for model in (trained, other)]
    loss_of(Elbo(other, Prior(other.first_prior), 100, 1), stays())
    trainer.train(visit_of(trained), [])
    assert not same_arrays(to_arrays(trained.state_dict()), before[0])
    assert same_arrays(to_arrays(other.state_dict()), before[1])
    assert not list(pyro.get_param_store())


def test_every_weight_gets_a_gradient_from_the_data():
    model = network()
    with torch.no_grad():
        model.loc[-9:-5] = 1  # The dense layer's biases, so that no unit is dead.
    loss_of(Elbo(model, None, 100, 1), stays()).backward()
    assert model.loc.grad.count_nonzero() == model.log_scale.grad.count_nonzero() == len(model.loc)


def test_a_pruned_weight_is_the_prior_again():
    model = network()
    with torch.no_grad():
        model.loc[:3] = torch.tensor([0.0004, -0.0004, -0.0006])
        model.log_scale[:3] = math.log(0.001)
    before, visit = model.posterior(), visit_of(model, learned=True)
    Pruned(Pruned.Options(prune_below=0.5)).prepare(visit)
    for now, used, first, old in zip(
        model.posterior(), visit.prior.gaussian, model.first_prior, before, strict=True
    ):
        assert now[:3].tolist() == [*first[:2].tolist(), old[2].item()]
        assert torch.equal(used, now)
    logits, loss = Elbo(model, visit.prior, 100, 1)(stays())
    assert loss.item() == pytest.approx(TASK.data_loss(logits, stays().targets).item(), rel=1e-5)


def test_only_a_first_visit_has_the_first_prior():
    model = network()
    assert visit_of(model).prior == Prior(model.first_prior, 40 / 1000)
    assert visit_of(model, learned=True).prior is None


def test_an_interrupted_visit_resumes_to_the_same_posterior(tmp_path):
    def train(epochs, checkpoint=None):
        visit = visit_of(network(), learned=True, epochs=epochs, keep="last")
        return trainer.train(visit, [Regularised()], checkpoint)

    train(1, tmp_path / "checkpoint")
    resumed, whole = train(3, tmp_path / "checkpoint"), train(3)
    assert same_arrays(resumed[0], whole[0])
    assert resumed[1] == whole[1]


class Mean(BayesianModel):
    def __init__(self):
        prior = Gaussian(torch.zeros(1), torch.zeros(1))
        super().__init__(Gaussian(torch.zeros(1), torch.full((1,), -2.0)), prior)

    def logits(self, weights, inputs):
        return weights.expand(len(inputs), 1)


def test_the_sequential_posterior_is_the_pooled_one_whatever_is_revisited(tmp_path, monkeypatch):
    """Each stay's outcome is taken as a unit Gaussian around one unknown mean."""

    def objective(task, model, size, prior):
        untempered = Prior(prior.gaussian)
        return Elbo(model, untempered, size, 1.0, lambda mean: pyro.distributions.Normal(mean, 1.0))

    monkeypatch.setattr(IcuMortality, "build_model", lambda *_: Mean())
    monkeypatch.setattr(IcuMortality, "objective", objective)
    trained, train = [], site_module.train
    monkeypatch.setattr(
        site_module,
        "train",
        lambda v, *rest: trained.append((v, train(v, *rest))) or trained[-1][1],
    )
    sites = [
        write_event_site(tmp_path, name, stays) for name, stays in (("a", 20), ("b", 40), ("c", 20))
    ]
    training = {"epochs": 2, "min_epoch_steps": 500, "batch_size": 24, "keep": "last"}
    training |= {"learning_rate": 0.002, "later_learning_rate": 0.001}
    replay = {"coreset_size": 6, "replay_epochs": 20, "replay_learning_rate": 0.01}
    strategy = {"cblstm": replay | {"prune_below": 0}}
    run_icu(tmp_path / "out", sites, ["cblstm"], training=training, strategy=strategy)

    assert [len(visit.train) for visit, _ in trained] == [12, 24, 6, 12, 6, 6]
    outcomes = np.concatenate([trained[step][0].train.targets for step in (0, 1, 3)])
    revisited, posterior = trained[2][1][0], trained[3][1][0]
    precision = 1 + len(outcomes)
    assert posterior["loc"].item() == pytest.approx(outcomes.sum() / precision, abs=0.02)
    assert np.exp(-2 * posterior["log_scale"].item()) == pytest.approx(precision, rel=0.15)
    assert revisited["loc"].item() > posterior["loc"].item() + 0.02


def test_predictions_average_over_the_posterior():
    model = Mean()
    with torch.no_grad():
        model.loc.fill_(-2.0)
        model.log_scale.fill_(math.log(1.5))
    predictive, inputs = Predictive(model, draws=1000), torch.zeros(3, 1)
    first, second = (
        stats.norm(-2, 1.5).expect(lambda logit, p=p: stats.logistic.cdf(logit) ** p)
        for p in (1, 2)
    )
    assert predictive(inputs).sigmoid().ravel().tolist() == pytest.approx([first] * 3, abs=0.01)
    spread = predictive.drawn_logits(inputs).sigmoid().std(dim=0)[0].item()
    assert spread == pytest.approx(math.sqrt(second - first**2), abs=0.02)


def test_a_prediction_does_not_depend_on_the_batch():
    predictive, inputs = Predictive(network(), draws=4), stays(10).inputs
    torch.testing.assert_close(predictive(inputs)[3:4], predictive(inputs[3:4]))


def test_the_fisher_diagonal_is_that_of_the_mean_network():
    plain = nn.utils.parameters_to_vector(
        fisher_diagonal(network(name="lstm"), [stays(5)]).values()
    )
    bayesian = fisher_diagonal(network(), [stays(5)])
    torch.testing.assert_close(bayesian["loc"], plain)
    assert not bayesian["log_scale"].any()


@given(st.integers(1, 30), st.integers(1, 60), st.integers(2, 50), st.integers(0, 9))
def test_a_balanced_coreset_has_as_many_deaths_as_survivals(deaths, survivals, size, seed):
    targets = np.array([[1]] * deaths + [[0]] * survivals)
    train = samples_of(targets, targets)
    drawn = Coreset(size=size, balanced=True).draw(train, seed)
    plain = Coreset(size=size, balanced=False).draw(train, seed)
    if (each := min(size // 2, deaths, survivals)) >= min(10, size // 2):
        assert 2 * drawn.targets.sum() == len(set(drawn.rows)) == 2 * each
    else:
        assert drawn.rows.tolist() == plain.rows.tolist()
    assert len(set(plain.rows)) == min(size, len(train))


def test_coresets_join_every_batch_and_small_sites_get_enough_steps():
    visit = visit_of(network(), min_epoch_steps=12)
    coresets = samples_of(np.zeros_like(stays(6).inputs), np.ones((6, 1)))
    samples, groups = trainer._draw_batches(replace(visit, mixed_in=(coresets, 2)), seed=0)
    assert len(groups) == 15
    assert {int((~samples.batch(group)[0].any(axis=(1, 2))).sum()) for group in groups} == {2}
    assert set(np.bincount(np.concatenate(groups))[:40]) == {3}
