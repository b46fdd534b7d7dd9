"""Readers and strategies are found by entry point, the built-in ones like anyone's."""

import inspect
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from fedcl.errors import ConfigError, suggestion
from fedcl.hashing import digest

_GROUPS = {"reader": "fedcl.readers", "strategy": "fedcl.strategies"}


@cache
def load_plugin(kind: Literal["reader", "strategy"], name: str) -> Any:
    installed = entry_points(group=_GROUPS[kind])
    if name not in installed.names:
        raise ConfigError(f"unknown {kind} {name!r}; {suggestion(name, installed.names)}")
    return installed[name].load()


def plugin_names(kind: Literal["reader", "strategy"], *, built_in: bool = False) -> list[str]:
    installed = entry_points(group=_GROUPS[kind])
    return [entry.name for entry in installed if entry.module.startswith("fedcl.") or not built_in]


def source_digest(plugin: type) -> str | None:
    """Of the files that define a class outside fedcl. The protocol's version covers fedcl's own."""
    files = [
        file
        for parent in plugin.__mro__
        if not parent.__module__.startswith("fedcl.")
        and (file := getattr(inspect.getmodule(parent), "__file__", None))
    ]
    return digest([Path(file).read_bytes().hex() for file in files]) if files else None
