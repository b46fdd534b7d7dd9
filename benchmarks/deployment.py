"""DenseNet121 from the coordinator to a site and back, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchmarks.timing import Row, seconds
from fedcl.config.models import ImageArchitecture
from fedcl.config.study import VisitSettings
from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.kit import Kit
from fedcl.deployment.link import MailboxLink
from fedcl.federation import protocol
from fedcl.federation.loop import ask
from fedcl.learning.cxr import ChestXray
from fedcl.learning.weights import to_arrays
from fedcl.parcel import Parcel
from fedcl.sites.synthetic_cxr import write_chestxray14

ROUNDS = 3
TASK = ChestXray(ImageArchitecture(image_size=32))
_PROGRAMS = Path(sys.executable).parent
_STOCK_PROJECT = """
[project]
name = "stock"
version = "1.0.0"

[tool.flwr.app]
publisher = "bench"
components = { serverapp = "stock:server", clientapp = "stock:client" }
"""
_STOCK_APP = """
import json, pathlib, time
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
import timm

client = ClientApp()
server = ServerApp()

@client.train()
def train(message, context):
    model = timm.create_model("densenet121", in_chans=1, num_classes=21)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict())}), reply_to=message)

@server.main()
def main(grid, context):
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.2)
    times = []
    for _ in range(ROUNDS):
        model = timm.create_model("densenet121", in_chans=1, num_classes=21)
        arrays = ArrayRecord(model.state_dict())
        started = time.perf_counter()
        message = Message(RecordDict({"arrays": arrays}), nodes[0], "train")
        (reply,) = grid.send_and_receive([message])
        assert len(reply.content["arrays"].to_torch_state_dict()) == len(arrays)
        times.append(time.perf_counter() - started)
    pathlib.Path(RESULT).write_text(json.dumps(times))
"""


def round_trip(scratch: Path) -> list[Row]:
    ours, stock = _fedcl(scratch), _stock_flower(scratch)
    return [Row("round-trip", "cpu", "Flower", "default", ours, stock)]


def _fedcl(scratch: Path) -> float:
    """With TLS, the policy, the gate and the audit log. A resent visit is not trained again."""
    coordinator = Coordinator.create(scratch / "hub", f"127.0.0.1:{_free_port()}", [])
    kit = Kit(coordinator.make_kit("site"))
    kit.make_key()
    coordinator.admit("site", kit.public_key)
    write_chestxray14(scratch / "data", patients=40)
    (scratch / "site.toml").write_text('name = "site"\nreader = "chestxray14"\npath = "data"\n')
    link = MailboxLink(coordinator, wait_hours=0.05, say=print)
    with (
        _running(scratch, "fedcl", "server", "start", coordinator.path),
        _running(scratch, "fedcl", "site", "start", kit.path, "site.toml"),
    ):
        question = protocol.Describe(task="cxr", architecture=TASK.architecture)
        fingerprint = ask(link, "site", Parcel(meta=question.model_dump())).meta["fingerprint"]
        request = protocol.Train(
            **question.model_dump(exclude={"action"}),
            sources=(protocol.Source(site="site", fingerprint=fingerprint),),
            seed=0,
            labels=TASK.vocabulary,
            learned=(),
            settings=VisitSettings(epochs=1),
            recipes=(),
        )
        weights = to_arrays(TASK.build_model(len(TASK.vocabulary)).state_dict())
        message = Parcel({"weights": weights}, request.model_dump(mode="json"))
        ask(link, "site", message)
        return median(seconds(lambda: ask(link, "site", message)) for _ in range(ROUNDS))


def _stock_flower(scratch: Path) -> float:
    """As Flower's tutorials send a model: an array for each tensor. It is spared TLS."""
    app, result, port = scratch / "stock", scratch / "stock.json", _free_port()
    app.mkdir()
    (app / "pyproject.toml").write_text(_STOCK_PROJECT)
    (app / "stock.py").write_text(f"ROUNDS, RESULT = {ROUNDS}, {str(result)!r}\n{_STOCK_APP}")
    connection = f'[superlink.bench]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    (scratch / "config.toml").write_text(f'[superlink]\ndefault = "bench"\n{connection}')
    local = ["--insecure", "--host", "127.0.0.1", "--port"]
    with ExitStack() as stack:
        stack.enter_context(_running(scratch, "flower-superlink", *local, port))
        time.sleep(10)
        node = ["--superlink", f"127.0.0.1:{port}", *local, _free_port()]
        stack.enter_context(_running(scratch, "flower-supernode", *node))
        if stack.enter_context(_running(scratch, "flwr", "run", app, "bench")).wait():
            raise RuntimeError((scratch / "log").read_text())
        deadline = time.monotonic() + 200 * ROUNDS
        while not result.exists() or not result.stat().st_size:
            if time.monotonic() > deadline:
                raise TimeoutError((scratch / "log").read_text())
            time.sleep(1)
    return float(median(json.loads(result.read_text())))


@contextmanager
def _running(
    scratch: Path, program: str, *arguments: object
) -> Iterator["subprocess.Popen[bytes]"]:
    """Importing fedcl has put Flower's switches against outside contact in the environment."""
    environment = os.environ | {
        "FLWR_HOME": str(scratch),
        "PATH": f"{_PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
    }
    command = [str(_PROGRAMS / program), *map(str, arguments)]
    with (
        (scratch / "log").open("a") as log,
        subprocess.Popen(command, cwd=scratch, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
