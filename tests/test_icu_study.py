"""Whole ICU studies, in one process."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, python, run, saved_weights, write_table_site, write_toml
from icu_helpers import TINY_LSTM, run_icu, write_event_site
from sklearn.metrics import recall_score, roc_auc_score
from typer.testing import CliRunner

import fedcl
from fedcl.cli import app
from fedcl.config.site import SiteConfig
from fedcl.config.study import Study
from fedcl.errors import ConfigError
from fedcl.federation.protocol import SiteFailedError
from fedcl.federation.site import Site
from fedcl.parcel import Parcel
from fedcl.simulation import nodes
from fedcl.sites.synthetic_icu import write_benchmark, write_physionet2012

VARIANTS = ["cblstm-r", "cblstm-rp", "cblstm-random", "cblstm-no-batch", "cblstm", "cblstm-pooled"]
STRATEGIES = ["finetune", "joint", "ewc", "lwf", *VARIANTS]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Hospital h has the tasks a and c, with another hospital between them."""
    folder = tmp_path_factory.mktemp("sites")
    signals = {"a": "Lactate", "b": "Creatinine", "c": "Lactate"}
    a, b, c = (
        write_event_site(folder, name, prefix=name, signal=signal)
        for name, signal in signals.items()
    )
    return [a | {"hospital": "h"}, b, c | {"hospital": "H"}]


