"""Studies over Flower's simulation on a real, local Ray."""

import gc
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from flwr.common.serde import message_to_proto
from helpers import (
    LOOPBACK_ONLY,
    python,
    run,
    saved_weights,
    write_sites,
    write_study,
    write_table_site,
)
from icu_helpers import PLACES, hourly_of, run_icu, write_event_site
from PIL import Image

from fedcl.data.cache import cache_root
from fedcl.federation.protocol import SiteFailedError
from fedcl.results.display import Display
from fedcl.simulation import apps

pytestmark = pytest.mark.ray

MARKER = "zq7marker"
PIXEL_MARKER = np.random.default_rng(7).integers(1, 255, 32, dtype=np.uint8)


class RecordingGrid:
    """Keeps every message as Flower would serialise it, and lists the nodes backwards."""

    def __init__(self, grid, wire):
        self.grid, self.wire = grid, wire

    def get_node_ids(self):
        return list(self.grid.get_node_ids())[::-1]

    def push_messages(self, messages):
        return self.grid.push_messages(self.record(messages))

    def pull_messages(self, ids):
        return self.record(self.grid.pull_messages(ids))

    def record(self, messages):
        messages = list(messages)
        self.wire.extend(message_to_proto(message).SerializeToString() for message in messages)
        return messages


@pytest.fixture
def wire(monkeypatch):
    messages, link = [], apps.GridLink
    monkeypatch.setattr(apps, "GridLink", lambda g, *rest: link(RecordingGrid(g, messages), *rest))
    return messages


def markers_in(content):
    forms = [PIXEL_MARKER, *((PIXEL_MARKER / np.float32(255)).astype(t) for t in ("f2", "f4"))]
    return [form for form in [MARKER.encode(), *(f.tobytes() for f in forms)] if form in content]


def marked_sites(folder):
    sites = [write_table_site(folder / MARKER, n, prefix=MARKER, seed=ord(n)) for n in "ab"]
    for path in folder.rglob("*.png"):
        picture = np.array(Image.open(path))
        picture[-1] = PIXEL_MARKER
        Image.fromarray(picture).save(path)
    return sites


def survivors(processes):
    # After a SIGKILL, two idle agents of Ray's spend a minute trying to report it.
    _, alive = psutil.wait_procs(processes, timeout=120)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_ray_gives_the_inline_result_and_no_marker_crosses(wire, tmp_path):
    sites, strategies = marked_sites(tmp_path), ["ewc", "lwf", "jt-50"]
    results = [run(tmp_path / e, sites, strategies, e) for e in ("ray", "inline")]
    for name in strategies:
        assert saved_weights(tmp_path / "ray", name) == saved_weights(tmp_path / "inline", name)
    pd.testing.assert_frame_equal(results[0].metrics, results[1].metrics, check_exact=True)

    assert len(wire) == 2 * (3 + 2 + 4 * 3 + 1)
    assert any(b"fisher/" in message for message in wire)
    assert not any(map(markers_in, wire))
    # The search does find the markers where they are.
    assert markers_in(Path(sites[0]["path"]).read_bytes())
    assert any(markers_in(path.read_bytes()) for path in cache_root().glob("images-*/pixels"))


def test_no_coreset_crosses_and_ray_gives_the_inline_posterior(wire, tmp_path):
    rates = np.random.default_rng(7).uniform(50, 130, 48).round(3)
    sites = [write_event_site(tmp_path, name, prefix=MARKER + name, rates=rates) for name in "abc"]
    sites[1]["hospital"] = "c"
    for engine in ("ray", "inline"):
        run_icu(tmp_path / engine, sites, ["cblstm"], engine)
    assert saved_weights(tmp_path / "ray", "cblstm") == saved_weights(tmp_path / "inline", "cblstm")

    assert sum(b'"coreset"' in message for message in wire) == 4
    stay = hourly_of(sites[0])[0]
    series = [rates, stay[:, PLACES["Heart rate"]], stay[0], stay[-1]]
    forms = [each.astype(kind).tobytes() for each in series for kind in ("f2", "f4", "f8")]
    assert not any(form in message for form in [MARKER.encode(), *forms] for message in wire)
    # Nor would one in another form fit: a reply is the posterior and a short header.
    assert max(map(len, wire)) < len(saved_weights(tmp_path / "ray", "cblstm")) + 4096


