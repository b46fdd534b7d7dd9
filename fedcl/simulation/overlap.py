"""Sites cut from one data set must share no patient, or one trains on another's test split."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedcl.config.study import Study
from fedcl.data.cohort import Cohort
from fedcl.errors import ConfigError, DataError
from fedcl.federation.holding import read_cohort
from fedcl.learning.tasks import make_task

_BUT_THE_EPISODE: dict[str, Any] = {"name": True, "hospital": True, "select": {"episode"}}
_OTHER_WAYS = {
    "cxr": "So does one_view_per_patient = true for a PA and an AP site",
    "icu": "Only sites that differ in nothing but their episode may share patients",
}


def refuse_shared_patients(study: Study) -> None:
    """Only a simulation can check this, as it may read every site's table."""
    task = make_task(study.model.architecture)
    readers = Counter(site.reader for site in study.sites)
    homes = Counter(site.home for site in study.sites)
    owners: dict[object, tuple[str, str]] = {}
    for site in study.sites:
        if readers[site.reader] == homes[site.home] == 1:
            continue
        try:
            cohort = read_cohort(site, task)
        except DataError:
            continue  # The site will report it.
        shared: dict[str, set[str]] = {}
        # Episodes of one population draw the same splits, so they may share patients, not stays.
        family = (
            site.model_dump_json(exclude=_BUT_THE_EPISODE) if site.select.episode else site.name
        )
        for patient, trait, is_stay in _traits(cohort, site.home):
            owner, its_family = owners.setdefault(trait, (site.name, family))
            if owner != site.name and (is_stay or its_family != family):
                shared.setdefault(owner, set()).add(patient)
        if shared:
            owner, patients = next(iter(shared.items()))
            raise ConfigError(
                f"sites {owner!r} and {site.name!r} share {len(patients)} patients of {site.path}. "
                "Give each patient to one site: under [select], part = [k, n] does. "
                + _OTHER_WAYS[study.task]
            )


def _traits(cohort: Cohort, home: str) -> Iterator[tuple[str, object, bool]]:
    """What shows a patient to be the same. An id alone does not: two hospitals both have a 1."""
    patients = cohort.rows["patient"].tolist()
    for patient in patients:
        yield patient, (cohort.source, patient), False
        yield patient, (home, patient), False
    if "stay" in cohort.rows:
        for patient, stay in zip(patients, cohort.rows["stay"], strict=True):
            yield patient, (cohort.source, "stay", stay), True
    if "path" in cohort.rows:
        for patient, path in zip(patients, cohort.rows["path"], strict=True):
            yield patient, path, False
            yield patient, (Path(path).parent, patient), False
