"""The nodes of a simulated federation, and running them in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedcl.config.site import SiteConfig
from fedcl.config.study import Study
from fedcl.federation.protocol import POOL, Link
from fedcl.federation.site import Site
from fedcl.plugins import load_plugin_files


@dataclass(frozen=True)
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


def make_nodes(study: Study, folder: Path, *, with_pool: bool) -> list[Node]:
    def at_the_hospital_of(site: SiteConfig) -> tuple[SiteConfig, ...]:
        return tuple(other for other in study.sites if other.home == site.home)

    nodes = [
        Node(site.name, at_the_hospital_of(site), folder / site.name, study.plugins)
        for site in study.sites
    ]
    return [*nodes, Node(POOL, study.sites, folder / POOL, study.plugins)] if with_pool else nodes


def run_inline(nodes: Sequence[Node], conduct: Callable[[Link], None]) -> None:
    sites = {node.name: node.open() for node in nodes}
    conduct(lambda name, message: sites[name].handle(message))
