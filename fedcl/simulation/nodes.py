"""The nodes of a simulated federation, and running them in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedcl.config.site import SiteConfig
from fedcl.config.study import Study
from fedcl.errors import ConfigError
from fedcl.federation.holding import read_cohort
from fedcl.federation.protocol import POOL, Link
from fedcl.federation.site import Site
from fedcl.learning.tasks import make_task


@dataclass(frozen=True)
class Node:
    name: str
    data: tuple[SiteConfig, ...]
    folder: Path

    def open(self) -> Site:
        return Site(self.name, self.data, self.folder)


def make_nodes(study: Study, folder: Path, *, with_pool: bool) -> list[Node]:
    nodes = [Node(site.name, (site,), folder / site.name) for site in study.sites]
    return [*nodes, Node(POOL, study.sites, folder / POOL)] if with_pool else nodes


def refuse_shared_patients(study: Study) -> None:
    """Sites cut from one data set must share no patient, or one trains on another's test split."""
    task = make_task(study.task, study.model.architecture)
    paths = [site.path for site in study.sites]
    owners: dict[tuple[Path, str], str] = {}
    for site in study.sites:
        if paths.count(site.path) == 1:
            continue
        patients = read_cohort(site, task).rows["patient"].unique()
        others = [owners.setdefault((site.path, patient), site.name) for patient in patients]
        if shared := [other for other in others if other != site.name]:
            raise ConfigError(
                f"{site.path}: sites {shared[0]!r} and {site.name!r} share "
                f"{shared.count(shared[0])} patients. Under [select], give each its own "
                "part = [k, n], or set one_view_per_patient = true for a PA and an AP site"
            )


def run_inline(nodes: Sequence[Node], conduct: Callable[[Link], None]) -> None:
    sites = {node.name: node.open() for node in nodes}
    conduct(lambda name, message: sites[name].handle(message))