@pytest.fixture(scope="module")
def finished(sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    run_icu(out, sites, [*STRATEGIES, "disjoint"])
    return out


def trainings(exchanges):
    """Where each ran, and on what: a capital is a site's coreset."""
    return [
        (node, "".join(s["site"].upper() if "coreset" in s else s["site"] for s in sources))
        for node, request, _ in exchanges
        if request.meta["action"] == "train" and (sources := request.meta["sources"])
    ]


def test_every_strategy_gives_its_own_model_and_the_papers_scores(finished):
    assert len({saved_weights(finished, name) for name in STRATEGIES}) == len(STRATEGIES)
    summary = pd.read_csv(finished / "summary.csv")
    assert ",".join(summary).startswith("strategy,site,privileged,auroc,auprc,bwt,fwt,sensitivity")
    assert set(summary["strategy"][summary["privileged"]]) == {"joint", "cblstm-pooled"}
    assert "cblstm-pooled (privileged)" in (finished / "table2.md").read_text()
    assert "sensitivity" in (finished / "figure2.svg").read_text()
    metrics = pd.read_csv(finished / "metrics.csv").query(
        "label == 'Mortality' and metric == 'auprc'"
    )
    scores = metrics.set_index(["strategy", "visit", "evaluated_at"])["value"]["cblstm"]
    expected = np.mean([scores[3, "a"] - scores[1, "a"], scores[3, "b"] - scores[2, "b"]])
    table = pd.read_csv(finished / "table2.csv", dtype=str).set_index("strategy")
    assert table["BWT of AUPRC"]["cblstm"] == f"{expected:+.3f}"


def test_a_coreset_is_replayed_only_in_its_own_hospital(sites, exchanges, tmp_path):
    run_icu(tmp_path, sites, ["cblstm"])
    assert trainings(exchanges) == [
        ("a", "a"),
        *(("b", "b"), ("a", "A")),
        *(("c", "c"), ("c", "Ac"), ("a", "A"), ("b", "B")),
    ]


def test_the_papers_pooled_coreset_needs_the_pool(sites, exchanges, tmp_path, monkeypatch):
    run_icu(tmp_path / "out", sites, ["cblstm-pooled"])
    assert trainings(exchanges)[-2:] == [("+pool", "ABc"), ("+pool", "AB")]
    hospital, opened = Site("b", [SiteConfig(**sites[1])], tmp_path / "state"), nodes.Node.open
    monkeypatch.setattr(nodes.Node, "open", lambda n: hospital if n.name == "+pool" else opened(n))
    with pytest.raises(SiteFailedError, match=r"\[privileged\]"):
        run_icu(tmp_path / "again", sites, ["cblstm-pooled"])


def test_the_posterior_that_travels_on_has_met_no_coreset(finished):
    cards = {
        name: json.loads((finished / f"models/{name}-seed0/model.json").read_text())
        for name in VARIANTS[1:]
    }
    assert all(card["visits"] == cards["cblstm-rp"]["visits"] for card in cards.values())
    assert [step["coresets"] for step in cards["cblstm"]["rehearsals"]] == [["a"], ["a"], ["b"]]


def test_the_last_coreset_step_is_what_is_scored_and_saved(sites, exchanges, tmp_path):
    run_icu(tmp_path, sites[:2], ["cblstm"])
    (_, _, replayed), *scorings = exchanges[-3:]
    card = json.loads((tmp_path / "models/cblstm-seed0/model.json").read_text())
    digests = {Parcel(request.arrays).digest for _, request, _ in scorings}
    assert digests == {Parcel(replayed.arrays).digest} == {card["rehearsals"][-1]["to"]}


def test_test_labels_and_row_order_move_neither_model_nor_coreset(tmp_path):
    sites = [write_event_site(tmp_path, name) for name in "ab"]
    run_icu(tmp_path / "before", sites, ["cblstm"])
    stays, events = (
        pd.read_csv(tmp_path / f"a-{name}.csv", dtype=str) for name in ("stays", "events")
    )
    is_test = stays["split"] == "test"
    stays.loc[is_test, "died"] = stays["died"].map({"0": "1", "1": "0"})
    events.loc[events["stay_id"].isin(stays["stay_id"][is_test]), "Heart rate"] = "200"
    for name, table in ("stays", stays), ("events", events):
        table.sample(frac=1, random_state=0).to_csv(tmp_path / f"a-{name}.csv", index=False)
    run_icu(tmp_path / "after", sites, ["cblstm"])
    assert saved_weights(tmp_path / "before", "cblstm") == saved_weights(
        tmp_path / "after", "cblstm"
    )


def test_a_plain_lstm_takes_the_other_strategies(sites, tmp_path):
    names, model = ["finetune", "ewc", "lwf"], TINY_LSTM | {"name": "lstm"}
    run_icu(tmp_path, sites[:2], names, model=model)
    assert len({saved_weights(tmp_path, name) for name in names}) == 3
    predictions = fedcl.predict(tmp_path / "models/lwf-seed0", SiteConfig(**sites[0]))
    assert list(predictions) == ["input", "Mortality"]
    with pytest.raises(ConfigError, match='needs task = "icu" with a Bayesian model'):
        run_icu(tmp_path, sites, ["cblstm"], model=model)


def test_a_route_that_would_count_a_site_twice_is_refused(sites, tmp_path):
    for name in ("rounds+cblstm-r", "jt-50+cblstm"):
        with pytest.raises(ConfigError, match="would count 'a' twice"):
            run_icu(tmp_path, sites, [name])


def test_settings_follow_the_task(sites):
    values = {"sites": sites, "strategies": ["cblstm"]}
    study = Study.parse(values | {"task": "ICU", "training": {"epochs": 3}}, "study")
    assert (study.model.name, study.training.optimiser, study.training.epochs) == (
        "blstm",
        "adam",
        3,
    )
    with pytest.raises(ConfigError, match=r"study: model: unknown key 'image_size'"):
        Study.parse(values | {"task": "icu", "model": {"image_size": 64}}, "study")


def test_episodes_may_share_patients_but_no_stay(tmp_path):
    write_benchmark(tmp_path / "mimic", patients=40)

    def cut(*sections):
        site = {"reader": "mimic3-benchmark", "path": tmp_path / "mimic"}
        return [site | {"name": f"e{number}"} | each for number, each in enumerate(sections)]

    first, later = ({"select": {"episode": episode}} for episode in (1, "2+"))
    assert len(run_icu(tmp_path / "out", cut(first, later), ["finetune"]).summary) == 2
    for other in {"select": {"episode": "1+"}}, later | {"split": {"seed": 1}}, {}:
        with pytest.raises(ConfigError, match="'e0' and 'e1' share"):
            run_icu(tmp_path / "out", cut(first, other), ["finetune"])


def test_two_exports_of_one_hospital_must_not_share_patients(tmp_path):
    sites = [write_event_site(tmp_path, name) | {"hospital": "h"} for name in "ab"]
    with pytest.raises(ConfigError, match="'a' and 'b' share 80 patients"):
        run_icu(tmp_path / "out", sites, ["cblstm"])


def test_predictions_reproduce_the_scores_and_carry_their_uncertainty(tmp_path):
    site = write_event_site(tmp_path, "a", prefix="=P")
    training = {"epochs": 2, "learning_rate": 0.01}
    summary = run_icu(tmp_path / "out", [site], ["cblstm"], training=training).summary
    stays = pd.read_csv(tmp_path / "a-stays.csv")
    stays.drop(columns="died").to_csv(tmp_path / "a-stays.csv", index=False)
    model, file = tmp_path / "out/models/cblstm-seed0", write_toml(tmp_path / "a.toml", site)

    def predict(out):
        return CliRunner().invoke(app, ["predict", str(model), str(file), "--out", str(out)])

    assert predict(tmp_path / "p.csv").exit_code == 0
    predictions = pd.read_csv(tmp_path / "p.csv")
    assert predictions["input"].tolist() == ("'" + stays["stay_id"]).tolist()
    assert (predictions["Mortality_sd"] > 0).all()
    test = stays.join(predictions).query("split == 'test'")
    assert summary["auroc"].item() == roc_auc_score(test["died"], test["Mortality"]) > 0.9
    assert summary["sensitivity"].item() == recall_score(test["died"], test["Mortality"] > 0.5)
    assert predict(tmp_path / "a-events.csv").exit_code == 1
    assert "Lactate" in pd.read_csv(tmp_path / "a-events.csv")


def test_an_image_model_predicts_too(tmp_path):
    site = write_table_site(tmp_path, "a", patients=10)
    run(tmp_path / "out", [site], ["finetune"])
    predictions = fedcl.predict(tmp_path / "out/models/finetune-seed0", SiteConfig(**site))
    assert (list(predictions), len(predictions)) == (["input", "Edema", "Mass"], 20)


def test_the_papers_scenarios_run_on_generated_files(tmp_path):
    write_benchmark(tmp_path / "mimic", patients=120)
    write_physionet2012(tmp_path / "physionet", stays=60)
    finished = python(
        *(ROOT / "simulations/icu_sequence.py", "--engine", "inline", "--epochs", 1, "--seeds", 1),
        *("--mimic", "mimic", "--physionet", "physionet", "--strategies", "cblstm"),
        cwd=tmp_path,
    )
    assert finished.returncode == 0, finished.stderr
    tables = [pd.read_csv(tmp_path / f"runs/icu-paper/comparison/table{n}.csv") for n in (1, 2)]
    assert [table["scenario"].tolist() for table in tables] == [
        ["episodes", "thirds"],
        ["sites", "reversed", "units"],
    ]


@pytest.mark.ray
def test_the_demo_shows_what_a_balanced_coreset_does(tmp_path):
    strategies = "cblstm-rp,cblstm"
    finished = python(
        ROOT / "simulations/icu_sequence.py", "--strategies", strategies, cwd=tmp_path
    )
    assert finished.returncode == 0, finished.stderr
    assert "SYNTHETIC" in finished.stdout
    overall = pd.read_csv(tmp_path / "runs/icu-demo/overall.csv").set_index("strategy")
    assert overall["auroc"].min() > 0.72
    assert overall["sensitivity"]["cblstm"] > overall["sensitivity"]["cblstm-rp"] + 0.1
