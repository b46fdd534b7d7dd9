"""Readers, strategies and models are found by entry point, or in a file that the user names."""

import inspect
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from fedcl.errors import ConfigError, suggestion
from fedcl.hashing import digest

Kind = Literal["reader", "strategy", "model", "example"]
_PLURALS: dict[Kind, str] = {
    "reader": "readers",
    "strategy": "strategies",
    "model": "models",
    "example": "examples",
}
_from_files: dict[tuple[Kind, str], tuple[Any, str]] = {}
"""Each with the digest of its file."""


def load_plugin_files(paths: Iterable[Path]) -> None:
    """Runs each file, and takes what its READERS, STRATEGIES and MODELS name.

    Only a file on this machine's own disk names such a path. No message does.
    """
    for path in paths:
        try:
            module = _run(path, code := path.read_bytes())
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror} (under plugins)") from None
        tables = {kind: vars(module).get(name.upper(), {}) for kind, name in _PLURALS.items()}
        if not any(tables.values()) or not all(isinstance(each, dict) for each in tables.values()):
            raise ConfigError(f"{path}: expected a dict named STRATEGIES, READERS or MODELS")
        for kind, table in tables.items():
            for name, plugin in table.items():
                if (name := str(name).lower()) in _installed(kind).names:
                    raise ConfigError(f"{path}: there is a {kind} named {name!r} already")
                if not callable(plugin) or (kind == "strategy" and not hasattr(plugin, "Options")):
                    expected = "subclass of Strategy" if kind == "strategy" else "function"
                    raise ConfigError(f"{path}: the {kind} {name!r} is not a {expected}")
                _from_files[kind, name] = plugin, digest(code.hex())


@cache
def _run(path: Path, code: bytes) -> ModuleType:
    module = ModuleType(f"fedcl_plugin_{digest(str(path))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(code, path, "exec"), vars(module))
    except Exception as error:  # The user's code may raise anything.
        places = [
            each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)
        ]
        line = f"line {places[-1].lineno}: " if places else ""
        raise ConfigError(f"{path}: {line}{type(error).__name__}: {error}") from None
    return module


@cache
def _installed(kind: Kind) -> EntryPoints:
    return entry_points(group=f"fedcl.{_PLURALS[kind]}")


def load_plugin(kind: Kind, name: str) -> Any:
    if (kind, name) in _from_files:
        return _from_files[kind, name][0]
    if name not in _installed(kind).names:
        raise ConfigError(f"unknown {kind} {name!r}; {suggestion(name, plugin_names(kind))}")
    return _installed(kind)[name].load()


def plugin_names(kind: Kind, *, built_in: bool = False) -> list[str]:
    if built_in:
        return [entry.name for entry in _installed(kind) if entry.module.startswith("fedcl.")]
    return [*(entry.name for entry in _installed(kind)), *(n for k, n in _from_files if k == kind)]


def source_digest(plugin: Any) -> str | None:
    """Of the files that define it outside fedcl. The protocol's version covers fedcl's own."""
    files = [
        file
        for parent in getattr(plugin, "__mro__", [plugin])
        if not parent.__module__.startswith("fedcl.")
        and (file := getattr(inspect.getmodule(parent), "__file__", None))
    ]
    return digest([Path(file).read_bytes().hex() for file in files]) if files else None


def model_source(name: str) -> str | None:
    """None unless the model is a plug-in."""
    if ("model", name) in _from_files:
        return _from_files["model", name][1]
    return source_digest(load_plugin("model", name)) if name in plugin_names("model") else None
