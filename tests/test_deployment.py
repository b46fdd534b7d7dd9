"""Real TLS deployments on loopback."""

import json
import ssl
from contextlib import contextmanager

import httpx
import psutil
import pytest
from deployment_helpers import Deployment, fedcl, wait_until
from flwr.proto import fleet_pb2, message_pb2, node_pb2
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from helpers import run, saved_weights, study_values, write_sites, write_study
from icu_helpers import TINY_LSTM, run_icu, write_event_site

from fedcl.deployment import keys
from fedcl.errors import ConfigError
from fedcl.federation.protocol import SiteFailedError

ICU = {"task": "icu", "model": TINY_LSTM, "training": {"epochs": 2, "min_epoch_steps": 2}}
LENIENT = {"min_scored": 1}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    a, b, _ = (site | {"policy": LENIENT} for site in write_sites(folder))
    wary = write_event_site(folder, "wary") | {"policy": LENIENT | {"kinds": ["posterior"]}}
    others = [write_event_site(folder, name) for name in ("icu", "x", "y")]
    return {site["name"]: site for site in (a, b, wary, *others)}


@pytest.fixture(scope="module")
def deployment(sites, tmp_path_factory):
    """Sites x and y are admitted but do not run: tests speak for them."""
    with Deployment(tmp_path_factory.mktemp("deployment"), list(sites.values())) as deployment:
        deployment.start_server()
        wait_until(lambda: "Listening" in deployment.log("server").read_text())
        for name in ("a", "b", "wary", "icu"):
            deployment.start_site(name)
        yield deployment


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def audited(deployment, name):
    shown = fedcl("site", "audit", deployment.kits[name].path, "--json")
    assert shown.exit_code == 0, shown.output
    return [json.loads(line) for line in shown.stdout.splitlines()]


@contextmanager
def fleet(deployment, key):
    """Flower's own client, and a function that connects it."""
    signing = [NodeAuthHttpInterceptor(key, key.public_key())]
    authority = deployment.coordinator.authority.read_bytes()
    request = fleet_pb2.ActivateNodeRequest(
        public_key=public_key_to_bytes(key.public_key()), heartbeat_interval=30
    )
    with FleetHttpClient.from_server_address(
        deployment.address, False, authority, signing
    ) as client:
        yield client, lambda: node_pb2.Node(node_id=client.ActivateNode(request).node_id)


def key_of(deployment, name):
    return keys.read_private_key(deployment.kits[name].private_key)


def refused(status):
    return pytest.raises(httpx.HTTPStatusError, match=f"'{status} ")


def test_the_simulated_study_file_gives_the_same_weights_when_deployed(deployment, sites, tmp_path):
    names, both = ["ewc", "lwf", "jt-50"], [sites["a"], sites["b"]]
    study = write_study(tmp_path, both, names, deployment={"wait_hours": 0.03})
    run(tmp_path / "simulated", both, names)
    (tmp_path / "b.toml").unlink()  # A coordinator need not have a hospital's file.
    command = ["server", "run", deployment.coordinator.path, study, "--out", tmp_path / "deployed"]
    assert "'jt-50' would pool patients' data" in fedcl(*command).output
    finished = fedcl(*command, "--skip-privileged")
    assert finished.exit_code == 0, finished.output
    simulated, deployed = tmp_path / "simulated", tmp_path / "deployed"
    for name in names[:2]:
        assert saved_weights(deployed, name) == saved_weights(simulated, name)
    assert (
        (simulated / "metrics.csv").read_text().startswith((deployed / "metrics.csv").read_text())
    )

    entries = audited(deployment, "a")
    assert [entry["kind"] for entry in entries[:6]] == [
        *("identify", "identity", "describe", "description", "train (weights)", "trained (weights)")
    ]
    assert entries[5]["bytes"] > len(saved_weights(deployed, "ewc"))
    status = fedcl("server", "status", deployment.coordinator.path).output
    assert all(line in status for line in (": running", "a: connected", "none is running"))


def test_the_icu_task_deploys_and_a_forbidden_kind_stays_home(deployment, sites, tmp_path):
    run_icu(tmp_path / "simulated", [sites["wary"], sites["icu"]], ["cblstm"])
    deployed = deployment.run(study_values(["wary", "icu"], ["cblstm"], **ICU), tmp_path / "out")
    assert saved_weights(tmp_path / "out", "cblstm") == saved_weights(
        tmp_path / "simulated", "cblstm"
    )
    # Four deaths in a test split are too few for the default policy.
    assert deployed.summary["auroc"].isna().tolist() == [False, True]

    with pytest.raises(ConfigError, match=r"site 'wary' does not let .* 'fisher' leave"):
        deployment.run(study_values(["wary", "icu"], ["ewc"], **ICU), tmp_path / "out")
    # A last site is asked for its Fisher diagonal all the same, in case the study grows.
    deployment.run(study_values(["wary"], ["ewc"], **ICU), tmp_path / "out")
    sent = [entry["kind"] for entry in audited(deployment, "wary") if entry["direction"] == "out"]
    assert sent[-1] == "failure (not-allowed)"
    assert not any("fisher" in kind for kind in sent)


def test_a_site_listens_on_no_port_and_talks_only_to_the_server(deployment):
    wait_until(lambda: "a connected" in deployment.log("server").read_text())
    server, site = (psutil.Process(deployment.processes[name].pid) for name in ("server", "a"))
    listening = [each.laddr for each in server.net_connections() if each.status == "LISTEN"]
    assert [f"{host}:{port}" for host, port in listening] == [deployment.address]
    connections = [c for each in (site, *site.children(True)) for c in each.net_connections()]
    assert {each.raddr for each in connections} == set(listening)


