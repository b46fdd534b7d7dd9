"""What a private study spends at each site, against what the site allows."""

from collections.abc import Iterator, Mapping, Sequence

from fedcl.config.study import NamedStudy
from fedcl.errors import ConfigError
from fedcl.federation.plan import Plan
from fedcl.federation.protocol import Description
from fedcl.privacy.accounting import Release, epsilon_of


def releases_at(
    site: str, study: NamedStudy, plans: Sequence[Plan], seeds: int = 1
) -> list[Release]:
    """At the site's whole hospital. Steps that strategies share are released once."""
    homes = {each.name: each.home for each in study.sites}

    def identified(plan: Plan) -> Iterator[tuple[object, Release]]:
        for visit in (visit for visit in plan.visits if homes[visit.node] == homes[site]):
            for protection in filter(None, (visit.protection, visit.handover_protection)):
                for purpose, release in protection.releases.items():
                    step = visit.lineage, repr(visit.handovers) * (purpose == "fisher")
                    yield (purpose, release, visit.node if purpose == "centre" else step), release

    return list(dict(each for plan in plans for each in identified(plan)).values()) * seeds


def check_budgets(
    study: NamedStudy, plans: Sequence[Plan], sites: Mapping[str, Description]
) -> None:
    """The site itself also counts what earlier studies have spent."""
    for name, site in sites.items():
        if not site.budget:
            continue
        epsilon, delta = site.budget
        if not study.privacy:
            raise ConfigError(
                f"site {name!r} demands differential privacy, and allows an epsilon of {epsilon:g} "
                "in all; set epsilon under [privacy] in the study"
            )
        if study.evaluation.split != "test":
            raise ConfigError(
                f"site {name!r} demands differential privacy, so it gives no validation scores: "
                "under another seed, it trains on those patients"
            )
        if (
            total := epsilon_of(releases_at(name, study, plans, len(study.seeds)), delta)
        ) > epsilon:
            raise ConfigError(
                f"the study's strategies and seeds together would spend an epsilon of {total:.2f} "
                f"at site {name!r}, which allows {epsilon:g}; lower [privacy] epsilon, or run fewer"
            )
