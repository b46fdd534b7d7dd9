"""The coordinator's side of a study. A thread stands in for the network and the SuperNodes."""

import io
import json
import threading
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from deployment_helpers import Deployment
from helpers import run, saved_weights, study_values, write_sites, write_table_site, write_toml
from icu_helpers import TINY_LSTM, write_event_site
from rich.console import Console
from typer.testing import CliRunner

from fedcl.cli import app
from fedcl.deployment import link
from fedcl.deployment.reception import Reception
from fedcl.errors import ConfigError, FedclError
from fedcl.federation.protocol import SiteFailedError
from fedcl.parcel import Parcel
from fedcl.simulation.leakage import measure_leakage
from fedcl.storage import alone

BRIEF = {"wait_hours": 0}


class Hospitals(Deployment):
    def __init__(self, folder, sites):
        super().__init__(folder, sites)
        self.sites = {site["name"]: site | {"policy": {"min_scored": 1}} for site in sites}
        self.asked, self._over = [], threading.Event()
        self.is_away = lambda name, action: False
        self.tamper = lambda name, reply: reply
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()

    def _serve(self):
        receptions = {n: Reception(kit, [kit.path / "site.toml"]) for n, kit in self.kits.items()}
        with alone(self.coordinator.server_lock, ""):
            while not self._over.wait(0.005):
                for name, site in self.sites.items():
                    mailbox = self.coordinator.mailbox(name)
                    request = mailbox.waiting()
                    if request and not self.is_away(name, action := request.name.split(".")[0]):
                        mailbox.note_contact()
                        self.asked.append((name, action))
                        write_toml(self.kits[name].path / "site.toml", site)
                        reply = Parcel.from_bytes(
                            receptions[name].answer(request.read_bytes(), True)
                        )
                        mailbox.answer(request, self.tamper(name, reply).to_bytes())
                    elif request:
                        with suppress(FileNotFoundError):
                            (mailbox.folder / "heard").unlink()

    def trained(self):
        return "".join(name for name, action in self.asked if action == "train")


@pytest.fixture
def sites(tmp_path):
    return write_sites(tmp_path / "data")


@pytest.fixture
def hospitals(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "_CHECK_SECONDS", 0.3)
    with Hospitals(tmp_path, sites) as hospitals:
        yield hospitals


def edited(reply, arrays=None, **meta):
    return Parcel(arrays or reply.arrays, {**reply.meta, **meta})


def test_an_absent_site_is_waited_for_by_name_and_then_fails_the_study(hospitals, tmp_path):
    hospitals.is_away = lambda name, action: (name, action) == ("b", "train")
    console, study = (
        Console(file=io.StringIO()),
        study_values(["a", "b"], ["lwf"], deployment=BRIEF),
    )
    with pytest.raises(SiteFailedError, match="site 'b' failed: it was absent"):
        hospitals.run(study, tmp_path / "out", console=console)
    assert "Waiting for site 'b', until" in console.file.getvalue()
    hospitals.is_away = lambda *_: False
    hospitals.run(study, tmp_path / "out")
    assert hospitals.trained() == "ab"


@pytest.mark.parametrize(
    ("away", "action", "route"),
    [("b", "identify", "ac"), ("a", "train", "bc"), ("b", "pass-on", "ac")],
)
def test_a_skipped_site_is_recorded_and_the_rest_train_as_without_it(
    away, action, route, hospitals, sites, tmp_path
):
    sites[2]["select"] = hospitals.sites["c"]["select"] = {"labels": ["Mass"]}
    hospitals.is_away = lambda *asked: asked == (away, action)
    names = ["finetune", "ewc"]
    study = study_values(list("abc"), names, deployment=BRIEF | {"absent": "skip"})
    results = hospitals.run(study, tmp_path / "out")
    run(tmp_path / "without", [site for site in sites if site["name"] in route], names)
    for name in names:
        assert saved_weights(tmp_path / "out", name) == saved_weights(tmp_path / "without", name)
    assert "".join(results.summary.dropna(subset="auroc")["site"]) == 2 * route
    skipped = json.loads((tmp_path / "out/run.json").read_text())["skipped"]
    assert skipped == {away: ["visit", "scores"]}


