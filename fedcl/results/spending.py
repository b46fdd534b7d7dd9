"""What a private study spends at each site."""

from collections.abc import Sequence

import pandas as pd

from fedcl.config.study import NamedStudy
from fedcl.federation.budget import releases_at
from fedcl.federation.plan import Plan
from fedcl.privacy.accounting import epsilon_of


def spending(study: NamedStudy, plans: Sequence[Plan]) -> pd.DataFrame:
    """`epsilon` is that of one model, and `study_epsilon` that of all strategies and seeds."""
    if not study.privacy:
        return pd.DataFrame()
    delta, rows = study.privacy.delta, []
    for site in study.site_names:
        total = epsilon_of(releases_at(site, study, plans, len(study.seeds)), delta)
        for plan in plans:
            own = (visit.protection for visit in plan.visits if visit.node == site)
            trainings = [each.releases["gradient"] for each in own if each]
            rows.append(
                {
                    "strategy": plan.strategy,
                    "site": site,
                    "epsilon": epsilon_of(releases_at(site, study, [plan]), delta),
                    "delta": delta,
                    "noise_multiplier": trainings[0].noise if trainings else None,
                    "sampling_rate": study.privacy.sampling_rate,
                    "steps": sum(release.steps for release in trainings),
                    "study_epsilon": total,
                }
            )
    return pd.DataFrame(rows)
