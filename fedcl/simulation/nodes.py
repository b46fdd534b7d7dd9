"""The nodes of a simulated federation, and running them in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fedcl.config.site import SiteConfig
from fedcl.config.study import Study
from fedcl.federation.protocol import POOL
from fedcl.federation.site import Site
from fedcl.plugins import load_plugin_files


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    data: tuple[SiteConfig, ...]
    folder: Path
    plugins: tuple[Path, ...] = ()
    """The study's, which a simulation may run at every site."""

    def open(self) -> Site:
        load_plugin_files(self.plugins)
        policy = next((site.policy for site in self.data if site.name == self.name), None)
        return Site(self.name, self.data, self.folder, policy)

    @property
    def files(self) -> list[Path]:
        """What a machine must have to serve it."""
        return [*self.plugins, *(path for site in self.data for path in (site.path, *site.plugins))]


class Federation(NamedTuple):
    """What an engine gives a study."""

    send: Callable[[Node, bytes], bytes]
    failure: Callable[[Node], str | None]
    """The server hears only a code, but whoever simulates a site may read its log."""
    at_once: int = 1
    """How many requests keep all its workers busy."""


def make_nodes(study: Study, folder: Path, *, with_pool: bool) -> list[Node]:
    def at_the_hospital_of(site: SiteConfig) -> tuple[SiteConfig, ...]:
        return tuple(other for other in study.sites if other.home == site.home)

    nodes = [
        Node(site.name, at_the_hospital_of(site), folder / site.name, study.plugins)
        for site in study.sites
    ]
    return [*nodes, Node(POOL, study.sites, folder / POOL, study.plugins)] if with_pool else nodes


def logged_failure(site: Site) -> str | None:
    state = site.state
    return state.last_error and f"Its log, {state.log}, says:\n{state.last_error}"


def inline_federation(nodes: Sequence[Node]) -> Federation:
    sites = {node: node.open() for node in nodes}
    return Federation(
        lambda node, message: sites[node].handle(message), lambda node: logged_failure(sites[node])
    )