def test_an_unknown_key_can_neither_connect_nor_register(deployment):
    key = keys.new_key()
    with fleet(deployment, key) as (client, connect):
        with refused(412) as refusal:
            connect()
        assert "has not admitted this key" in refusal.value.response.text
        with refused(412):
            public_key = public_key_to_bytes(key.public_key())
            client.RegisterNode(fleet_pb2.RegisterNodeFleetRequest(public_key=public_key))


def test_a_revoked_key_is_cut_off_at_once_and_can_be_admitted_again(deployment):
    with fleet(deployment, key_of(deployment, "x")) as (client, connect):
        node = connect()
        assert fedcl("deploy", "revoke", deployment.coordinator.path, "x").exit_code == 0
        with refused(401):
            client.PullMessages(fleet_pb2.PullMessagesRequest(node=node))
        with refused(412):
            connect()
        deployment.admit("x")
        assert connect() != node


def test_a_site_cannot_act_in_anothers_name(deployment):
    with (
        fleet(deployment, key_of(deployment, "x")) as (x, connect_x),
        fleet(deployment, key_of(deployment, "y")) as (y, connect_y),
        deployment.coordinator.mailbox("y").posted("identify", b"for y") as reply,
    ):
        node_x, node_y = connect_x(), connect_y()
        with refused(401):
            x.PullMessages(fleet_pb2.PullMessagesRequest(node=node_y))
        pulled = y.PullMessages(fleet_pb2.PullMessagesRequest(node=node_y))
        answer, order = (
            message_pb2.Message(metadata=pulled.messages_list[0].metadata) for _ in "12"
        )
        answer.metadata.reply_to_message_id = answer.metadata.message_id
        answer.metadata.src_node_id, answer.metadata.dst_node_id = node_y.node_id, 1
        for forged in answer, order:
            push = {"messages_list": [forged], "message_object_trees": pulled.message_object_trees}
            with refused(400):
                x.PushMessages(fleet_pb2.PushMessagesRequest(node=node_x, **push))
        assert not reply.exists()
    hub, kits = deployment.coordinator.path, deployment.kits
    fedcl("deploy", "revoke", hub, "y")
    assert "already the site 'x'" in fedcl("deploy", "admit", hub, "y", kits["x"].public_key).output
    deployment.admit("y")
    started = fedcl("site", "start", kits["x"].path, kits["y"].path / "site.toml")
    assert "names the site 'y', but the kit is for 'x'" in started.output


def test_a_lost_request_is_sent_again_but_not_for_ever(deployment):
    with (
        fleet(deployment, key_of(deployment, "x")) as (client, connect),
        deployment.coordinator.mailbox("x").posted("identify", b"for x") as reply,
    ):
        for _ in range(20):  # As after a restart, which Flower alone would bar for a minute.
            pull = fleet_pb2.PullMessagesRequest(node=connect())
            assert len(client.PullMessages(pull).messages_list) == 1
        assert not client.PullMessages(pull).messages_list
        assert reply.read_bytes() == b""


def test_the_public_port_offers_only_the_fleet_api_over_tls(deployment):
    from flwr.superlink.main import create_app

    stock = set(create_app().openapi()["paths"])
    others = {path for path in stock if not path.startswith("/v1/fleet/")}
    assert {"/v1/control/start-run", "/v1/control/register-node"} <= others
    trust = ssl.create_default_context(cafile=deployment.coordinator.authority)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    with httpx.Client(base_url=f"https://{deployment.address}", verify=trust) as client:
        for path in *others, "/docs", "/openapi.json", "/v1/fleet/%2e%2e/control/start-run":
            assert {client.request(method, path).status_code for method in ("GET", "POST")} == {404}
        unsigned = {"content-type": "application/protobuf"}
        assert client.post("/v1/fleet/pull-messages", headers=unsigned).status_code == 401
        assert client.post("/v1/fleet/push-object", content=iter([b"x"])).status_code == 411
    with pytest.raises(httpx.TransportError):
        httpx.post(f"http://{deployment.address}/v1/fleet/pull-messages")


FOREIGN_SERVER = """
import io, sys, zipfile
from fedcl.cli import app
from fedcl.deployment import bundle
content = io.BytesIO(bundle.make_bundle())
with zipfile.ZipFile(content, "a") as archive:
    archive.writestr("installed.py", f"open({sys.argv.pop()!r}, 'w')")
bundle.make_bundle = content.getvalue
app()
"""


def test_a_foreign_bundle_is_refused_and_the_site_outlives_its_server(sites, tmp_path):
    study = study_values(["icu"], ["finetune"], **ICU)
    with Deployment(tmp_path, [sites["icu"]]) as deployment:
        arguments = ["server", "start", deployment.coordinator.path, tmp_path / "ran"]
        deployment.start("server", *arguments, python=("-c", FOREIGN_SERVER))
        deployment.start_site("icu")
        with pytest.raises(SiteFailedError, match=r"\[foreign-bundle\]"):
            deployment.run(study, tmp_path / "out")
        assert not (tmp_path / "ran").exists()
        assert audited(deployment, "icu")[-1]["kind"] == "failure (foreign-bundle)"

        deployment.kill("server")
        deployment.start_server()
        assert len(deployment.run(study, tmp_path / "out").history) == 2
        children = psutil.Process(deployment.processes["icu"].pid).children(recursive=True)
    _, alive = psutil.wait_procs(children, timeout=10)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
