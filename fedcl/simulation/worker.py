"""A process on one of Ray's machines, which answers for the sites whose data is there."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import ray
import torch
from flwr.app import Context, Message

from fedcl.config.study import Study
from fedcl.data.cache import CACHE_VARIABLE, cache_folder
from fedcl.federation.site import Site
from fedcl.plugins import load_plugin_files
from fedcl.simulation.apps import client_app, partition_of
from fedcl.simulation.nodes import Node, logged_failure
from fedcl.simulation.overlap import refuse_shared_patients


class Survey(NamedTuple):
    version: str
    served: frozenset[int]
    """The numbers of the nodes whose files this machine has."""


class Worker:
    def __init__(
        self, nodes: Sequence[Node], threads: int, is_remote: bool, cache: str | None
    ) -> None:
        """`cache` is the folder that the user chose, unless this machine has its own choice."""
        torch.set_num_threads(threads)
        if cache:
            os.environ.setdefault(CACHE_VARIABLE, cache)
        self._is_remote = is_remote
        self._nodes, self._app = nodes, client_app(self._site)
        self._opened: dict[int, Site] = {}

    def survey(self) -> Survey:
        """On the user's own machine, a site says itself which file it lacks."""
        served = (
            number
            for number, node in enumerate(self._nodes)
            if not self._is_remote or all(map(_is_there, node.files))
        )
        return Survey(version("fedcl"), frozenset(served))

    def check(self, study: Study) -> None:
        """The machine that started the study may not have the data to do this."""
        load_plugin_files(study.plugins)
        refuse_shared_patients(study)

    def answer(self, message: Message, context: Context) -> tuple[Message, str | None]:
        """The reply, and what whoever started the study may know of a failure."""
        reply, site = self._app(message, context), self._site(context)
        if site.state.last_error and self._is_remote:  # Its text can name a patient.
            return reply, f"Its log is {site.state.log} on {ray.util.get_node_ip_address()}."
        return reply, logged_failure(site)

    def tidy(self) -> None:
        for site in self._opened.values():
            site.state.forget_finished()

    def _site(self, context: Context) -> Site:
        """Kept open, so that it keeps its index between messages."""
        if (number := partition_of(context)) not in self._opened:
            node = self._nodes[number]
            if not node.folder.parent.is_dir():  # The run folder is on no shared disk.
                node = replace(node, folder=cache_folder("site", str(node.folder)))
            self._opened[number] = node.open()
        return self._opened[number]


def _is_there(path: Path) -> bool:
    """An empty folder is only the place where a disk would be mounted."""
    try:
        return path.is_file() or any(path.iterdir())
    except OSError:
        return False
