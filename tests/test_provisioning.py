"""The coordinator's folder, kits, keys and the audit log."""

import json
import os

import pytest
from deployment_helpers import Deployment, fedcl
from helpers import write_table_site
from hypothesis import given
from hypothesis import strategies as st

from fedcl.deployment.audit import AuditError, AuditLog
from fedcl.hashing import digest


@pytest.fixture
def deployment(tmp_path):
    return Deployment(tmp_path, [write_table_site(tmp_path, "St. Anna", patients=2)])


def filled(path, count=4):
    log = AuditLog(path)
    for number in range(count):
        log.append("in", "train", bytes(number))
    return path.read_text().splitlines(keepends=True)


def test_secrets_stay_where_they_were_made(deployment):
    hub, kit = deployment.coordinator, deployment.kits["St. Anna"]
    private = [
        path
        for path in deployment.folder.rglob("*.*")
        if path.is_file() and b"PRIVATE" in path.read_bytes()
    ]
    assert sorted(private) == [hub.private_key, kit.private_key]
    assert not any(path.stat().st_mode & 0o077 for path in (hub.path, *private))
    key = kit.private_key.read_bytes()
    shown = fedcl("site", "key", kit.path).output
    assert kit.private_key.read_bytes() == key
    assert hub.admit("St. Anna", kit.public_key) in shown
    assert (
        "must never leave" in fedcl("deploy", "admit", hub.path, "St. Anna", kit.private_key).output
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["deploy", "init", "hub", "--address", "example.org:1"], "not empty"),
        (["deploy", "init", "new", "--address", "https://example.org"], "a host and a port"),
        (["deploy", "init", "new", "--address", "a:1", "--site", "../x"], "cannot name a folder"),
        (["deploy", "kit", "hub", "st. anna"], "only in letter case"),
        (["deploy", "revoke", "hub", "St Anna"], "did you mean 'St. Anna'"),
        (["deploy", "admit", "hub", "St. Anna", "hub/server.crt"], "not the .pub file"),
        (["server", "status", "."], "not a coordinator's folder"),
        (["site", "audit", "hub"], "not a kit"),
    ],
)
def test_mistakes_are_named(arguments, cause, deployment, monkeypatch):
    monkeypatch.chdir(deployment.folder)
    result = fedcl(*arguments)
    assert (result.exit_code, cause in result.output) == (1, True)
    assert not (deployment.folder / "new").exists()


def test_a_name_keeps_its_key_until_it_is_revoked(deployment):
    hub, kit = deployment.coordinator.path, deployment.kits["St. Anna"]
    kit.private_key.unlink()
    kit.make_key()
    assert (
        "revoke that one first" in fedcl("deploy", "admit", hub, "St. Anna", kit.public_key).output
    )
    fedcl("deploy", "revoke", hub, "St. Anna")
    assert "St. Anna: not admitted" in fedcl("server", "status", hub).output
    deployment.admit("St. Anna")


def rehashed(line):
    entry = json.loads(line) | {"bytes": 99}
    del entry["hash"]
    return json.dumps(entry | {"hash": digest(entry)}) + "\n"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda lines: [lines[0], lines[1].replace("train", "other"), *lines[2:]], "line 2"),
        (lambda lines: [lines[0], rehashed(lines[1]), *lines[2:]], "line 3"),
        (lambda lines: [*lines[:3], rehashed(lines[3])], "line 4"),
        (lambda lines: [lines[0], *lines[2:]], "line 2"),
        (lambda lines: lines[::-1], "line 1"),
        (lambda lines: lines[:3], "ends after 3 of 4"),
    ],
)
def test_an_edited_audit_log_is_noticed_and_stops_the_site(edit, cause, deployment):
    kit = deployment.kits["St. Anna"]
    lines = filled(kit.audit_log)
    assert "intact; entry 4" in fedcl("site", "audit", kit.path).output
    kit.audit_log.write_text("".join(edit(lines)))
    for command in ["audit", kit.path], ["start", kit.path, kit.path / "site.toml"]:
        result = fedcl("site", *command)
        assert (result.exit_code, cause in result.output) == (1, True)


@given(st.data())
def test_any_changed_character_is_noticed(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("log") / "audit.jsonl"
    text = "".join(filled(path, 2))
    place = data.draw(st.integers(0, len(text) - 1))
    path.write_text(text[:place] + ("7" if text[place] != "7" else "8") + text[place + 1 :])
    with pytest.raises(AuditError):
        list(AuditLog(path).entries())


def test_a_kill_or_a_full_disk_leaves_the_log_intact(tmp_path, monkeypatch):
    path = tmp_path / "audit.jsonl"
    lines = filled(path, 2)
    path.write_text("".join(lines) + lines[1][:30])
    log = AuditLog(path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):  # noqa: PT012
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("full")))
        log.append("out", "trained", b"")
    log.append("out", "trained", b"")
    assert [entry["number"] for entry in AuditLog(path).entries()] == [1, 2, 3]
