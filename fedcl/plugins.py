"""Readers and strategies are found by entry point, the built-in ones like anyone's."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from fedcl.errors import ConfigError, suggestion

_GROUPS = {"reader": "fedcl.readers", "strategy": "fedcl.strategies"}


@cache
def load_plugin(kind: Literal["reader", "strategy"], name: str) -> Any:
    installed = entry_points(group=_GROUPS[kind])
    if name not in installed.names:
        raise ConfigError(f"unknown {kind} {name!r}; {suggestion(name, installed.names)}")
    return installed[name].load()
