"""Saving each strategy's final model, with all that is needed to use it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import safetensors.numpy
from scipy.special import expit, logit

from fedcl.config.study import NamedStudy
from fedcl.data.labels import MACRO
from fedcl.federation.loop import VisitResult
from fedcl.federation.start import start_in_words
from fedcl.learning.saved import DESCRIPTION, FORMAT, WEIGHTS
from fedcl.learning.tasks import make_task
from fedcl.results.rendering import render
from fedcl.results.tables import final_visits, routes
from fedcl.results.wording import RESEARCH_USE


def model_files(
    study: NamedStudy, visits: Sequence[VisitResult]
) -> Iterator[tuple[Path, bytes | str]]:
    """File contents by path below `models/`. Sites with models of their own get subfolders."""
    common = {
        "format": FORMAT,
        "use": RESEARCH_USE,
        "task": study.task,
        "architecture": study.model.name,
        "settings": study.model.architecture.model_dump(mode="json"),
        "preprocessing": make_task(study.model.architecture).preprocessing(),
        "privacy": study.privacy and study.privacy.model_dump(),
        "start": start_in_words(study),
    }
    for route in routes(visits):
        for result in {each.visit.number: each for each in final_visits(route).values()}.values():
            stop, name = result.visit.stop, f"{result.plan.strategy}-seed{result.seed}"
            folder = Path(name, stop.site if stop.restart and stop.site else "")
            description = common | _describe(result, [result] if stop.restart else route)
            scores = {
                site: score
                for site, each in result.scores.items()
                for score in each
                if (score.label, score.metric) == (MACRO, "auroc") and score.value is not None
            }
            split = study.evaluation.split
            card = render("model-card.md", name=name, scores=scores, split=split, **description)
            yield folder / "README.md", card
            yield folder / DESCRIPTION, json.dumps(description, indent=2) + "\n"
            yield folder / WEIGHTS, safetensors.numpy.save(dict(result.weights()))


def _describe(result: VisitResult, lineage: Sequence[VisitResult]) -> dict[str, Any]:
    by_site = {site: each.thresholds for site, each in result.details.items() if each.thresholds}
    chosen = {
        label: [logit(own[label]) for own in by_site.values() if label in own]
        for label in result.learned
    }
    return {
        "outputs": result.labels,
        "learned": result.learned,
        "thresholds": {
            label: float(f"{expit(fmean(logits)):.6g}")
            for label, logits in chosen.items()
            if logits
        },
        "site_thresholds": by_site,
        "strategy": result.plan.strategy,
        "privileged": result.plan.privileged,
        "seed": result.seed,
        "visits": [
            {"data": each.visit.stop.sources, "from": each.incoming_digest, "to": each.digest}
            for each in lineage
        ],
        "rehearsals": [
            {"coresets": each.rehearsal.sites, "to": each.digest} for each in result.rehearsed
        ],
    }
