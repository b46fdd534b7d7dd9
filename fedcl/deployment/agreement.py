"""Finding out, before any training, whether the sites and the study fit together."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from fedcl.config.study import NamedStudy
from fedcl.data.tables import name_key
from fedcl.errors import ConfigError
from fedcl.federation.permissions import CORESETS, objections
from fedcl.federation.plan import Plan
from fedcl.federation.protocol import Description, Identity
from fedcl.learning.strategy import Recipe, Replay
from fedcl.learning.task import Task
from fedcl.learning.tasks import make_task

_NEARLY_THE_SAME = 0.85
_DIFFERENCES = {
    "labels": "has another vocabulary of labels",
    "preprocessing": "prepares its inputs differently",
    "model": "builds the model with other tensors",
}


def check_identity(name: str, identity: Identity) -> None:
    if identity.name != name:
        raise ConfigError(f"the holder of the key of {name!r} claims to be {identity.name!r}")
    if identity.version != version("fedcl"):
        raise ConfigError(
            f"site {name!r} runs fedcl {identity.version!r}, the coordinator {version('fedcl')!r}"
        )


def check_permissions(
    plans: Sequence[Plan], identities: Mapping[str, Identity], task: Task
) -> None:
    for plan in plans:
        for site, recipes, sends in _needs(plan, task.kind_of_weights):
            if identity := identities.get(site):
                for objection in objections(identity.methods, identity.kinds, recipes, sends):
                    raise ConfigError(f"strategy {plan.strategy!r}: site {site!r} {objection}")


def _needs(plan: Plan, weights: str) -> Iterator[tuple[str, Sequence[Recipe], str]]:
    """Each site that the plan asks, with what it is to run and to send."""
    for visit in plan.visits:
        yield visit.node, visit.recipes, weights
        for node, rehearsal in visit.rehearsals:
            yield (
                node,
                (CORESETS, *(rehearsal.recipes if isinstance(rehearsal, Replay) else ())),
                weights,
            )
        # The last hand-over is for a hospital that may join later, and can be done without.
        for recipe in visit.handovers if visit is not plan.visits[-1] else ():
            yield from ((visit.node, [recipe], kind) for kind in recipe.build().passes_on or [""])


def check_descriptions(study: NamedStudy, sites: Mapping[str, Description]) -> None:
    task = make_task(study.model.architecture)
    expected = task.contract()
    labels = {
        name_key(label): label
        for label in (*(own for site in sites.values() for own in site.labels), *task.vocabulary)
    }
    meant = set(map(name_key, (*task.vocabulary, *study.deployment.own_labels)))
    for name, site in sites.items():
        for part, difference in _DIFFERENCES.items():
            if site.contract.get(part) != expected[part]:
                raise ConfigError(
                    f"site {name!r} {difference} than the coordinator; "
                    "install the same versions of fedcl and timm at both"
                )
        own = {name_key(label): label for label in site.labels}
        for key in sorted(own.keys() - meant):
            if near := difflib.get_close_matches(key, labels.keys() - own, 1, _NEARLY_THE_SAME):
                raise ConfigError(
                    f"site {name!r} has the label {own[key]!r}, nearly {labels[near[0]]!r}. "
                    "If they are one, the site can say so under [labels.synonyms]; if not, list "
                    "it in own_labels under [deployment]"
                )