def test_a_skipped_coreset_step_leaves_the_posterior_of_the_visits(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "_CHECK_SECONDS", 0.3)
    with Hospitals(tmp_path, [write_event_site(tmp_path, name) for name in "ab"]) as hospitals:
        hospitals.is_away = lambda name, _: name == "a" and "b" in hospitals.trained()
        study = study_values(list("ab"), ["cblstm", "cblstm-rp"], task="icu", model=TINY_LSTM)
        hospitals.run(study | {"deployment": BRIEF | {"absent": "skip"}}, tmp_path / "out")
    assert saved_weights(tmp_path / "out", "cblstm") == saved_weights(tmp_path / "out", "cblstm-rp")
    assert '"coreset steps"' in (tmp_path / "out/run.json").read_text()


def test_a_hospital_joins_a_finished_study_whose_sites_have_changed_or_gone(
    hospitals, sites, tmp_path
):
    out, settings = tmp_path / "out", {"deployment": BRIEF | {"absent": "skip"}}
    hospitals.run(study_values(["a", "b"], ["ewc"]), out)
    with pytest.raises(ConfigError, match="no output for Own finding"):
        hospitals.run(study_values(list("abc"), ["ewc"]), out)
    sites[2]["select"] = hospitals.sites["c"]["select"] = {"labels": ["Mass"]}
    run(tmp_path / "at once", sites, ["ewc"])

    pd.read_csv(sites[0]["path"])[:-2].to_csv(sites[0]["path"], index=False)
    hospitals.coordinator.revoke("b")
    hospitals.is_away = lambda name, _: name == "b"
    for _ in range(2):
        results = hospitals.run(study_values(list("abc"), ["ewc"], **settings), out)
        assert hospitals.trained() == "abc"
    assert saved_weights(out, "ewc") == saved_weights(tmp_path / "at once", "ewc")
    assert results.summary["auroc"].notna().tolist() == [True, False, True]
    assert (out / "earlier/1/metrics.csv").exists()


def test_a_site_that_was_skipped_stays_out_when_the_study_grows(hospitals, sites, tmp_path):
    hospitals.sites["c"]["select"] = {"labels": ["Mass"]}
    hospitals.is_away = lambda name, _: name == "a"
    skip = {"deployment": BRIEF | {"absent": "skip"}}
    hospitals.run(study_values(list("ab"), ["lwf"], **skip), tmp_path / "out")
    hospitals.is_away = lambda *_: False
    hospitals.sites["b"]["path"] = str(tmp_path / "archived")
    hospitals.run(study_values(list("abc"), ["lwf"], **skip), tmp_path / "out")
    assert hospitals.trained() == "bc"


def test_a_running_site_follows_its_data_and_its_policy(hospitals, sites, tmp_path):
    study, out = study_values(["a"], ["ewc"]), tmp_path / "out"
    hospitals.sites["a"]["policy"] = {"kinds": ["weights"]}  # The last site need not hand over.
    hospitals.run(study, out)
    pd.read_csv(sites[0]["path"])[:-2].to_csv(sites[0]["path"], index=False)
    hospitals.run(study, out)
    assert json.loads((out / "run.json").read_text())["sites"]["a"]["patients"] == 29
    assert hospitals.trained() == "aa"
    hospitals.sites["a"]["policy"] = {"min_patients": 100}
    with pytest.raises(SiteFailedError, match="too-few-patients"):
        hospitals.run(study, out)


