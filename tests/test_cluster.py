"""Several workers, on one machine and on a cluster."""

import socket
import subprocess
import threading
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest
import ray
import torch
from helpers import (
    LOOPBACK_ONLY,
    ROOT,
    python,
    run,
    saved_weights,
    study_values,
    write_sites,
    write_study,
)
from hypothesis import given
from hypothesis import strategies as st
from ray.exceptions import ActorDiedError
from rich.console import Console

from fedcl import Ray, Study
from fedcl.config.engine import choose_engine
from fedcl.errors import ConfigError
from fedcl.federation.parallel import in_parallel
from fedcl.federation.store import StepStore
from fedcl.parcel import Parcel
from fedcl.simulation import workforce
from fedcl.simulation.apps import StoppedError
from fedcl.simulation.machines import Place, shares
from fedcl.simulation.run import run_studies
from fedcl.simulation.workforce import Workforce


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.ray
def test_a_cluster_that_loses_a_machine_gives_the_inline_result(one_thread, tmp_path):
    if subprocess.run([*LOOPBACK_ONLY, "unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("may not make namespaces")
    sites, strategies = write_sites(tmp_path)[:2], ["lwf", "jt-100"]
    training = {"epochs": 2, "later_epochs": 8, "plateau_patience": 8}
    write_study(tmp_path, sites, strategies, seeds=[0, 1], training=training)
    (tmp_path / "runs").mkdir()
    finished = python(ROOT / "tests/cluster.py", tmp_path, prefix=LOOPBACK_ONLY)
    said = "".join(log.read_text() for log in tmp_path.glob("study.log"))
    assert finished.returncode == 0, finished.stderr + said
    assert "Workers: 3, machines: 3, GPUs: 1" in said
    assert said.count("was lost; another takes over") == 1

    read = {name: len(list(tmp_path.glob(f"cache-{name}/images-*"))) for name in ("gpu", "only-a")}
    assert read == {"gpu": 1, "only-a": 1}
    assert not list(tmp_path.glob("cache-study/images-*"))
    assert not list(tmp_path.glob("cache-only-a/site-*/finished-*"))

    run(tmp_path / "inline", sites, strategies, seeds=[0, 1], training=training)
    for name in ("metrics.csv", *(f"models/{s}-seed1/model.safetensors" for s in strategies)):
        assert (tmp_path / "runs/out" / name).read_bytes() == (
            tmp_path / "inline" / name
        ).read_bytes()


@pytest.mark.ray
def test_two_gpus_share_seeds_and_visiting_orders(one_thread, tmp_path, monkeypatch):
    """Ray only counts GPUs and names them to its workers, so none has to exist."""
    sites, strategies = write_sites(tmp_path)[:2], ["finetune", "ewc"]
    orders = {tmp_path / "ab": sites, tmp_path / "ba": sites[::-1]}
    expected = [
        run(tmp_path / f"inline-{out.name}", order, strategies, seeds=[0, 1])
        for out, order in orders.items()
    ]
    gpus, tidy = [], Workforce.tidy

    def note_gpus(crew):
        for member in crew._members:
            assert member.opened
            gpus.extend(ray.get(member.actor.__ray_call__.remote(lambda _: ray.get_gpu_ids())))
        tidy(crew)

    monkeypatch.setattr(Workforce, "tidy", note_gpus)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    studies = {
        out: Study.parse(study_values(order, strategies, seeds=[0, 1]), "study")
        for out, order in orders.items()
    }
    found = run_studies(studies, "ray", Console(quiet=True))
    assert sorted(map(int, gpus)) == [0, 1]
    for out, ours, theirs in zip(orders, found, expected, strict=True):
        pd.testing.assert_frame_equal(ours.metrics, theirs.metrics, check_exact=True)
        inline = tmp_path / f"inline-{out.name}"
        assert saved_weights(out, "ewc", 1) == saved_weights(inline, "ewc", 1)


@given(st.integers(1, 128), st.integers(0, 8), st.none() | st.integers(1, 256))
def test_the_workers_of_a_machine_fit_on_it(cpus, gpus, workers):
    found = shares(cpus, gpus, workers)
    assert len(found) == (workers or gpus or 1)
    for wanted, present in zip(zip(*found, strict=True), (cpus, gpus), strict=True):
        assert all((each > 0) == (present > 0) for each in wanted)
        assert all(each < 1 or each == int(each) for each in wanted)
        assert sum(wanted) <= present + 1e-9
    assert sum(gpu for _, gpu in found) >= 0.75 * min(gpus, len(found))


class MockActor:
    def __init__(self, is_lost):
        def call(result):
            return SimpleNamespace(remote=lambda *_: ActorDiedError() if is_lost else result)

        self.answer, self.__ray_ready__ = call(("reply", None)), call(True)


def mock_workforce(monkeypatch, lost):
    def get(result, timeout):
        if isinstance(result, Exception):
            raise result
        return result

    place = Place("machine", "127.0.0.1", 1, 0)
    members = [workforce._Member(MockActor(each), place, frozenset([0])) for each in lost]
    monkeypatch.setattr(Workforce, "_start", lambda *_: members)
    monkeypatch.setattr(workforce, "ray", SimpleNamespace(get=get, kill=lambda actor: None))
    crew = Workforce([None], Ray(), threading.Event(), lambda line: None)
    return crew, partial(crew.answer, "message", SimpleNamespace(node_config={"partition-id": 0}))


def test_workers_that_were_lost_while_idle_do_not_count_against_a_step(monkeypatch):
    crew, ask = mock_workforce(monkeypatch, lost=[True] * 4 + [False])
    assert ask() == "reply"
    assert len(crew) == 1


def test_ray_is_not_called_once_a_run_has_stopped(monkeypatch):
    crew, ask = mock_workforce(monkeypatch, lost=[False, False])
    crew.dismiss()
    for member in crew._members:
        member.actor = None
    with pytest.raises(StoppedError):
        ask()


def test_a_step_that_routes_share_is_computed_once(tmp_path):
    store, computed = StepStore(tmp_path), Counter()

    def compute(key):
        computed[key] += 1
        time.sleep(0.05)
        return Parcel(meta={"key": key})

    keys = list("abab" * 3)
    found = in_parallel(lambda key: store.get_or_compute(key, partial(compute, key)), keys, 6)
    assert [parcel.meta["key"] for parcel in found] == keys
    assert computed == {"a": 1, "b": 1}


def test_a_failure_does_not_wait_for_other_routes():
    released = threading.Event()
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda number: released.wait() if number else 1 / number, [1, 0], 2)
    released.set()


def test_a_cluster_that_cannot_be_used_is_refused_at_once(tmp_path):
    sites = write_sites(tmp_path)[:1]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unheard.getsockname()[1]}", "head", "ray://head:10001"):
            with pytest.raises(ConfigError, match=f"could not join a Ray cluster at {address}"):
                run(tmp_path / "out", sites, ["finetune"], Ray(address))
    with pytest.raises(ConfigError, match="keeps a privacy ledger"):
        run(tmp_path / "out", [sites[0] | {"policy": {"epsilon": 8}}], ["finetune"], Ray("auto"))
    with pytest.raises(ConfigError, match="need --engine ray"):
        choose_engine("inline", workers=2)