@pytest.mark.parametrize("fault", ["bad image", "exception", "killed worker"])
def test_no_marker_crosses_in_an_error(fault, wire, tmp_path):
    sites, trigger = marked_sites(tmp_path), tmp_path / "trigger"
    trigger.write_text(f"patient {MARKER}001")
    if fault == "bad image":
        (tmp_path / MARKER / "b" / f"{MARKER}003.png").write_bytes(b"\x89PNG")
    crash = {"trigger": str(trigger), "kill": fault == "killed worker"}
    with pytest.raises(SiteFailedError, match="site 'b' failed") as failure:
        run(tmp_path / "out", sites, ["crash"], "ray", strategy={"crash": crash})
    code = {"bad image": b"bad-data", "exception": b"internal", "killed worker": b"ActorDied"}
    assert code[fault] in wire[-1]
    assert not any(map(markers_in, wire))
    assert MARKER not in str(failure.value)
    if fault != "killed worker":
        assert MARKER in (tmp_path / "out/sites/b/site.log").read_text()


def test_a_mistyped_path_is_named(tmp_path):
    site = {"name": "a", "reader": "image-table", "path": str(tmp_path / "lables.csv")}
    with pytest.raises(SiteFailedError, match=r"(?s)site 'a' failed.*lables\.csv: does not exist"):
        run(tmp_path / "out", [site], ["finetune"], "ray")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_result(stop, tmp_path):
    sites, out = write_sites(tmp_path)[:2], tmp_path / "out"
    training = {"epochs": 1, "later_epochs": 30, "plateau_patience": 30}
    study = write_study(tmp_path, sites, ["ewc"], training=training)
    command = [sys.executable, "-m", "fedcl", "run", study, "--out", out]
    log = tmp_path / "log"
    # Under a shell's background job, the child would inherit an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, preexec_fn=listen) as process,
    ):
        deadline = time.monotonic() + 300
        while not list(out.glob("sites/b/checkpoint-*")):
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert process.wait(60) != 0
    assert "Traceback" not in log.read_text()
    assert not (out / "metrics.csv").exists()

    resumed = python(*command[1:], "--engine", "inline")
    assert "training at b" in resumed.stdout
    assert "training at a" not in resumed.stdout
    run(tmp_path / "whole", sites, ["ewc"], training=training)
    assert saved_weights(out, "ewc") == saved_weights(tmp_path / "whole", "ewc")
    assert (out / "metrics.csv").read_text() == (tmp_path / "whole/metrics.csv").read_text()
    assert not survivors(children)


def test_memory_is_flat_over_three_rounds_of_six_sites(tmp_path, monkeypatch):
    sites = [write_table_site(tmp_path, f"s{n}", patients=5, seed=n) for n in range(6)]
    memory, children, me = {}, set(), psutil.Process()

    def measure(display, step):
        if step.visit.number % 6 == 0:
            gc.collect()
            children.update(me.children(recursive=True))
            used = sum(p.memory_full_info().uss for p in [me, *me.children(recursive=True)])
            memory[step.visit.number // 6] = used

    monkeypatch.setattr(Display, "finished", measure)
    model = {"name": "mobilenetv3_small_050", "image_size": 32, "pretrained": False}
    run(tmp_path / "out", sites, ["rounds"], "ray", model=model, training={"epochs": 1})
    assert memory[3] < 1.1 * memory[1]
    assert children
    assert not survivors(children)


def test_nothing_but_loopback_is_contacted_or_listened_on(tmp_path):
    if not all(map(shutil.which, ["strace", "ip", "unshare"])):
        pytest.skip("needs strace, ip and unshare")
    if subprocess.run([*LOOPBACK_ONLY, "strace", "true"], capture_output=True).returncode:
        pytest.skip("may not trace a process in a network namespace")
    study = write_study(tmp_path, write_sites(tmp_path)[:2], ["lwf"])
    (tmp_path / "home").mkdir()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("FLWR", "RAY", "HF_"))}
    # The worst order of imports: both libraries have read their switches before fedcl sets them.
    script = f"import ray, flwr.simulation, fedcl; fedcl.run_study('{study}', '{tmp_path}/out')"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", tmp_path / "trace"]
    finished = python(
        "-c",
        script,
        prefix=[*LOOPBACK_ONLY, *tracer],
        env=environment | {"HOME": str(tmp_path / "home")},
    )
    assert finished.returncode == 0, finished.stderr
    trace = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace
    assert not (tmp_path / "home/ray_bootstrap_config.yaml").exists()
