import pytest
from helpers import TINY_MODEL, run, write_toml

from fedcl.config.study import Study
from fedcl.errors import ConfigError

SITE = {"name": "a", "reader": "image-table", "path": "../data/labels.csv"}


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path):
    (tmp_path / "sites").mkdir()
    write_toml(tmp_path / "sites/a.toml", SITE)
    values = {"sites": ["sites/a.toml"], "strategies": ["LWF"], "model": {"weights": "w.pth"}}
    study = Study.load(write_toml(tmp_path / "study.toml", values))
    assert study.sites[0].path == tmp_path / "data/labels.csv"
    assert study.model.weights == tmp_path / "w.pth"
    assert study.strategies == ("lwf",)


@pytest.mark.parametrize(
    ("site", "study", "message"),
    [
        ({"selct": {}}, {}, r"a\.toml: unknown key 'selct'; did you mean 'select'"),
        ({"name": "../up"}, {}, r"a\.toml: name: .*cannot name a folder"),
        ({"select": {"part": [3, 2]}}, {}, r"a\.toml: select: .*cannot exceed"),
        ({}, {"training": {"epoch": 1}}, r"study\.toml: training: .*did you mean 'epochs'"),
        ({}, {"training": {"epochs": 0}}, r"study\.toml: training\.epochs: .*greater than 0"),
        ({}, {"sites": ["a.toml", "a.toml"]}, "the site 'a' is listed 2 times"),
        ({}, {"sites": ["b.toml"]}, r"b\.toml: No such file"),
    ],
)
def test_a_mistake_names_its_file_and_key(site, study, message, tmp_path):
    write_toml(tmp_path / "a.toml", SITE | site)
    values = {"sites": ["a.toml"], "strategies": ["lwf"]} | study
    with pytest.raises(ConfigError, match=message):
        Study.load(write_toml(tmp_path / "study.toml", values))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strategies": ["lfw"]}, "unknown strategy 'lfw'; did you mean 'lwf'"),
        ({"strategies": ["ewc-5"]}, "unknown strategy 'ewc-5'"),
        ({"strategies": ["jt-120"]}, "percent: .*100"),
        ({"strategies": ["joint+disjoint"]}, "each choose the route"),
        ({"strategy": {"lwf": {"wieght": 1}}}, r"\[strategy\.lwf\]: .*did you mean 'weight'"),
        ({"strategy": {"lwff": {"weight": 1}}}, "did you mean 'lwf'"),
        ({"strategy": {"ewc-binary": {"threshold": 1, "quantile": 0.5}}}, "not both"),
        ({"sites": [SITE | {"reader": "chestxray"}]}, "did you mean 'chestxray14'"),
        ({"model": {"name": "densnet121"}}, "did you mean 'densenet121'"),
        ({"model": {"name": "hf-hub:timm/resnet18.a1_in1k"}}, "timm has no model"),
        ({"model": {"image_size": 16}}, "densenet121 cannot take 16 px"),
        ({"model": TINY_MODEL | {"pretrained": True, "weights": "no.pth"}}, r"no\.pth: no such"),
    ],
)
def test_a_study_that_cannot_run_is_refused_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        run(tmp_path / "out", **{"sites": [SITE], "strategies": ["lwf"]} | changes)
    assert not (tmp_path / "out").exists()
