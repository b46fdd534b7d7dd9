"""The membership tests."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, python, same_arrays
from icu_helpers import run_icu, write_event_site
from sklearn.metrics import roc_auc_score, roc_curve

import fedcl
from fedcl.config.site import SiteConfig
from fedcl.deployment.kept_models import KeptModels
from fedcl.errors import FedclError
from fedcl.federation import protocol
from fedcl.federation.site import Site
from fedcl.leakage.membership import separation
from fedcl.leakage.trials import run_trials

OVERFIT = {
    "model": {"name": "summary", "hidden": 256, "kl_weight": 1e-6, "initial_scale": 1e-4},
    "training": {"epochs": 4, "keep": "last", "plateau_patience": 9, "min_epoch_steps": 50,
                 "learning_rate": 0.01, "later_learning_rate": 1e-6, "augment": False},
}  # fmt: skip


def unlearnable_site(folder, name, stays=300):
    """Each stay has values of its own, and an outcome that has nothing to do with them."""
    site, generator = write_event_site(folder, name, stays), np.random.default_rng(ord(name))
    events = pd.read_csv(site["path"]).query("hour < 2").drop(columns="Lactate")
    for variable, typical in {"Glucose": 130, "Platelets": 200, "Sodium": 140, "Heart rate": 85,
                              "Potassium": 4, "Respiratory rate": 19}.items():  # fmt: skip
        events[variable] = typical * generator.uniform(0.8, 1.2, len(events))
    events.to_csv(site["path"], index=False)
    return site


def kept_at(site, exchanges, folder):
    kept = KeptModels(folder)
    for name, request, reply in exchanges:
        if name == site and request.meta["action"] in ("train", "evaluate"):
            came = request.arrays["weights"]
            kept.keep(
                protocol.REQUEST.validate_python(request.meta),
                came,
                reply.arrays.get("weights", came),
            )
    return kept


def test_the_figures_are_those_of_the_roc_curve():
    generator = np.random.default_rng(0)
    members, others = generator.normal(1, 1, 700).round(1), generator.normal(0, 1, 450).round(1)
    found, truth = separation(members, others), np.arange(1150) < 700
    false, true, _ = roc_curve(truth, np.r_[members, others], drop_intermediate=False)
    assert found["auc"] == pytest.approx(roc_auc_score(truth, np.r_[members, others]))
    assert found["tpr"] == pytest.approx(true[false < 4 / 450].max())
    assert np.isnan(separation(members, others[:198])["tpr"])
    assert found["auc_low"] < 0.760 < found["auc_high"] < found["auc_low"] + 0.07
    assert found["tpr_low"] < found["tpr"] < found["tpr_high"]


def test_an_overfitted_model_is_found_and_one_that_never_learned_there_is_not(exchanges, tmp_path):
    sites = [unlearnable_site(tmp_path, name) for name in "ab"]
    run_icu(tmp_path / "out", sites, ["finetune", "disjoint"], **OVERFIT)
    leakage = fedcl.measure_leakage(tmp_path / "out")
    rows = leakage.set_index(["site", "strategy", "visit"]).sort_index()
    assert len(rows) == 2 * 5
    assert (rows.loc["a", "auc_low"] > 0.55).all()
    assert rows.loc[("a", "finetune", 2), "auc_change"].abs().max() < 0.02
    assert (rows.loc[("b", "disjoint"), "auc_low"] > 0.55).all()
    # At a rate of 1e-6, the model leaves b as it came.
    unmoved = rows.loc[("b", "finetune")].query("test == 'loss threshold'").iloc[0]
    assert unmoved["auc_low"] < 0.5 < unmoved["auc_high"]
    assert pd.read_csv(tmp_path / "out/leakage.csv").shape == leakage.shape

    # The hospital finds the same from the models that it kept.
    kept = kept_at("a", exchanges, tmp_path / "kept")
    own = run_trials(Site("a", [SiteConfig(**sites[0])], tmp_path / "site"), kept.trials())
    assert list(own["event"]) == ["left"] * 2 + ["came back"] * 2
    assert list(own["auc"]) == list(leakage["auc"][:4])

    pd.read_csv(sites[0]["path"])[2:].to_csv(sites[0]["path"], index=False)
    with pytest.raises(FedclError, match="changed"):
        fedcl.measure_leakage(tmp_path / "out")


def test_a_site_keeps_each_routes_last_round_with_the_model_that_first_came(exchanges, tmp_path):
    sites = [write_event_site(tmp_path, name, 40) for name in "ab"]
    run_icu(tmp_path / "out", sites, ["cyclic", "lwf"], strategy={"cyclic": {"rounds": 3}})
    trials = list(kept_at("a", exchanges, tmp_path / "kept").trials())
    assert [(trial.request.round, len(trial.models)) for trial in trials] == [(2, 2), (0, 2)]
    assert same_arrays(trials[0].incoming(), exchanges[2][1].arrays["weights"])
    assert len(list((tmp_path / "kept").glob("*.safetensors"))) == 5


def test_the_sweep_plots_each_epsilon(tmp_path):
    script = ROOT / "simulations/privacy_tradeoff.py"
    done = python(script, "--epsilons", "1,None", "--strategies", "retain", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "SYNTHETIC" in done.stdout
    means = (
        pd.read_csv(tmp_path / "tradeoff.csv")
        .groupby("epsilon")[["auroc", "loss threshold"]]
        .mean()
    )
    assert 0.5 < means["auroc"][1] < means["auroc"][np.inf]
    assert means["loss threshold"].notna().all()
    assert (tmp_path / "tradeoff.png").stat().st_size > 10_000
    assert "Privacy" in (tmp_path / "epsilon-1/report.html").read_text()
