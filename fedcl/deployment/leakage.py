"""The membership tests at one hospital, on the models that its client has kept."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedcl.config.policy import Policy
from fedcl.deployment.kept_models import KeptModels
from fedcl.deployment.kit import Kit
from fedcl.deployment.site_files import read_site_files
from fedcl.errors import FedclError
from fedcl.federation.site import Site
from fedcl.leakage.trials import run_trials
from fedcl.learning.tasks import make_task


def measure_at_site(kit: Kit, site_files: Sequence[Path], patients: int) -> pd.DataFrame:
    configs = read_site_files(kit, site_files)
    # Nothing leaves, so a budget that was set since need not hide the earlier models.
    policy = (configs[0].policy or Policy()).model_copy(update={"epsilon": None})
    site = Site(configs[0].name, configs, kit.state, policy, kit.ledger)
    trials = [
        trial
        for trial in KeptModels(kit.models).trials()
        if site.holds(trial.request.sources[0], make_task(trial.request.architecture))
    ]
    if not trials:
        raise FedclError(f"{kit.path}: it keeps no model that was trained on the present data")
    return run_trials(site, trials, patients)
