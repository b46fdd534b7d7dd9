"""Downloading PhysioNet 2012 from a server on loopback."""

import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from icu_helpers import stays_of
from typer.testing import CliRunner

from fedcl.cli import app
from fedcl.sites.synthetic_icu import write_physionet2012


@pytest.fixture
def download(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    mirror = tmp_path / "mirror"
    write_physionet2012(mirror, stays=5)
    shutil.make_archive(mirror / "set-a", "gztar", mirror, "set-a")
    handler = partial(SimpleHTTPRequestHandler, directory=mirror)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        command = ["download", "physionet2012", str(tmp_path / "data")]
        command += ["--url", f"http://127.0.0.1:{server.server_port}/"]
        yield lambda sets: CliRunner().invoke(app, [*command, "--sets", sets])
        server.shutdown()


def test_a_download_is_a_site_and_is_not_repeated(download, tmp_path):
    assert "Silva et al." in download("a").output
    assert len(stays_of({"reader": "physionet2012", "path": tmp_path / "data"}).rows) == 5
    shutil.rmtree(tmp_path / "mirror")
    assert download("A").output.count("Kept") == 2


@pytest.mark.parametrize("name", ["set-a.tar.gz", "Outcomes-a.txt"])
@pytest.mark.parametrize("fault", ["absent", "login page", "cut off"])
def test_a_bad_file_is_named_and_not_kept(name, fault, download, tmp_path):
    path = tmp_path / "mirror" / name
    content = path.read_bytes()
    path.write_bytes(b"<html>" if fault == "login page" else content[: len(content) // 20])
    if fault == "absent":
        path.unlink()
    result = download("a")
    assert (result.exit_code, name in result.output) == (1, True)
    assert not (tmp_path / "data" / name).exists()
