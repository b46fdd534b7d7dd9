"""Saved models: predicting, exporting, and starting a study from one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
import timm
import torch
from helpers import TINY_MODEL, run, saved_weights, write_sites, write_table_site
from icu_helpers import TINY_LSTM, run_icu
from sklearn.metrics import roc_auc_score, roc_curve
from typer.testing import CliRunner

import fedcl
from fedcl.cli import app
from fedcl.config.models import ImageArchitecture
from fedcl.config.site import SiteConfig
from fedcl.errors import ConfigError, DataError, FedclError
from fedcl.learning.cxr import ChestXray
from fedcl.sites.synthetic_cxr import write_mimic_cxr
from fedcl.sites.synthetic_icu import write_physionet2012


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    site = write_table_site(folder, "a", ["Edema", "Own finding"], patients=60)
    table = pd.read_csv(site["path"]).assign(split=np.repeat(["train", "val", "test"], 40))
    table.to_csv(site["path"], index=False)
    results = run(folder / "out", [site], ["retain"], training={"epochs": 3, "learning_rate": 0.1})
    return folder / "out/models/retain-seed0", folder / "a", table, results


def test_loose_images_reproduce_the_runs_scores_and_thresholds(trained, tmp_path):
    model, images, table, results = trained
    out = tmp_path / "p.csv"
    first, *rest = (str(images / name) for name in table["path"])
    assert (
        CliRunner().invoke(app, ["predict", str(model), first, *rest, "--out", str(out)]).exit_code
        == 0
    )
    found = pd.read_csv(out)
    assert list(found) == ["input", "Edema", "Own finding"]
    assert list(found["input"]) == [first, *rest]
    table[["path", "patient_id"]].to_csv(unlabelled := tmp_path / "new.csv", index=False)
    shutil.copytree(images, tmp_path, dirs_exist_ok=True)
    np.testing.assert_allclose(
        fedcl.predict(model, unlabelled).iloc[:, 1:], found.iloc[:, 1:], atol=1e-6
    )
    whole = fedcl.predict(model, images)
    np.testing.assert_allclose(whole.iloc[:, 1:], found.iloc[:, 1:], atol=1e-6)
    assert whole.attrs["dropped"] == {"files that are no images": 1}

    thresholds = json.loads((model / "model.json").read_text())["thresholds"]
    for label, auroc in results.final.set_index("label")["auroc"][:2].items():
        assert roc_auc_score(table[label][80:], found[label][80:]) == pytest.approx(auroc)
    assert thresholds
    for label in thresholds:
        truth, scores = table[label][40:80] == 1, found[label][40:80]
        false, true, _ = roc_curve(truth, scores)
        called = scores >= thresholds[label]
        assert called[truth].mean() - called[~truth].mean() > (true - false).max() - 0.2
    card = (model / "README.md").read_text()
    assert all(text in card for text in ("For research only", "| Own finding |", "| 1 | a |"))


def test_a_dicom_folder_is_searched_and_a_bad_file_is_named(trained, tmp_path):
    write_mimic_cxr(tmp_path, patients=3)
    files = sorted(tmp_path.rglob("*.dcm"))
    files[0] = files[0].rename(files[0].with_suffix(""))
    assert list(fedcl.predict(trained[0], tmp_path)["input"]) == list(map(str, files))
    files[1].write_bytes(files[1].read_bytes()[:-500])
    with pytest.raises(DataError, match=f"{files[1].name}: cannot be decoded"):
        fedcl.predict(trained[0], tmp_path)


def agrees_in_onnxruntime(model, inputs, file):
    assert CliRunner().invoke(app, ["export", str(model), "--onnx", str(file)]).exit_code == 0
    session, expected = onnxruntime.InferenceSession(file), fedcl.predict(model, inputs)
    arrays = fedcl.model_inputs(model, inputs)
    for rows in (1, 7):
        found = np.hstack(session.run(None, {"inputs": arrays[:rows]}))
        np.testing.assert_allclose(found, expected.iloc[:rows, 1:], atol=1e-5)
    assert b"site-packages" not in file.read_bytes()
    return json.loads(session.get_modelmeta().custom_metadata_map["labels"])


def test_an_image_model_agrees_with_its_export(trained, tmp_path):
    assert agrees_in_onnxruntime(*trained[:2], tmp_path / "m.onnx") == ["Edema", "Own finding"]


@pytest.mark.parametrize("name", ["blstm", "summary"])
def test_icu_records_predict_alone_and_agree_with_the_export(name, tmp_path):
    write_physionet2012(tmp_path / "data", 40)
    site = {"name": "a", "reader": "physionet2012", "path": tmp_path / "data"}
    run_icu(tmp_path / "out", [site], ["retain"], model=TINY_LSTM | {"name": name, "dense": []})
    model, records = tmp_path / "out/models/retain-seed0", tmp_path / "data/set-a"
    expected = fedcl.predict(model, SiteConfig(**site))
    np.testing.assert_allclose(
        fedcl.predict(model, records).iloc[:, 1:], expected.iloc[:, 1:], atol=1e-6
    )
    alone = fedcl.predict(model, shutil.copy(records / "100003.txt", tmp_path / "bed 4.txt"))
    np.testing.assert_allclose(alone.iloc[:, 1:], expected.iloc[[2], 1:], atol=1e-6)
    misspelt = (records / "100003.txt").read_text().replace(",HR,", ",Pulse,")
    (tmp_path / "bed 4.txt").write_text(misspelt)
    assert "are ignored: Pulse" in "".join(
        fedcl.predict(model, tmp_path / "bed 4.txt").attrs["notes"]
    )
    assert agrees_in_onnxruntime(model, records, tmp_path / "m.onnx") == ["Mortality"]

    more = TINY_LSTM | {"name": name, "dense": [], "weights": model}
    again = run_icu(
        tmp_path / "on",
        [site],
        ["retain"],
        model=more,
        training={"epochs": 1, "learning_rate": 1e-12},
    )
    assert again.history["validation_loss"][0] == pytest.approx(
        pd.read_csv(tmp_path / "out/history.csv")["validation_loss"].min()
    )


def test_a_saved_model_starts_a_study_with_its_outputs_matched_by_name(
    trained, exchanges, tmp_path
):
    site = write_table_site(tmp_path, "b", ["Another finding", "Own finding"], patients=10)
    model = TINY_MODEL | {"pretrained": True, "weights": trained[0]}
    run(tmp_path / "out", [site], ["finetune"], model=model)
    request = exchanges[1][1]
    start, labels = request.arrays["weights"], request.meta["labels"]
    saved = safetensors.numpy.load(saved_weights(trained[0].parent.parent, "retain"))
    np.testing.assert_array_equal(start["conv1.0.weight"], saved["conv1.0.weight"])
    np.testing.assert_array_equal(
        start["fc.weight"][labels.index("Own finding")], saved["fc.weight"][-1]
    )
    assert len(labels) == len(saved["fc.bias"]) + 1
    with pytest.raises(FedclError, match="would replace"):
        run(trained[0].parent.parent, [site], ["finetune"], model=model)
    with pytest.raises(ConfigError, match="holds a test_resnet that does not fit"):
        run(tmp_path / "out", [site], ["finetune"], model=model | {"name": "resnet18"})


def test_an_own_checkpoint_loads_whole_or_is_refused(exchanges, tmp_path):
    state = timm.create_model("test_resnet", in_chans=1, num_classes=5).state_dict()
    file, sites = tmp_path / "mine.ckpt", write_sites(tmp_path)[:1]
    model = TINY_MODEL | {"pretrained": True, "weights": file}
    torch.save({"state_dict": {f"model.{name}": value for name, value in state.items()}}, file)
    run(tmp_path / "out", sites, ["finetune"], model=model)
    np.testing.assert_array_equal(
        exchanges[1][1].arrays["weights"]["conv1.0.weight"], state["conv1.0.weight"]
    )
    del exchanges[:]
    for cause, unfit in {
        "lacks layer3": {name: value for name, value in state.items() if "layer3" not in name},
        "lacks .*running_var": {name: value for name, value in state.items() if "_var" not in name},
        "also has deeper": state | {f"deeper.{name}": value for name, value in state.items()},
    }.items():
        torch.save(unfit, file)
        with pytest.raises(ConfigError, match=rf"mine\.ckpt: .* it {cause}"):
            run(tmp_path / "out", sites, ["finetune"], model=model)
    assert not exchanges


def test_weights_are_checked_where_timm_names_no_classifier(tmp_path):
    task = ChestXray(ImageArchitecture(name="test_resnet"))
    state = {k: v.contiguous() for k, v in task.build_model(3).state_dict().items()}
    torch.save({k: v for k, v in state.items() if "layer3" not in k}, tmp_path / "part.pt")
    torch.save(state, tmp_path / "whole.pt")
    task._timm_config = replace(task._timm_config, classifier=None)
    with pytest.raises(ConfigError, match="lacks layer3"):
        task.build_model(2, tmp_path / "part.pt")
    loaded = task.build_model(2, tmp_path / "whole.pt").state_dict()
    assert torch.equal(loaded["bn1.running_var"], state["bn1.running_var"])


def test_densenet_is_timms_function_with_its_tensors_in_their_order():
    ours = ChestXray(ImageArchitecture()).build_model(2).double()
    theirs = timm.create_model("densenet121", in_chans=1, num_classes=2).double()
    theirs.load_state_dict(ours.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    images = torch.randn(2, 1, 50, 50).double()
    torch.testing.assert_close(ours(images), theirs(images))
