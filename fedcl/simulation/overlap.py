"""Sites cut from one data set must share no patient, or one trains on another's test split."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fedcl.config.study import Study
from fedcl.data.cohort import Cohort
from fedcl.errors import ConfigError, DataError
from fedcl.federation.holding import read_cohort
from fedcl.learning.tasks import make_task


def refuse_shared_patients(study: Study) -> None:
    """Only a simulation can check this, as it may read every site's table."""
    task = make_task(study.task, study.model.architecture)
    readers = Counter(site.reader for site in study.sites)
    owners: dict[object, str] = {}
    for site in study.sites:
        if readers[site.reader] == 1:
            continue
        try:
            cohort = read_cohort(site, task)
        except DataError:
            continue  # The site will report it.
        shared: dict[str, set[str]] = {}
        for patient, trait in _traits(cohort):
            if (owner := owners.setdefault(trait, site.name)) != site.name:
                shared.setdefault(owner, set()).add(patient)
        if shared:
            owner, patients = next(iter(shared.items()))
            raise ConfigError(
                f"sites {owner!r} and {site.name!r} share {len(patients)} patients of {site.path}. "
                "Give each patient to one site: under [select], part = [k, n] does, and so does "
                "one_view_per_patient = true for a PA and an AP site"
            )


def _traits(cohort: Cohort) -> Iterator[tuple[str, object]]:
    """What shows a patient to be the same. An id alone does not: two hospitals both have a 1."""
    patients = cohort.rows["patient"].tolist()
    for patient in patients:
        yield patient, (cohort.source, patient)
    if "path" in cohort.rows:
        for patient, path in zip(patients, cohort.rows["path"], strict=True):
            yield patient, path
            yield patient, (Path(path).parent, patient)
