"""The membership tests at one hospital, on the models that its client has kept."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedcl.deployment.kept_models import KeptModels
from fedcl.deployment.kit import Kit
from fedcl.deployment.reception import open_site
from fedcl.deployment.site_files import read_site_files
from fedcl.errors import FedclError
from fedcl.leakage.trials import run_trials
from fedcl.learning.tasks import make_task


def measure_at_site(kit: Kit, site_files: Sequence[Path], patients: int) -> pd.DataFrame:
    site = open_site(kit, read_site_files(kit, site_files))
    trials = [
        trial
        for trial in KeptModels(kit.models).trials()
        if site.holds(trial.request.sources[0], make_task(trial.request.architecture))
    ]
    if not trials:
        raise FedclError(f"{kit.path}: it keeps no model that was trained on the present data")
    return run_trials(site, trials, patients)