@pytest.mark.parametrize(
    ("reply", "changes", "cause"),
    [
        ("identity", {"name": "a"}, "key of 'b' claims to be 'a'"),
        ("identity", {"version": "0.0.1"}, "site 'b' runs fedcl '0.0.1'"),
        ("identity", {"newer": "field"}, "has it another fedcl"),
        ("identity", {"methods": {"ewc": None}}, "site 'b' does not allow 'lwf', or lacks it"),
        ("identity", {"kinds": ["fisher"]}, "does not let a parcel of the kind 'weights' leave"),
        ("identity", {"methods": {"lwf": "edited"}}, "other code for 'lwf'"),
        ("description", {"contract": {}}, "another vocabulary of labels"),
        ("description", {"labels": ["Pneumonnia"]}, "'Pneumonnia', nearly 'Pneumonia'"),
        ("description", {"labels": ["=1+1"]}, "cannot be shown"),
    ],
)
def test_a_mismatch_is_found_before_any_training(reply, changes, cause, hospitals, tmp_path):
    def tamper(name, answer):
        return edited(answer, **changes) if (name, answer.meta["reply"]) == ("b", reply) else answer

    hospitals.tamper = tamper
    with pytest.raises(FedclError, match=cause):
        hospitals.run(study_values(["a", "b"], ["lwf"]), tmp_path / "out")
    assert not hospitals.trained()


def test_other_preprocessing_at_a_site_is_found_before_any_training(
    hospitals, tmp_path, monkeypatch
):
    def preprocessing(task):
        return {"mean": 0.5 if threading.current_thread() is threading.main_thread() else 0.4}

    monkeypatch.setattr("fedcl.learning.cxr.ChestXray.preprocessing", preprocessing)
    with pytest.raises(ConfigError, match="site 'a' prepares its inputs differently"):
        hospitals.run(study_values(["a"], ["lwf"]), tmp_path / "out")
    assert not hospitals.trained()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: {"weights": {**w, "fc.bias": w["fc.bias"] * np.nan}}, "impossible values"),
        (lambda w: {"weights": {**w, "fc.bias": w["fc.bias"][1:]}}, "do not fit"),
        (lambda w: {"weights": {**w, "fc.bias": w["fc.bias"].astype(float)}}, "number type"),
        (lambda w: {"weights": {"fc.bias": w["fc.bias"]}}, "do not fit"),
        (lambda w: {"weights": w, "images": w}, "not asked for"),
    ],
)
def test_a_bad_reply_is_refused_and_not_stored(change, cause, hospitals, tmp_path):
    def tamper(_, reply):
        return edited(reply, change(reply.arrays["weights"])) if reply.arrays else reply

    hospitals.tamper, study = tamper, study_values(["a"], ["finetune"])
    with pytest.raises(SiteFailedError, match=f"its reply was refused: .*{cause}"):
        hospitals.run(study, tmp_path / "out")
    assert len(list((tmp_path / "out/steps").iterdir())) == 1  # The initial weights.


def test_a_misspelt_site_or_a_second_study_is_refused(tmp_path):
    deployment = Deployment(tmp_path, [write_table_site(tmp_path, "north")])
    with pytest.raises(FedclError, match=r"no site 'norht'.*did you mean 'north'"):
        deployment.run(study_values(["norht"], ["lwf"]), tmp_path / "out")
    with (
        alone(deployment.coordinator.study_lock, ""),
        pytest.raises(FedclError, match="another study"),
    ):
        deployment.run(study_values(["north"], ["lwf"]), tmp_path / "out")


def test_a_hospital_sees_its_budget_and_tests_the_models_that_left(hospitals, tmp_path):
    hospitals.sites["a"]["policy"] |= {"epsilon": 9}
    study = study_values(["a", "b"], ["retain"], privacy={"epsilon": 8, "steps": 2})
    hospitals.run(study, tmp_path / "out")
    with pytest.raises(SiteFailedError, match="over-budget"):
        hospitals.run(study | {"seeds": [1]}, tmp_path / "again")
    kit = hospitals.kits["a"].path
    own = [str(kit), str(kit / "site.toml")]
    assert "epsilon of 8.00 of 9" in CliRunner().invoke(app, ["site", "budget", *own]).stdout
    assert CliRunner().invoke(app, ["leakage", *own]).exit_code == 0
    rows = pd.read_csv(kit / "leakage.csv", dtype=str).drop_duplicates("event")
    card = json.loads((tmp_path / "out/models/retain-seed0/model.json").read_text())
    assert list(rows["model"]) == [visit["to"][:12] for visit in card["visits"]]
    with pytest.raises(FedclError, match="each hospital can run"):
        measure_leakage(tmp_path / "out")
