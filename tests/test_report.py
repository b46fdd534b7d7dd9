"""The report, and the aggregates behind it."""

import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
from helpers import run, write_table_site
from hypothesis import given
from hypothesis import strategies as st
from icu_helpers import run_icu, write_event_site
from scipy import stats
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import fedcl
from fedcl.cli import app
from fedcl.config.site import SiteConfig
from fedcl.learning.details import bin_predictions, choose_thresholds
from fedcl.learning.metrics import Predictions, macro_draws
from fedcl.results.comparison import ALL_SITES, compare

LABEL = "A <script>_$1 & 50%"


def one_label(truth, logits, patients=None):
    patients = np.arange(len(truth)) if patients is None else patients
    return Predictions(
        ["x"], np.array(truth, np.float32)[:, None], np.array(logits)[:, None], patients
    )


@given(st.integers(2, 400), st.integers(1, 9), st.integers(0, 3))
def test_bins_hold_every_sample_and_never_few_patients(samples, per_patient, decimals):
    generator = np.random.default_rng(samples)
    truth = np.arange(samples) % 2
    logits = (generator.normal(size=samples) + truth).round(decimals)
    patients = np.arange(samples) // per_patient
    if bins := list(bin_predictions(one_label(truth, logits, patients), 0)):
        assert (sum(b.samples for b in bins), sum(b.positives for b in bins)) == (
            samples,
            truth.sum(),
        )
        for part in np.split(np.argsort(logits), np.cumsum([b.samples for b in bins])[:-1]):
            assert len(set(patients[part])) >= 10
    assert bins or samples < 30 * per_patient or not decimals


def test_a_threshold_lies_between_the_classes_and_needs_several_of_each():
    assert not choose_thresholds(one_label([0] * 20 + [1], [0] * 20 + [1]))
    assert choose_thresholds(one_label([0, 0, 1, 1] * 3, [-5, -3.055, -0.945, 4] * 3))[
        "x"
    ] == pytest.approx(1 / (1 + np.exp(2)), rel=1e-4)


def test_a_paired_interval_agrees_with_scipys_paired_bootstrap():
    generator = np.random.default_rng(0)
    truth, shared = np.arange(300) % 3 == 0, generator.normal(size=300)
    models = {
        n: shared + k * truth + generator.normal(0, 0.2, 300) for n, k in (("a", 1), ("b", 1.2))
    }
    draws = {
        (name, 0, "s"): macro_draws(
            Predictions(["x"], truth[:, None] * np.float32(1), x[:, None], np.arange(300)), 1000, 7
        )
        for name, x in models.items()
    }
    macro = pd.DataFrame(
        {
            "strategy": n,
            "seed": 0,
            "site": "s",
            "privileged": n == "b",
            "auroc": roc_auc_score(truth, x),
        }
        for n, x in models.items()
    )
    row = compare(macro, macro, draws).iloc[0]
    expected = stats.bootstrap(
        (truth, *models.values()),
        lambda y, a, b: roc_auc_score(y, a) - roc_auc_score(y, b),
        paired=True, n_resamples=500, method="percentile", rng=1,
    ).confidence_interval  # fmt: skip
    assert (row["strategy"], row["against"], row["site"]) == ("a", "b", ALL_SITES)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize("seeds", [2, 3])
def test_equal_strategies_are_seldom_told_apart_with_few_seeds(seeds):
    generator, told_apart = np.random.default_rng(seeds), 0
    for _ in range(100):
        places = [(name, seed, "s") for name in "ab" for seed in range(seeds)]
        macro = pd.DataFrame(places, columns=["strategy", "seed", "site"])
        macro = macro.assign(auroc=generator.normal(0.8, 0.01, len(macro)), privileged=False)
        draws = {place: (auroc,) * 200 for place, auroc in zip(places, macro["auroc"], strict=True)}
        row = compare(
            macro, macro.groupby("strategy").mean(numeric_only=True).reset_index(), draws
        ).iloc[0]
        told_apart += not row["ci_low"] < 0 < row["ci_high"]
    assert 1 <= told_apart <= 10


