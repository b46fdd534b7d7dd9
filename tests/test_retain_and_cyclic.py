"""The strategies beyond the papers, and the summary model."""

import numpy as np
import pytest
from icu_helpers import PLACES, run_icu, write_event_site

import fedcl
from fedcl.config.site import SiteConfig
from fedcl.data.summaries import summarise
from fedcl.federation import site as site_module


@pytest.fixture
def visits(monkeypatch):
    seen, train = [], site_module.train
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
