"""A Ray cluster on loopback whose machines each see only some folders.

`python cluster.py FOLDER` runs FOLDER/study.toml on it, in namespaces that the test has made.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fedcl.offline import ray_environment

ADDRESS = "127.0.0.2:6390"  # Ray would replace 127.0.0.1 by an outward address.
MACHINES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:6391",  # It reports that reports are off.
}
HIDING = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'


def start(folder, name, hidden, *command, **options):
    hiding = ["unshare", "-m", "bash", "-c", HIDING, "_", *(folder / each for each in hidden), "--"]
    environment = os.environ | {"FEDCL_CACHE_DIR": str(folder / f"cache-{name}")}
    with (folder / f"{name}.log").open("w") as log:
        return subprocess.Popen(
            [*hiding, sys.executable, *command], stdout=log, stderr=log, env=environment, **options
        )


def start_machine(folder, name, hidden, *options):
    small = ["--object-store-memory=100000000", "--disable-usage-stats", "--block"]
    machine = start(folder, name, hidden, "-m", "ray.scripts.scripts", "start", *small, *options)
    wait_for(lambda: "runtime started" in (folder / f"{name}.log").read_text(), machine)
    return machine


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


def switch_off(machine):
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(machine.pid)
        for process in [top, *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def main(folder, home):
    os.environ |= home | MACHINES | {"RAY_TMPDIR": home["HOME"]}
    joining = f"--address={ADDRESS}", "--num-cpus=1"
    layout = {
        "head": (["a", "b"], "--head", "--port=6390", "--num-cpus=0", "--include-dashboard=false"),
        "gpu": (["a"], *joining, "--num-gpus=1"),
        "only-a": (["b", "runs"], *joining),
        "both": ([], *joining),
    }
    processes = {}
    try:
        for number, (name, options) in enumerate(layout.items(), start=2):
            own_address = f"--node-ip-address=127.0.0.{number}"
            processes[name] = start_machine(folder, name, *options, own_address)
        run = ["run", folder / "study.toml", "--out", folder / "runs/out", "--ray-address", ADDRESS]
        study = processes["study"] = start(folder, "study", ["a", "b"], "-m", "fedcl", *run)
        wait_for(lambda: list(folder.glob("runs/out/sites/b/checkpoint-*")), study)
        switch_off(processes["gpu"])
        return study.wait(400)
    finally:
        for process in processes.values():
            switch_off(process)


if __name__ == "__main__":
    with ray_environment() as private_home:
        sys.exit(main(Path(sys.argv[1]), private_home))
