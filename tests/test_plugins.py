"""The examples of docs/extending.md, as they are printed there."""

import re
import shutil

import pandas as pd
import pytest
from helpers import (
    ROOT,
    TINY_MODEL,
    python,
    run,
    saved_weights,
    write_sites,
    write_table_site,
    write_toml,
)
from icu_helpers import run_icu, write_event_site

import fedcl
from fedcl import plugins
from fedcl.errors import ConfigError

FIVE_LINES, STRATEGY, READER, MODEL = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
)


@pytest.fixture(autouse=True)
def _no_plugins_of_other_tests(monkeypatch):
    monkeypatch.setattr(plugins, "_from_files", {})


@pytest.mark.ray
def test_the_five_lines_run_on_ray_with_all_three_plugins(tmp_path):
    for name, code in {"strategy": STRATEGY, "reader": READER, "model": MODEL}.items():
        (tmp_path / f"my_{name}.py").write_text(code)
    write_toml(tmp_path / "north.toml", write_table_site(tmp_path, "north"))
    table = pd.read_csv(write_table_site(tmp_path, "flat", ["Pneumonia"], seed=1)["path"])
    for number, (path, patient, sick) in enumerate(table.to_numpy()):
        (folder := tmp_path / "south" / ("sick" if sick else "healthy")).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(tmp_path / "flat" / path, folder / f"{patient}-{number}.png")
    site = {"name": "south", "reader": "folders", "path": "south", "plugins": ["my_reader.py"]}
    write_toml(tmp_path / "south.toml", site)
    own = '"small-logits"], plugins=["my_strategy.py", "my_model.py"], '
    own += 'model={"name": "tiny", "image_size": 16}, training={"epochs": 30}'
    done = python("-c", FIVE_LINES.replace('"retain"]', f'"retain", {own}'), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = pd.read_csv(tmp_path / "runs/first/summary.csv")
    assert summary.query("site == 'south'")["auroc"].min() > 0.9
    assert set(summary["strategy"]) == {"lwf", "retain", "small-logits"}

    model, image = tmp_path / "runs/first/models/lwf-seed0", tmp_path / "flat/p000.png"
    with pytest.raises(ConfigError, match="--plugin"):
        fedcl.predict(model, image)
    assert list(fedcl.predict(model, image, [tmp_path / "my_model.py"]))[1:] == [
        "Edema",
        "Mass",
        "Pneumonia",
    ]


def test_an_edited_model_trains_again_and_a_private_strategy_is_accepted(tmp_path):
    file, sites, weights = tmp_path / "mine.py", [write_event_site(tmp_path, "a")], []
    changes = {"plugins": [file], "model": {"name": "tiny"}, "privacy": {"epsilon": 8, "steps": 2}}
    for activation in ("ReLU", "Tanh"):
        file.write_text(STRATEGY + MODEL.replace("ReLU", activation))
        run_icu(tmp_path / "out", sites, ["small-logits"], **changes)
        weights.append(saved_weights(tmp_path / "out", "small-logits"))
    assert weights[0] != weights[1]
    with pytest.raises(ConfigError, match="has changed since it was trained"):
        fedcl.predict(
            tmp_path / "out/earlier/1/models/small-logits-seed0", sites[0]["path"], [file]
        )


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = 1\n1 / 0", r"mine\.py: line 2: ZeroDivisionError"),
        ("def", r"mine\.py: SyntaxError"),
        ("x = 1", "expected a dict named STRATEGIES"),
        ("STRATEGIES = {'LWF': object}", "a strategy named 'lwf' already"),
        ("STRATEGIES = {'x': print}", "'x' is not a subclass of Strategy"),
        (MODEL.replace("32, labels", "32, 3"), r"tiny gave \(2, 3\) for 2 samples and 1 labels"),
    ],
)
def test_a_bad_plugin_is_named(code, cause, tmp_path):
    (tmp_path / "mine.py").write_text(code)
    changes = {"plugins": [tmp_path / "mine.py"], "model": TINY_MODEL | {"name": "tiny"}}
    with pytest.raises(ConfigError, match=cause):
        run(tmp_path / "out", write_sites(tmp_path), ["lwf"], **changes)
