"""`make faults`: studies that are disturbed at a seeded moment, with each site in its own network.

Each must end with the weights of the undisturbed study, having repeated at most one epoch.
"""

import os
import random
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from deployment_helpers import Deployment, fedcl, wait_until
from helpers import run, saved_weights, study_values, write_sites, write_toml

SERVER = "10.77.0.1"
STRATEGY = "ewc+tally"
TRAINING = {"epochs": 8, "plateau_patience": 8}
BATCHES_IN_AN_EPOCH = 3
BATCHES = 2 * 8 * BATCHES_IN_AN_EPOCH
FAULTS = [
    *["kill the server"] * 4,
    *["kill the study"] * 3,
    *["kill a site"] * 4,
    *["kill a SuperNode"] * 4,
    *["cut a link for 10 s"] * 3,
    *["cut a link for 75 s"] * 2,
    *["fill a site's disk"] * 2,
    *["fill the coordinator's disk"] * 2,
]


def shell(*words):
    subprocess.run(list(map(str, words)), check=True)


def small_disk(folder):
    content = {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
    shell("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder)
    for path, data in sorted(content.items()):
        path.mkdir() if data is None else path.write_bytes(data)


@contextmanager
def full(folder):
    with suppress(OSError):
        (folder / "filler").write_bytes(bytes(64 << 20))
    yield
    (folder / "filler").unlink()


class Network(Deployment):
    def __init__(self, folder):
        assert set(psutil.net_if_addrs()) == {"lo"}, "run this with `make faults`"
        shell("ip", "link", "set", "lo", "up")
        shell("ip", "address", "add", f"{SERVER}/32", "dev", "lo")
        policy = {"strategies": ["ewc", "tally"], "min_scored": 1}
        sites = [site | {"policy": policy} for site in write_sites(folder / "data")[:2]]
        super().__init__(folder, sites, SERVER)
        self.tally, self.inside = folder / "tally", {}
        settings = {"training": TRAINING, "strategy": {"tally": {"path": str(self.tally)}}}
        run(folder / "undisturbed", sites, [STRATEGY], **settings)
        study = study_values(["a", "b"], [STRATEGY], **settings, deployment={"wait_hours": 0.05})
        self.study = write_toml(folder / "study.toml", study)
        small_disk(self.coordinator.path)
        self.start_server()
        for number, name in enumerate(self.kits, start=1):
            small_disk(self.kits[name].path)
            self.connect(name, f"10.77.{number}")
            self.start_site(name, prefix=self.inside[name])

    def connect(self, name, subnet):
        holder = self.processes[f"{name}'s network"] = subprocess.Popen(
            ["unshare", "-n", "sleep", "1d"]
        )
        wait_until(lambda: psutil.Process(holder.pid).name() == "sleep")
        inside = self.inside[name] = ["nsenter", "--target", holder.pid, "--net"]
        shell(
            "ip", "link", "add", f"to-{name}", "type", "veth", "peer", "eth0", "netns", holder.pid
        )
        for place, device, host in ([], f"to-{name}", 1), (inside, "eth0", 2):
            shell(*place, "ip", "address", "add", f"{subnet}.{host}/24", "dev", device)
            shell(*place, "ip", "link", "set", device, "up")
        shell(*inside, "ip", "route", "add", "default", "via", f"{subnet}.1")

    def start_study(self, out):
        self.start("study", "server", "run", self.coordinator.path, self.study, "--out", out)

    def strike(self, fault, site):
        if fault == "kill the server":
            self.kill("server")
            self.start_server()
        elif fault == "kill the study":
            self.processes["study"].kill()
        elif fault == "kill a site":
            self.kill(site)
            self.start_site(site, prefix=self.inside[site])
        elif fault == "kill a SuperNode":
            children = psutil.Process(self.processes[site].pid).children()
            next(child for child in children if "spawn_main" in str(child.cmdline())).kill()
        elif fault.startswith("cut"):
            shell("ip", "link", "set", f"to-{site}", "down")
            time.sleep(int(fault.split()[-2]))
            shell("ip", "link", "set", f"to-{site}", "up")
        else:
            with full(self.kits[site].path if "site" in fault else self.coordinator.path):
                time.sleep(8)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("faults")) as network:
        yield network


@pytest.mark.parametrize(("seed", "fault"), list(enumerate(FAULTS)))
def test_a_disturbed_study_ends_with_the_undisturbed_weights(seed, fault, network):
    generator = random.Random(f"{os.environ.get('FEDCL_FAULT_SEED', 0)} {seed}")
    # Half the faults come as a visit ends, when its result is on its way.
    batch = generator.choice(
        [generator.randint(1, BATCHES), generator.choice([BATCHES // 2, BATCHES])]
    )
    site, out = "ab"[batch > BATCHES // 2], network.coordinator.path / f"run-{seed}"
    for kit in network.kits.values():
        for remembered in kit.state.glob("finished-*"):
            remembered.unlink()
    network.tally.write_text("")
    network.start_study(out)
    wait_until(lambda: network.tally.stat().st_size >= batch, seconds=180)
    time.sleep(generator.uniform(0, 0.4))
    network.strike(fault, site)

    if network.processes["study"].wait(300):
        assert fault == "kill the study" or "disk" in fault, network.log("study").read_text()
        network.start_study(out)
        assert network.processes["study"].wait(300) == 0, network.log("study").read_text()
    assert saved_weights(out, STRATEGY) == saved_weights(network.folder / "undisturbed", STRATEGY)
    assert BATCHES <= network.tally.stat().st_size <= BATCHES + BATCHES_IN_AN_EPOCH
    for kit in network.kits.values():
        assert fedcl("site", "audit", kit.path).exit_code == 0
    shell("rm", "-r", out)
