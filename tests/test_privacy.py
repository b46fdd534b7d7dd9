"""Differential privacy: the accounts, the mechanism, and private studies."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import run, samples_of, saved_weights, vector_visit, write_sites
from hypothesis import given, settings
from hypothesis import strategies as st
from icu_helpers import run_icu, write_event_site
from scipy import integrate, stats
from torch import nn

from fedcl.config.policy import Policy
from fedcl.config.site import SiteConfig
from fedcl.errors import ConfigError, FedclError, OverBudgetError
from fedcl.federation.protocol import SiteFailedError
from fedcl.federation.site import Site
from fedcl.learning import trainer
from fedcl.learning.strategy import Strategy
from fedcl.learning.trainer import train
from fedcl.parcel import Parcel
from fedcl.privacy.accounting import Protection, Release, epsilon_of, noise_factor
from fedcl.privacy.ledger import LEDGER_NAME, Ledger
from fedcl.privacy.mechanism import Mechanism
from fedcl.privacy.noise import normal_like
from fedcl.strategies.ewc import Ewc
from fedcl.strategies.lwf import Lwf
from fedcl.strategies.refit_head import RefitHead

QUICK = {"epsilon": 8, "steps": 4}


def mechanism(noise=0.0, rate=1.0, steps=1, clip=1.0, key=b"key"):
    release = Release.model_construct(noise=noise, rate=rate, steps=steps)
    protection = Protection.model_construct(releases={"gradient": release}, clip=clip)
    return Mechanism(protection, {"gradient": key})


def private_visit(model, samples, given, **changes):
    changes = {"learning_rate": 0.1, "momentum": 0, "weight_decay": 0} | changes
    return replace(vector_visit(model, samples, **changes), mechanism=given)


def renyi_epsilon(releases, delta):
    """Each divergence by numerical integration, then the conversion of Balle et al. (2020)."""

    def divergence(order, release):
        sigma, rate = release.noise, release.rate

        def integrand(x):
            ratio = 1 - rate + rate * math.exp((2 * x - 1) / (2 * sigma**2))
            return math.exp(stats.norm.logpdf(x, scale=sigma) + order * math.log(ratio))

        area = integrate.quad(integrand, -12 * sigma, order + 12 * sigma, points=[0, order])[0]
        return release.steps * math.log(area) / (order - 1)

    return min(
        sum(divergence(order, release) for release in releases)
        + math.log1p(-1 / order)
        - math.log(delta * order) / (order - 1)
        for order in np.geomspace(2, 20, 40)
    )


def test_epsilon_agrees_with_an_independent_calculation():
    for releases in (
        [Release(noise=1.1, rate=0.01, steps=6000)],
        [Release(noise=1.5, rate=0.2, steps=100), Release(noise=2.5), Release(noise=3)],
    ):
        assert epsilon_of(releases, 1e-5) == pytest.approx(renyi_epsilon(releases, 1e-5), rel=0.005)


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 100])
def test_calibrated_noise_spends_the_budget_and_bounds_the_exact_loss(epsilon):
    sigma = noise_factor([Release(noise=1)], epsilon, 1e-6)
    assert 0.99 * epsilon < epsilon_of([Release(noise=sigma)], 1e-6) <= epsilon
    # The exact curve of one Gaussian release (Balle and Wang, 2018).
    shift, half = epsilon * sigma, 1 / (2 * sigma)
    assert stats.norm.cdf(half - shift) - math.exp(epsilon) * stats.norm.cdf(-half - shift) < 1e-6


def test_patients_are_drawn_independently_with_all_their_samples():
    patients, sampler, counts = np.repeat(np.arange(40), 3), mechanism(rate=0.25, steps=400), []
    for step in range(400):
        total = sampler.mean(
            "gradient",
            step,
            patients,
            lambda rows: [("x", torch.eye(120)[rows])],
            {"x": torch.zeros(120)},
            10,
        )
        total = total["x"].view(40, 3)
        assert (total == total[:, :1]).all()
        counts.append((total[:, 0] > 0).numpy())
    sizes = np.sum(counts, axis=1)
    assert (sizes.mean(), sizes.var()) == pytest.approx((10, 7.5), rel=0.15)
    assert np.ptp(np.mean(counts, axis=0)) < 0.15
    with pytest.raises(OverBudgetError):
        sampler.mean("gradient", 399, patients, None, {}, 1)


def test_the_noise_is_normal_with_the_scale_that_is_accounted():
    like = {"x": torch.zeros(20_000)}
    noisy = mechanism(noise=3, rate=0.5).mean(
        "gradient", 0, np.arange(8), lambda rows: [("x", torch.zeros(len(rows), 20_000))], like, 2
    )
    assert stats.kstest(noisy["x"], stats.norm(scale=3 * 2 / (0.5 * 8)).cdf).pvalue > 0.01
    draws = [normal_like(*cause, like["x"]) for cause in ((b"a", "0"), (b"a", "1"), (b"b", "0"))]
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.03


@settings(max_examples=15)
@given(st.integers(1, 30), st.sampled_from([1.0, 1e3, 1e30, math.nan]), st.integers(0, 99))
def test_one_more_patient_moves_a_step_by_at_most_the_bound(samples, size, seed):
    generator = np.random.default_rng(seed)
    inputs = np.concatenate(
        [generator.normal(size=(12, 3)), size * generator.normal(size=(samples, 3))]
    )
    everyone = samples_of(inputs, generator.integers(2, size=(len(inputs), 2)))
    everyone = replace(everyone, patients=np.minimum(np.arange(len(inputs)) // 2, 6))
    sums = []
    for patients in (6, 7):
        part = everyone.subset(everyone.patients < patients)
        visit = private_visit(None, part, mechanism(clip=0.3), learning_rate=patients)
        before = {name: tensor.numpy().copy() for name, tensor in visit.model.state_dict().items()}
        weights, _ = train(visit, [Lwf()])
        sums.append(np.concatenate([(weights[name] - before[name]).ravel() for name in before]))
    moved = np.linalg.norm(sums[1] - sums[0])
    assert moved <= 0.3 + 1e-5
    assert moved > 0 or size != 1


def test_without_noise_or_clipping_a_step_is_plain_gradient_descent():
    torch.manual_seed(0)
    model, inputs = nn.Linear(3, 2), torch.randn(9, 3)
    targets = (inputs[:, :2] > 0).float()
    loss = nn.functional.binary_cross_entropy_with_logits(model(inputs), targets) * 2
    expected = model.weight - 0.1 * torch.autograd.grad(loss, model.weight)[0]
    weights, history = train(
        private_visit(model, samples_of(inputs, targets), mechanism(clip=99)), []
    )
    np.testing.assert_allclose(weights["weight"], expected.detach(), atol=1e-6)
    assert {history[0].train_loss, history[0].penalty, history[0].validation_loss} == {None}


def test_a_penalty_on_weights_is_added_apart_and_unclipped():
    class Moved(Strategy):
        def prepare(self, visit):
            nn.init.ones_(visit.model.weight)

    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    visit = private_visit(model, samples_of([[0], [0]], [[1], [0]]), mechanism(clip=0.01))
    visit.carried = {"fisher": {"weight": np.ones((1, 1), np.float32)}}
    weights, _ = train(visit, [Ewc(Ewc.Options(weight=0.5)), Moved()])
    assert weights["weight"].item() == pytest.approx(0.9)


def test_the_ledger_charges_once_refuses_past_its_budget_and_lasts(tmp_path):
    path, release = tmp_path / "ledger.json", ("gradient", Release(noise=5))
    keys = Ledger(path).charge({"one": release}, 1, 1e-5)
    assert Ledger(path).charge({"one": release}, 1, 1e-5) == keys
    with pytest.raises(OverBudgetError, match=r"past .* epsilon = 1"):
        Ledger(path).charge({"two": release}, 1, 1e-5)
    assert Ledger(path).spent(1e-5) == epsilon_of([release[1]], 1e-5)
    assert Ledger(path).charge({"two": release}, 2, 1e-5) != keys
    assert Ledger(tmp_path / "other.json").charge({"one": release}, 1, 1e-5) != keys
    assert path.stat().st_mode & 0o077 == 0
    path.write_text(path.read_text()[:-9])
    with pytest.raises(FedclError, match=r"ledger\.json: not a privacy ledger"):
        Ledger(path).charge({"three": release}, 100, 1e-5)


@pytest.mark.parametrize("trained", ["head", "all"])
def test_a_private_image_study_sends_only_what_is_covered(trained, exchanges, tmp_path):
    sites, strategies = write_sites(tmp_path)[:2], ["ewc", "lwf", "retain", "cyclic"]
    changes = {"privacy": QUICK | {"trained": trained}, "strategy": {"cyclic": {"rounds": 2}}}
    results = run(tmp_path / "out", sites, strategies, **changes)
    assert results.privacy["epsilon"].between(7.9, 8).all()
    for site, total in results.privacy.groupby("site")["study_epsilon"].first().items():
        ledger = Ledger(tmp_path / "out/sites" / site / LEDGER_NAME, is_simulated=True)
        assert ledger.spent(1e-5) == pytest.approx(total)
    assert results.history[["train_loss", "penalty", "validation_loss"]].isna().all(axis=None)
    for _, request, reply in exchanges:
        if request.meta["action"] == "train":
            came, left = request.arrays["weights"], reply.arrays["weights"]
            changed = {name for name in came if not np.array_equal(came[name], left[name])}
            assert not any("running" in name or "tracked" in name for name in changed)
            assert (changed == {"fc.weight", "fc.bias"}) == (trained == "head")
            rows = (came["fc.weight"] != left["fc.weight"]).any(axis=1).sum()
            assert rows == (2 if trained == "head" else 21)
    card = json.loads((tmp_path / "out/models/lwf-seed0/model.json").read_text())
    assert card["privacy"]["epsilon"] == 8
    assert not card["thresholds"]


def test_validation_patients_have_no_say(tmp_path, monkeypatch):
    site = write_event_site(tmp_path, "a")
    stays = pd.read_csv(site["stays"]["path"])
    # Other data would otherwise get other noise.
    monkeypatch.setattr(Ledger, "charge", lambda *_: {"gradient": b"key"})
    for name in ("one", "two"):
        run_icu(tmp_path / name, [site], ["finetune"], privacy=QUICK | {"steps": 30})
        stays.loc[stays["split"] == "val", "died"] ^= 1
        stays.to_csv(site["stays"]["path"], index=False)
    assert saved_weights(tmp_path / "one", "finetune") == saved_weights(
        tmp_path / "two", "finetune"
    )


@pytest.mark.parametrize("model", [{"name": "summary"}, {"name": "blstm", "hidden": 8}])
def test_private_bayesian_strategies_learn(model, tmp_path):
    sites = [write_event_site(tmp_path, name) for name in "ab"]
    changes = {"model": model, "privacy": {"epsilon": 100, "steps": 25}}
    results = run_icu(tmp_path / "out", sites, ["cblstm-rp+lwf", "ewc"], **changes)
    assert results.summary["auroc"].min() > 0.85


def test_an_interrupted_run_ends_with_the_same_epsilon_and_weights(tmp_path, monkeypatch):
    sites = [write_event_site(tmp_path, "a")]
    changes = {"privacy": {"epsilon": 3, "steps": 30}, "model": {"name": "summary", "hidden": 2}}
    run_icu(tmp_path / "whole", sites, ["finetune"], **changes)
    original = trainer.train_private_epoch
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "train_private_epoch", lambda *a: 1 / 0 if a[-1] else original(*a))
        for _ in range(2):
            with pytest.raises(SiteFailedError):
                run_icu(tmp_path / "cut", sites, ["finetune"], **changes)
    run_icu(tmp_path / "cut", sites, ["finetune"], **changes)
    assert saved_weights(tmp_path / "cut", "finetune") == saved_weights(
        tmp_path / "whole", "finetune"
    )
    ledger = Ledger(tmp_path / "cut/sites/a" / LEDGER_NAME, is_simulated=True)
    assert ledger.spent(1e-5) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    ("strategy", "reason"),
    [
        ("joint", "pool"),
        ("cblstm", "coreset"),
        ("smuggle", "keeps_privacy"),
        ("ewc+ewc-binary", "two"),
    ],
)
def test_what_cannot_be_private_is_refused_before_training(strategy, reason, exchanges, tmp_path):
    sites = [write_event_site(tmp_path, name, 20) for name in "ab"]
    with pytest.raises(ConfigError, match=f"cannot be made private: .*{reason}"):
        run_icu(tmp_path / "out", sites, [strategy], privacy=QUICK)
    assert not exchanges


def test_a_sites_budget_holds_across_studies(exchanges, tmp_path):
    policy = {"epsilon": 10, "ledger": str(tmp_path / "ledger.json")}
    sites = [write_event_site(tmp_path, "a") | {"policy": policy}]
    for changes, cause in [
        ({}, "demands differential privacy"),
        ({"privacy": QUICK, "seeds": [0, 1]}, "together would spend"),
        ({"privacy": QUICK, "evaluation": {"split": "validation"}}, "no validation scores"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            run_icu(tmp_path / "refused", sites, ["finetune"], **changes)
    for out in ("first", "repeated"):
        run_icu(tmp_path / out, sites, ["finetune"], privacy=QUICK)
    assert saved_weights(tmp_path / "first", "finetune") == saved_weights(
        tmp_path / "repeated", "finetune"
    )
    with pytest.raises(SiteFailedError, match="over-budget"):
        run_icu(tmp_path / "second", sites, ["finetune"], privacy=QUICK, seeds=[1])

    # The site does not rely on the server's checks, and its noise is its own.
    request = next(request for _, request, _ in exchanges if request.meta["action"] == "train")
    config = SiteConfig(**sites[0])
    bare = {key: value for key, value in request.meta.items() if key != "protection"}
    reply = Site("a", [config], tmp_path / "s", config.policy).handle(
        Parcel(request.arrays, bare).to_bytes()
    )
    assert Parcel.from_bytes(reply).meta["code"] == "not-private"


def test_a_deployed_sites_noise_and_fingerprint_are_its_secret(exchanges, tmp_path):
    site = write_event_site(tmp_path, "a")
    run_icu(tmp_path / "out", [site], ["finetune"], privacy=QUICK)
    describe, training = (request for _, request, _ in exchanges[:2])
    seen = []
    for kit in ("one", "one", "two"):
        deployed = Site(
            "a", [SiteConfig(**site)], tmp_path / f"s{len(seen)}", Policy(), tmp_path / kit
        )
        fingerprint = Parcel.from_bytes(deployed.handle(describe.to_bytes())).meta["fingerprint"]
        sources = [{"site": "a", "fingerprint": fingerprint, "share": 1.0}]
        reply = deployed.handle(
            Parcel(training.arrays, training.meta | {"sources": sources}).to_bytes()
        )
        seen.append((fingerprint, Parcel.from_bytes(reply).arrays["weights"]["loc"].tobytes()))
    assert seen[0] == seen[1]
    assert not set(seen[0]) & set(seen[2])


def test_a_hospitals_sites_share_one_epsilon_and_none_trains_for_another(exchanges, tmp_path):
    sites = [write_event_site(tmp_path, n, prefix=n) | {"hospital": "h"} for n in "ab"]
    run_icu(tmp_path / "out", sites, ["finetune"], privacy=QUICK)
    ledgers = (Ledger(tmp_path / "out/sites" / n / LEDGER_NAME, is_simulated=True) for n in "ab")
    releases = [entry.release for ledger in ledgers for entry in ledger.entries()]
    assert epsilon_of(releases, 1e-5) == pytest.approx(8, abs=0.01)
    other = Site("b", [SiteConfig(**site) for site in sites], tmp_path / "b")
    assert Parcel.from_bytes(other.handle(exchanges[2][1].to_bytes())).meta["code"] == "not-private"


def test_a_studys_own_variables_cannot_probe_a_site_that_demands_privacy(tmp_path):
    site = write_event_site(tmp_path, "a") | {"policy": {"epsilon": 10}}
    rate = {"unit": "/min", "range": [0, 211], "typical": 85, "spread": 15}
    with pytest.raises(SiteFailedError, match="not-private"):
        run_icu(
            tmp_path / "out",
            [site],
            ["finetune"],
            privacy=QUICK,
            model={"variables": {"Heart rate": rate}},
        )


def test_a_promise_of_privacy_does_not_cover_another_parents_hook():
    class Both(Lwf, RefitHead):
        pass

    class Tuned(Lwf):
        pass

    assert (Both.keeps_privacy, Tuned.keeps_privacy) == (False, True)
