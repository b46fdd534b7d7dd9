"""Whole studies, in one process."""

import json
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from filelock import FileLock
from helpers import TINY_MODEL, run, saved_weights, write_sites, write_table_site
from sklearn.metrics import roc_auc_score

from fedcl.config.site import SiteConfig
from fedcl.data.images import decode_image
from fedcl.errors import ConfigError, FedclError
from fedcl.federation import site as site_module
from fedcl.federation.protocol import SiteFailedError
from fedcl.parcel import Parcel
from fedcl.usage.check import check_site

STRATEGIES = ["finetune", "jt-50", "joint", "disjoint", "ewc", "ewc-binary", "lwf", "ewc+lwf"]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("sites"))


@pytest.fixture(scope="module")
def finished(sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    run(out, sites, STRATEGIES)
    return out


def asked(exchanges, action):
    return [name for name, request, _ in exchanges if request.meta["action"] == action]


def with_splits(site):
    """Gives the site's table a split column, and returns it."""
    table = pd.read_csv(site["path"])
    table["split"] = np.repeat(["train", "val", "test"], [30, 10, 20])
    table.to_csv(site["path"], index=False)
    return table


def test_the_run_folder_follows_the_contract(finished):
    metrics, summary = (pd.read_csv(finished / f"{name}.csv") for name in ("metrics", "summary"))
    assert ",".join(metrics) == (
        "strategy,seed,visit,trained_at,evaluated_at,label,metric,value,ci_low,ci_high"
    )
    assert ",".join(summary).startswith("strategy,site,privileged,auroc,auprc,bwt,fwt")
    assert len(metrics.query("strategy == 'lwf'")) == 3 * 3 * 3 * 2
    assert set(summary["strategy"][summary["privileged"]]) == {"jt-50", "joint"}
    assert "jt-50 (privileged)" in (finished / "table1.md").read_text()
    assert "jt-50" in (finished / "figure1.svg").read_text()
    assert (finished / "figure1.png").read_bytes().startswith(b"\x89PNG")
    assert (finished / "models/disjoint-seed0/b/model.safetensors").exists()
    manifest = json.loads((finished / "run.json").read_text())
    assert manifest["strategies"]["lwf"]["parts"][0]["settings"]["weight"] == 2
    assert manifest["versions"]["torch"] == version("torch")


def test_every_strategy_gives_its_own_model(finished):
    names = [name for name in STRATEGIES if name != "disjoint"]
    assert len({saved_weights(finished, name) for name in names}) == len(names)


def test_a_label_is_scored_only_once_the_model_has_learned_it(finished):
    rows = pd.read_csv(finished / "metrics.csv").query(
        "strategy == 'finetune' and evaluated_at == 'b' and metric == 'auroc'"
    )
    scores = rows.set_index(["visit", "label"])["value"]
    assert np.isnan(scores[1, "Fracture"])
    assert scores[1, "macro"] == scores[1, "Edema"]
    assert scores[2, "macro"] == pytest.approx((scores[2, "Edema"] + scores[2, "Fracture"]) / 2)


def test_a_saved_model_reproduces_its_scores_from_its_description_alone(tmp_path):
    site = write_table_site(tmp_path, "a")
    test = with_splits(site).query("split == 'test'")
    metrics = run(tmp_path / "out", [site], ["finetune"]).metrics
    folder = tmp_path / "out/models/finetune-seed0"
    card = json.loads((folder / "model.json").read_text())
    model = timm.create_model(card["architecture"], in_chans=1, num_classes=len(card["outputs"]))
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    steps = card["preprocessing"]
    images = np.stack([decode_image(tmp_path / "a" / p, steps["image_size"]) for p in test["path"]])
    logits = model.eval()((torch.tensor(images[:, None]) - steps["mean"]) / steps["std"]).detach()
    assert card["learned"] == ["Edema", "Mass"]
    expected = roc_auc_score(test["Mass"], logits[:, card["outputs"].index("Mass")])
    found = metrics.query("label == 'Mass' and metric == 'auroc'")["value"].item()
    assert found == pytest.approx(expected, abs=0.011)


def test_each_visit_starts_from_what_the_last_one_produced(sites, exchanges, tmp_path):
    run(tmp_path, sites, ["lwf"])
    visits = [exchange for exchange in exchanges if exchange[1].meta["action"] == "train"]
    assert [name for name, _, _ in visits] == ["a", "b", "c"]
    for (_, _, reply), (_, request, _) in pairwise(visits):
        assert Parcel(request.arrays).digest == Parcel(reply.arrays).digest


def test_strategies_share_the_first_visit_and_the_fisher_pass(sites, exchanges, tmp_path):
    run(tmp_path, sites[:2], ["finetune", "jt-20", "disjoint", "ewc", "ewc-binary", "lwf"])
    assert asked(exchanges, "train") == ["a", "b", "+pool", "b", "b", "b", "b"]
    assert asked(exchanges, "pass-on") == ["a"]


def test_the_order_of_strategies_does_not_matter_but_the_seed_does(sites, finished, tmp_path):
    results = run(tmp_path, sites, ["lwf", "ewc"], seeds=[1, 0])
    for name in ("lwf", "ewc"):
        assert saved_weights(tmp_path, name) == saved_weights(finished, name)
        assert saved_weights(tmp_path, name, seed=1) != saved_weights(finished, name)
    last = results.metrics.query("visit == 3 and label == 'macro' and metric == 'auroc'")
    values = last.query("strategy == 'lwf' and evaluated_at == 'a'")["value"].to_numpy()
    row = results.summary.iloc[0]
    assert (row["auroc"], row["auroc_sd"]) == pytest.approx((values.mean(), values.std(ddof=1)))


def test_weight_zero_is_fine_tuning_exactly(sites, finished, tmp_path):
    names = ["ewc", "ewc-binary", "lwf"]
    run(tmp_path, sites, [*names, "jt-0"], strategy={name: {"weight": 0} for name in names})
    for name in (*names, "jt-0"):
        assert saved_weights(tmp_path, name) == saved_weights(finished, "finetune")


def test_ewcs_parcel_does_not_grow_along_ten_sites(exchanges, tmp_path):
    sites = [write_table_site(tmp_path, f"s{n}", patients=5, seed=n) for n in range(10)]
    run(tmp_path / "out", sites, ["ewc"], training={"epochs": 1})
    requests = [request for _, request, _ in exchanges if request.meta["action"] == "train"]
    assert set(requests[1].arrays) == {"weights", "fisher"}
    assert len(requests[1].to_bytes()) == len(requests[9].to_bytes())


def test_pooling_takes_a_share_of_patients_and_no_held_out_row(tmp_path, monkeypatch):
    sites = write_sites(tmp_path)[:2]
    tables = [with_splits(site) for site in sites]
    visits, train = [], site_module.train
    monkeypatch.setattr(site_module, "train", lambda v, *rest: visits.append(v) or train(v, *rest))
    run(tmp_path / "out", sites, ["joint", "jt-20"])
    training_images = {
        decode_image(tmp_path / site["name"] / path).astype(np.float16).tobytes()
        for site, table in zip(sites, tables, strict=True)
        for path in table["path"][:30]
    }
    joint, _, replayed = (
        {image.tobytes() for image in visit.train.batch(np.arange(len(visit.train)))[0]}
        for visit in visits
    )
    assert joint == training_images
    assert len(replayed & training_images) == len(replayed) == 30 + 6


def test_test_labels_and_row_order_do_not_move_the_model(tmp_path):
    site = write_table_site(tmp_path, "a")
    table = with_splits(site)
    before = run(tmp_path / "before", [site], ["finetune"]).summary
    table.loc[table["split"] == "test", ["Edema", "Mass"]] ^= 1
    table.sample(frac=1, random_state=0).to_csv(site["path"], index=False)
    after = run(tmp_path / "after", [site], ["finetune"]).summary
    assert saved_weights(tmp_path / "before", "finetune") == saved_weights(
        tmp_path / "after", "finetune"
    )
    assert after["auroc"].item() == pytest.approx(1 - before["auroc"].item())


def test_a_failure_names_its_site_and_the_next_run_resumes_there(
    sites, finished, exchanges, tmp_path
):
    trigger, out = tmp_path / "trigger", tmp_path / "out"
    settings = {"strategy": {"crash": {"trigger": str(trigger)}}}
    trigger.write_text("disk on fire")
    with pytest.raises(SiteFailedError, match=r"(?s)site 'b' failed.*disk on fire"):
        run(out, sites, ["crash"], **settings)
    trigger.unlink()
    exchanges.clear()
    run(out, sites, ["crash"], **settings)
    assert asked(exchanges, "train") == ["b", "c"]
    assert saved_weights(out, "crash") == saved_weights(finished, "finetune")


def test_a_rerun_repeats_only_what_changed_and_keeps_earlier_results(exchanges, tmp_path):
    sites, out = write_sites(tmp_path)[:2], tmp_path / "out"
    run(out, sites, ["ewc"])
    first = (out / "metrics.csv").read_text(), saved_weights(out, "ewc")
    exchanges.clear()
    run(out, sites, ["ewc"])
    assert len(exchanges) == len(asked(exchanges, "describe"))
    assert not (out / "earlier").exists()

    for number in range(10):
        (tmp_path / f"b/p00{number}.png").write_bytes((tmp_path / "a/p000.png").read_bytes())
    run(out, sites, ["ewc"])
    assert asked(exchanges, "train") == ["b"]
    earlier = out / "earlier/1"
    assert ((earlier / "metrics.csv").read_text(), saved_weights(earlier, "ewc")) == first


def test_one_site_is_enough(sites, tmp_path):
    summary = run(tmp_path, sites[:1], STRATEGIES).summary
    assert len(summary) == len(STRATEGIES)
    assert summary["auroc"].nunique() == 1
    assert summary[["bwt", "fwt"]].isna().all(axis=None)


def test_sites_cut_from_one_data_set_must_not_share_patients(sites, tmp_path):
    def cut(*selections):
        return [sites[0] | {"name": f"cut{n}", "select": s} for n, s in enumerate(selections)]

    with pytest.raises(ConfigError, match="'cut0' and 'cut1' share 30 patients"):
        run(tmp_path, cut({"labels": ["Edema"]}, {"labels": ["Mass"]}), ["finetune"])
    assert len(run(tmp_path, cut({"part": [1, 2]}, {"part": [2, 2]}), ["finetune"]).summary) == 2


def test_two_tables_over_one_image_folder_must_not_share_patients(tmp_path):
    site = write_table_site(tmp_path, "a")
    table = pd.read_csv(site["path"])
    table[:31].to_csv(site["path"], index=False)
    table[31:].to_csv(tmp_path / "a/rest.csv", index=False)
    rest = site | {"name": "rest", "path": str(tmp_path / "a/rest.csv")}
    with pytest.raises(ConfigError, match="'a' and 'rest' share 1 patients"):
        run(tmp_path / "out", [site, rest], ["finetune"])


def test_a_site_that_is_too_small_can_be_checked_but_not_studied(tmp_path):
    site = write_table_site(tmp_path, "a", patients=2)
    facts = check_site(SiteConfig(**site), 32)
    assert (facts["samples"], "too few patients (2)" in facts["obstacle"]) == (4, True)
    with pytest.raises(SiteFailedError, match=r"too few patients \(2\)"):
        run(tmp_path / "out", [site], ["finetune"])


def test_a_label_without_training_values_is_not_learned(tmp_path):
    site = write_table_site(tmp_path, "a")
    table = with_splits(site)
    table.assign(Mass=table["Mass"].where(table["split"] == "test")).to_csv(
        site["path"], index=False
    )
    final = run(tmp_path / "out", [site], ["finetune"]).final.set_index("label")
    assert final["auroc"].isna().to_dict() == {"Edema": False, "Mass": True, "macro": False}


def test_a_reply_that_was_lost_is_not_trained_again(sites, tmp_path, monkeypatch):
    def full_disk(parcel, path):
        if parcel.meta.get("reply") == "trained":
            raise OSError("no space")
        save(parcel, path)

    save = Parcel.save
    with monkeypatch.context() as patch:
        patch.setattr(Parcel, "save", full_disk)
        with pytest.raises(OSError, match="no space"):
            run(tmp_path, sites[:1], ["finetune"])
    monkeypatch.delattr("fedcl.learning.trainer._train_epoch")
    assert len(run(tmp_path, sites[:1], ["finetune"]).history) == 2
    assert not list((tmp_path / "sites/a").iterdir())


def test_editing_a_plug_in_makes_its_steps_stale(sites, exchanges, tmp_path, monkeypatch):
    settings = {"strategy": {"crash": {"trigger": str(tmp_path / "absent")}}}
    run(tmp_path / "out", sites[:2], ["crash"], **settings)
    (tmp_path / "edited.py").write_text("# other code")
    monkeypatch.setattr("lab_plugins.__file__", str(tmp_path / "edited.py"))
    run(tmp_path / "out", sites[:2], ["crash"], **settings)
    assert asked(exchanges, "train") == ["a", "b", "b"]


def test_a_folder_in_use_or_with_other_files_is_refused(sites, finished, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(FedclError, match="not a run folder"):
        run(tmp_path, sites, ["finetune"])
    assert (tmp_path / "summary.csv").read_text() == "mine"
    with FileLock(finished / ".lock"), pytest.raises(FedclError, match="another run"):
        run(finished, sites, ["finetune"])


@pytest.mark.parametrize("name", ["imagenet.safetensors", "imagenet.pth"])
def test_a_local_file_replaces_the_download(name, sites, exchanges, tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    (torch.save if name.endswith("pth") else safetensors.torch.save_file)(state, tmp_path / name)
    model = TINY_MODEL | {"pretrained": True, "weights": str(tmp_path / name)}
    run(tmp_path / "out", sites[:1], ["finetune"], model=model)
    start = exchanges[1][1].arrays["weights"]
    np.testing.assert_allclose(
        start["conv1.0.weight"], state["conv1.0.weight"].sum(1, True), atol=1e-6
    )
    np.testing.assert_array_equal(start["layer2.0.conv1.weight"], state["layer2.0.conv1.weight"])

    Path(model["weights"]).write_bytes(b"not a model")
    with pytest.raises(ConfigError, match=f"{name}: not a file of weights"):
        run(tmp_path / "out", sites[:1], ["finetune"], model=model)