@pytest.fixture
def finished(tmp_path):
    sites = [
        write_table_site(tmp_path, name, ["Edema", LABEL], 130, seed)
        for seed, name in enumerate(["NA", "007"])
    ]
    table = pd.read_csv(sites[0]["path"])
    ages = np.where(table.index % 26 < 2, "005Y", "50")
    table.assign(Sex=np.repeat(["F", "male"], 130), age=ages).to_csv(sites[0]["path"], index=False)
    sites = [site | {"split": {"test": 0.5}} for site in sites]
    return tmp_path / "out", run(
        tmp_path / "out", sites, ["finetune", "lwf", "joint"], seeds=[0, 1]
    )


@pytest.mark.report
def test_the_report_is_whole_offline_and_rebuilt_alike(finished, exchanges, tmp_path):
    out, results = finished
    page = (out / "report.html").read_text()
    best = results.overall.query("not privileged").sort_values("auroc")["strategy"].iloc[-1]
    assert re.search(rf"moves no patient data is {best}, .*\n.*joint, the best baseline", page)
    assert re.findall(r"<h2.*?>(.*)</h2>", page) == [
        *("Accuracy", "By label", "Forgetting", "Curves", "By sex and age", "Training"),
        *("What left each site", "Privacy", "Data and settings"),
    ]
    assert "<script" not in page
    assert all(text in unescape(page) for text in (LABEL, "<td>NA</td>", "<td>007</td>"))
    assert not re.search(rf"(src|href)=\"(?!data:|#)|{tmp_path}", page)
    assert r"A <script>\_\$1 \& 50\%" in (out / "report/labels.tex").read_text()
    assert set(results.groups["group"]) == {"female", "male", "40 to 64"}  # Too few children.

    weights = results.traffic.set_index(["site", "kind"]).loc["007", "weights"]
    model = (out / "models/lwf-seed0/model.safetensors").stat().st_size
    assert (weights["messages"], weights["bytes"]) == (4, pytest.approx(4 * model, rel=0.02))

    (out / "report.html").unlink()
    assert CliRunner().invoke(app, ["report", str(out)]).exit_code == 0
    assert (out / "report.html").read_text() == page
    for name in ("comparison", "bins", "groups", "traffic"):  # As an earlier release left a run.
        (out / f"{name}.csv").unlink()
    assert CliRunner().invoke(app, ["report", str(out)]).exit_code == 0
    assert "Forgetting" in (out / "report.html").read_text()
    assert CliRunner().invoke(app, ["report", str(tmp_path)]).exit_code == 1


@pytest.mark.report
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_every_figure_of_a_one_site_study(tmp_path):
    run_icu(tmp_path / "out", [write_event_site(tmp_path, "a", 200)], ["finetune", "disjoint"])
    fedcl.measure_leakage(tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "Membership tests" in page
    probe = "onload = () => document.title = [...document.images].map(i => i.naturalWidth)"
    (tmp_path / "probe.html").write_text(f"<script>{probe}</script>{page}")
    shown = subprocess.run(
        ["chromium", "--headless", "--disable-gpu", "--no-first-run", "--disable-sync",
         *["--no-sandbox"] * (os.geteuid() == 0),  # It will not start as root otherwise.
         "--disable-background-networking", "--disable-component-update", "--disable-quic",
         "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}",
         "--dump-dom", (tmp_path / "probe.html").as_uri()],
        capture_output=True, text=True, timeout=120,
    ).stdout  # fmt: skip
    widths = re.search(r"<title>([\d,]+)</title>", shown)[1].split(",")
    assert len(widths) == page.count("<img") == 4
    assert min(map(int, widths)) > 300


def test_a_groups_score_is_that_of_its_stays(tmp_path):
    site = write_event_site(tmp_path, "a", 400, signal="Glucose")
    stays = pd.read_csv(site["stays"]["path"]).assign(sex=np.repeat(["m", "f"], 200), age=70)
    stays.to_csv(site["stays"]["path"], index=False)
    groups = run_icu(tmp_path / "out", [site], ["finetune"]).groups.set_index("group")
    stays = stays.join(fedcl.predict(tmp_path / "out/models/finetune-seed0", SiteConfig(**site)))
    women = stays.query("split == 'test' and sex == 'f'")
    assert list(groups["patients"].items()) == [("female", 40), ("male", 40), ("65 to 79", 80)]
    assert groups.at["female", "auroc"] == pytest.approx(
        roc_auc_score(women["died"], women["Mortality"])
    )
