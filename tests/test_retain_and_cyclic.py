"""The strategies beyond the papers, and the summary model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import run, samples_of, saved_weights, vector_visit, write_sites
from icu_helpers import PLACES, run_icu, write_event_site
from sklearn.linear_model import LogisticRegression
from torch import nn

import fedcl
from fedcl.config.site import SiteConfig
from fedcl.data.summaries import summarise
from fedcl.federation import site as site_module
from fedcl.learning.trainer import train
from fedcl.learning.weights import to_arrays
from fedcl.strategies.average import Average
from fedcl.strategies.merge import Merge
from fedcl.strategies.refit_head import RefitHead


@pytest.fixture
def visits(monkeypatch):
    seen = []
    monkeypatch.setattr(site_module, "train", lambda v, *rest: seen.append(v) or train(v, *rest))
    return seen


@pytest.fixture
def sites(tmp_path):
    """With 48, 24 and 24 training stays."""
    return [write_event_site(tmp_path, n, stays) for n, stays in (("a", 80), ("b", 40), ("c", 40))]


def test_summaries_are_those_of_the_measurements():
    hourly = np.zeros((300, 48, 2 * len(PLACES)), np.float16)
    hourly[-1, 10:, 0], hourly[-1, 30:, 0], hourly[-1, [10, 30], len(PLACES)] = -3, -1, 1
    found = summarise(hourly)
    expected = [-1, 1, -2, 2, 1, -3, -1, -3 * 14 / 24, -1, 1, np.log(3) / 2, np.log(2) / 2]
    np.testing.assert_allclose(found[-1, :, 0], expected, rtol=1e-3)
    assert np.count_nonzero(found) == len(expected)


def test_retain_moves_by_the_sites_share_of_the_data(sites, visits, exchanges, tmp_path):
    run_icu(tmp_path / "out", sites, ["finetune", "retain"], strategy={"retain": {"step": 1}})
    trainings = [each for each in exchanges if each[1].meta["action"] == "train"]
    assert [name for name, _, _ in trainings] == list("abcbc")
    for (_, request, reply), visit, share in zip(
        trainings[3:], visits[3:], (1 / 3, 1 / 4), strict=True
    ):
        incoming, trained = request.arrays["weights"]["loc"], visit.model.loc.detach().numpy()
        expected = np.average([incoming, trained], axis=0, weights=[1 - share, share])
        np.testing.assert_allclose(reply.arrays["weights"]["loc"], expected, atol=1e-6)


def test_a_round_of_cyclic_bears_the_prior_once(sites, visits, tmp_path):
    results = run_icu(
        tmp_path / "out", sites, ["joint", "cyclic"], strategy={"cyclic": {"rounds": 2}}
    )
    joint, *rounds = visits
    assert [len(visit.train) for visit in rounds] == [48, 24, 24] * 2
    assert sum(visit.prior.weight for visit in rounds[3:]) == pytest.approx(joint.prior.weight)
    assert len({visit.seed for visit in rounds}) == 6
    assert [visit.settings.learning_rate for visit in rounds[::3]] == pytest.approx([0.1, 0.05])
    assert set(results.metrics.query("strategy == 'cyclic'")["visit"]) == {6}
    assert results.summary[["bwt", "fwt"]].isna().all(axis=None)


def test_the_summary_model_learns_and_predicts(sites, tmp_path):
    settings = {"model": {"name": "summary"}, "training": {"epochs": 3}}
    results = run_icu(tmp_path / "out", sites[:2], ["retain", "cblstm", "ewc"], **settings)
    assert results.summary["auroc"].min() > 0.95
    predictions = fedcl.predict(tmp_path / "out/models/retain-seed0", SiteConfig(**sites[0]))
    assert predictions["Mortality"][::4].min() > predictions["Mortality"].median()
    assert (predictions["Mortality_sd"] > 0).all()


class Features(nn.Module):
    """A network that is all head."""

    def __init__(self, weight):
        super().__init__()
        self.head = nn.Linear(*weight.shape[::-1])
        self.head.load_state_dict(
            {"weight": torch.tensor(weight), "bias": torch.zeros(len(weight))}
        )

    def get_classifier(self):
        return self.head

    def forward(self, inputs):
        return self.head(inputs)


def refit(weight, inputs, targets, learned, **options):
    visit = vector_visit(Features(np.float32(weight)), samples_of(inputs, targets), learned)
    return RefitHead(RefitHead.Options(**options)).conclude(
        visit, to_arrays(visit.model.state_dict())
    )


def test_the_refit_of_a_new_label_is_a_ridge_logistic_regression():
    generator = np.random.default_rng(0)
    inputs = generator.normal(5, 3, (2000, 3))
    truth = inputs @ [0.5, -0.4, 0] + generator.logistic(size=2000) > 0.5
    targets = np.c_[truth, np.full(2000, np.nan)]
    found = refit([[0, 0, 0], [1, 2, 3]], inputs, targets, (False, True), priors=[30, 3000])
    expected = LogisticRegression(C=1 / (30 * inputs.var(axis=0).sum())).fit(inputs, truth)
    np.testing.assert_allclose(found["head.weight"][0], expected.coef_[0], atol=0.003)
    np.testing.assert_allclose(found["head.bias"][0], expected.intercept_[0], atol=0.02)
    assert (found["head.weight"][1].tolist(), found["head.bias"][1]) == ([1, 2, 3], 0)


def test_the_refit_spares_an_output_that_is_sure_of_something_else():
    inputs = np.random.default_rng(0).normal(size=(1000, 2))
    targets = inputs[:, 1:] + np.random.default_rng(1).logistic(size=(1000, 1)) > 0
    spared, relearned = (
        refit([[4, 0]], inputs, targets, (learned,))["head.weight"][0] for learned in (True, False)
    )
    assert (spared[0], *relearned) == pytest.approx((4, 0, 1), abs=0.25)


def test_retain_is_the_default_and_the_sum_of_its_parts(exchanges, tmp_path):
    sites, parts = write_sites(tmp_path)[:2], "average+lwf+merge+refit-head"
    assert fedcl.Study(sites=sites).strategies == ("retain",)
    run(tmp_path / "out", sites, ["retain", parts, "merge"], strategy={"lwf": {"labels": "all"}})
    assert saved_weights(tmp_path / "out", "retain") == saved_weights(tmp_path / "out", parts)
    _, request, reply = [each for each in exchanges if each[1].meta["action"] == "train"][-1]
    came, left = (each.arrays["weights"] for each in (request, reply))
    assert all(left[name].dtype == came[name].dtype for name in came)


@pytest.mark.parametrize("epochs", [1, 4, 5])
def test_average_gives_the_mean_of_the_later_epochs_also_after_a_resume(epochs, tmp_path):
    each = [
        train(vector_visit(epochs=count, keep="last", plateau_patience=9), [])[0]
        for count in range(epochs // 2 + 1, epochs + 1)
    ]

    def stop_in_the_last_epoch(share):
        if share > 1 - 0.5 / epochs:
            raise KeyboardInterrupt

    stopped = replace(vector_visit(epochs=epochs), report=stop_in_the_last_epoch)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, [Average()], tmp_path / "checkpoint")
    found, history = train(vector_visit(epochs=epochs), [Average()], tmp_path / "checkpoint")
    assert [epoch.learning_rate for epoch in history] == [0.01] * epochs
    for name in ("0.weight", "1.running_var"):
        np.testing.assert_allclose(found[name], np.mean([w[name] for w in each], axis=0), atol=1e-6)


def test_a_merge_takes_a_new_labels_output_whole():
    visit = vector_visit(Features(np.zeros((2, 3), np.float32)), learned=(True, False))
    visit.others, merge = 3 * len(visit.train), Merge(Merge.Options(step=1))
    merge.prepare(visit)
    merged = merge.conclude(
        visit, {name: np.ones_like(old) for name, old in merge.incoming.items()}
    )
    assert merged["head.weight"].tolist() == [[0.25] * 3, [1] * 3]


def test_cyclic_pools_the_batch_statistics_and_then_freezes_them(visits, exchanges, tmp_path):
    options = {"cyclic": {"rounds": 2, "frozen_share": 0.5}}
    run(tmp_path / "out", write_sites(tmp_path)[:2], ["cyclic"], strategy=options)
    trainings = [reply for _, request, reply in exchanges if request.meta["action"] == "train"]
    means = [reply.arrays["weights"]["bn1.running_mean"] for reply in trainings]
    np.testing.assert_allclose(
        means[1], (means[0] + visits[1].model.bn1.running_mean.numpy()) / 2, atol=1e-6
    )
    np.testing.assert_array_equal(means[3], means[1])
    assert trainings[1].meta["history"][0]["penalty"] > 1e-7
