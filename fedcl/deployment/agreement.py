"""Finding out, before any training, whether the sites and the study fit together."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from fedcl.config.study import NamedStudy
from fedcl.data.tables import name_key
from fedcl.errors import ConfigError
from fedcl.federation.permissions import CORESETS
from fedcl.federation.plan import Plan
from fedcl.federation.protocol import Description, Identity
from fedcl.learning.strategy import Recipe, Replay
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


def check_permissions(plans: Sequence[Plan], identities: Mapping[str, Identity]) -> None:
    for plan in plans:
        for site, recipe in _needs(plan):
            methods = identities[site].methods
            if recipe.method not in methods:
                raise ConfigError(
                    f"site {site!r} lacks strategy {plan.strategy!r}, or its policy forbids it"
                )
            if methods[recipe.method] != recipe.source:
                raise ConfigError(f"site {site!r} has other code for strategy {plan.strategy!r}")


def _needs(plan: Plan) -> Iterator[tuple[str, Recipe]]:
    for visit in plan.visits:
        yield from ((visit.node, recipe) for recipe in (*visit.recipes, *visit.handovers))
        for node, rehearsal in visit.rehearsals:
            yield node, Recipe(method=CORESETS, settings={})
            if isinstance(rehearsal, Replay):
                yield from ((node, recipe) for recipe in rehearsal.recipes)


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
