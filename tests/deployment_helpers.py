"""A real deployment in processes of its own, set up with the commands that users type."""

import os
import socket
import subprocess
import sys
import time

from helpers import write_toml
from rich.console import Console
from typer.testing import CliRunner

from fedcl.cli import app
from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.kit import Kit
from fedcl.deployment.run import run_deployed


def fedcl(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Deployment:
    def __init__(self, folder, sites, host="127.0.0.1"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"{host}:{probe.getsockname()[1]}"
        self.folder, self.processes = folder, {}
        self.environment = os.environ | {"no_proxy": host, "NO_PROXY": host}
        names = [option for site in sites for option in ("--site", site["name"])]
        assert (
            fedcl("deploy", "init", folder / "hub", "--address", self.address, *names).exit_code
            == 0
        )
        self.coordinator, self.kits = Coordinator(folder / "hub"), {}
        for site in sites:
            name = site["name"]
            self.kits[name] = Kit((folder / "hub/kits" / name).rename(folder / f"kit-{name}"))
            write_toml(self.kits[name].path / "site.toml", site)
            assert fedcl("site", "key", self.kits[name].path).exit_code == 0
            self.admit(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def admit(self, name):
        admitted = fedcl("deploy", "admit", self.coordinator.path, name, self.kits[name].public_key)
        assert admitted.exit_code == 0, admitted.output

    def start(self, name, *arguments, prefix=(), python=("-m", "fedcl")):
        with self.log(name).open("a") as log:
            command = list(map(str, [*prefix, sys.executable, *python, *arguments]))
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, env=self.environment
            )

    def start_server(self, **options):
        self.start("server", "server", "start", self.coordinator.path, **options)

    def start_site(self, name, **options):
        kit = self.kits[name].path
        self.start(name, "site", "start", kit, kit / "site.toml", **options)

    def log(self, name):
        return self.folder / f"{name}.log"

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def run(self, study, out, **options):
        study = study | {"deployment": {"wait_hours": 0.03} | study.get("deployment", {})}
        file = write_toml(self.folder / "study.toml", study)
        return run_deployed(
            self.coordinator, file, out, **{"console": Console(quiet=True)} | options
        )
