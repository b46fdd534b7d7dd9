"""Flower gives every run an app bundle. fedcl's holds no code, and no site ever installs one."""

import hashlib
import io
import zipfile

_PROJECT = """\
[project]
name = "fedcl-study"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedcl"
components = { serverapp = "installed:app", clientapp = "installed:app" }
"""


def make_bundle() -> bytes:
    """The same bytes on every machine."""
    entry = zipfile.ZipInfo("pyproject.toml")
    entry.create_system = 0
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(entry, _PROJECT)
    return content.getvalue()


BUNDLE_DIGEST = hashlib.sha256(make_bundle()).hexdigest()
