"""The commands and scripts, as a user runs them."""

import json

import pandas as pd
import pytest
import safetensors.torch
import timm
from helpers import ROOT, python, write_sites, write_study, write_toml

from fedcl.data.labels import CXR_LABELS
from fedcl.sites.synthetic_cxr import write_chestxray14, write_mimic_cxr

SCRIPT = ROOT / "simulations" / "cxr_sequence.py"


def test_check_shows_what_a_site_holds(tmp_path):
    site = write_sites(tmp_path)[2]
    (tmp_path / "c/p000.png").unlink()
    file = write_toml(tmp_path / "c.toml", site)
    facts = json.loads(python("-m", "fedcl", "check", file, "--json").stdout)
    table = pd.read_csv(site["path"])[1:]
    assert (facts["samples"], facts["patients"], facts["dropped"]) == (59, 30, {"missing file": 1})
    assert facts["positives"] == table[["Mass", "Own finding"]].sum().to_dict()
    shown = python("-m", "fedcl", "check", file).stdout
    assert "Dropped: 1 missing file" in shown
    assert "'Own finding' is a label of its own" in shown


def test_a_failing_site_gives_a_message_and_a_non_zero_exit(tmp_path):
    study = write_study(tmp_path, write_sites(tmp_path), ["lwf"])
    (tmp_path / "b/p005.png").write_bytes(b"")
    failed = python("-m", "fedcl", "run", study, "--out", tmp_path / "out", "--engine", "inline")
    assert failed.returncode == 1
    assert "site 'b' failed" in failed.stderr
    assert "p005.png: cannot be decoded" in failed.stderr
    assert "Traceback" not in failed.stderr


@pytest.mark.ray
def test_the_demo_shows_forgetting_and_its_repair(tmp_path):
    demo = python(SCRIPT, cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    for phrase in ("SYNTHETIC", "left]", "jt-100 (privileged)", "lateral view"):
        assert phrase in demo.stdout
    out = tmp_path / "runs/cxr-demo"
    assert set(pd.read_csv(out / "metrics.csv")["label"]) == {*CXR_LABELS, "macro"}
    summary = pd.read_csv(out / "summary.csv").set_index(["site", "strategy"])
    forgotten = -summary.loc["synthetic-nih", "bwt"]
    assert forgotten["finetune"] > 0.05
    assert (forgotten[["jt-100", "ewc", "lwf"]] < 0.6 * forgotten["finetune"]).all()
    assert (summary.loc["synthetic-mimic", "auroc"] > 0.75).all()


def test_the_papers_protocol_runs_on_generated_trees(tmp_path):
    write_chestxray14(tmp_path / "nih", patients=15)
    write_mimic_cxr(tmp_path / "mimic", patients=15)
    weights = tmp_path / "weights.safetensors"
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), weights)
    finished = python(
        *(SCRIPT, "--nih", tmp_path / "nih", "--mimic", tmp_path / "mimic", "--engine", "inline"),
        *("--model", "test_resnet", "--image-size", 32, "--weights", weights, "--epochs", 1),
        cwd=tmp_path,
    )
    assert finished.returncode == 0, finished.stderr
    table = pd.read_csv(tmp_path / "runs/cxr-paper/table1.csv")
    joint = [f"jt-{percent} (privileged)" for percent in (20, 40, 60, 80, 100)]
    assert list(table)[2:] == ["Initial", "finetune", *joint, "ewc", "ewc-binary", "lwf"]
    assert (len(table), table["label"].str.endswith("*").sum()) == (30, 14)
    manifest = json.loads((tmp_path / "runs/cxr-paper/run.json").read_text())
    assert manifest["study"]["seeds"] == [0, 1, 2, 3, 4]
    binary = manifest["strategies"]["ewc-binary"]["parts"][0]["settings"]
    assert (binary["weight"], binary["threshold"]) == (0.001, 0.001)


def test_learning_imports_without_flower_ray_pyro_or_pydicom():
    script = (
        "import sys, fedcl.strategies.ewc, fedcl.strategies.lwf, fedcl.simulation.run;"
        "print({'flwr', 'ray', 'pyro', 'pydicom'} & sys.modules.keys())"
    )
    assert python("-c", script).stdout.strip() == "set()"
