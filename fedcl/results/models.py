"""Saving each strategy's final model."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import safetensors.numpy

from fedcl.config.study import NamedStudy
from fedcl.federation.loop import VisitResult
from fedcl.learning.tasks import make_task
from fedcl.results.tables import final_visits

FORMAT = 1


def model_files(
    study: NamedStudy, visits: Sequence[VisitResult]
) -> Iterator[tuple[Path, bytes | str]]:
    """File contents by path below `models/`. Sites with models of their own get subfolders."""
    preprocessing = make_task(study.model.architecture).preprocessing()
    for (strategy, seed), group in groupby(visits, lambda each: (each.plan.strategy, each.seed)):
        route = list(group)
        for result in {each.visit.number: each for each in final_visits(route).values()}.values():
            stop = result.visit.stop
            folder = Path(f"{strategy}-seed{seed}", stop.site if stop.restart and stop.site else "")
            lineage = [result] if stop.restart else route
            description = {
                "format": FORMAT,
                "task": study.task,
                "architecture": study.model.name,
                "settings": study.model.architecture.model_dump(mode="json"),
                "outputs": result.labels,
                "learned": result.learned,
                "preprocessing": preprocessing,
                "strategy": strategy,
                "privileged": result.plan.privileged,
                "seed": seed,
                "visits": [
                    {
                        "data": each.visit.stop.sources,
                        "from": each.incoming_digest,
                        "to": each.digest,
                    }
                    for each in lineage
                ],
                "rehearsals": [
                    {"coresets": each.rehearsal.sites, "to": each.digest}
                    for each in result.rehearsed
                ],
            }
            yield folder / "model.json", json.dumps(description, indent=2) + "\n"
            yield folder / "model.safetensors", safetensors.numpy.save(dict(result.weights()))
