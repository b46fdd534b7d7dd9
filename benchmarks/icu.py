"""The ICU task beside plain alternatives.

It reads PhysioNet 2012 from FEDCL_TEST_DATA/physionet2012, or else generates synthetic records.
"""

import os
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.timing import Row, race
from fedcl.config.models import SeriesModel
from fedcl.config.site import SiteConfig
from fedcl.config.study import ICU_TRAINING
from fedcl.data.cache import CACHE_VARIABLE
from fedcl.data.events import HOURS
from fedcl.federation.holding import Holding
from fedcl.learning.device import find_device
from fedcl.learning.icu import IcuMortality
from fedcl.learning.optimiser import make_optimiser
from fedcl.learning.posterior import BayesianModel, Prior
from fedcl.learning.task import Batch
from fedcl.sites.synthetic_icu import write_physionet2012

TASK = IcuMortality(SeriesModel())


def training_step(device: torch.device) -> tuple[float, float]:
    """A whole step on 64 stays: the forward and backward passes, and the same fused Adam."""
    inputs = torch.randn(64, HOURS, 2 * len(TASK.variables), device=device)
    batch = Batch(inputs, (torch.rand(64, 1, device=device) < 0.14).float())
    bayesian = TASK.build_model(1).to(device)
    assert isinstance(bayesian, BayesianModel)
    elbo = TASK.objective(bayesian, 3000, Prior(bayesian.first_prior))
    plain = IcuMortality(SeriesModel(name="lstm")).build_model(1).to(device)

    def stepper(model: nn.Module, loss: Callable[[], Tensor]) -> Callable[[], None]:
        optimiser = make_optimiser(model, ICU_TRAINING)

        def step() -> None:
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()

        return step

    cross_entropy = nn.BCEWithLogitsLoss()
    return race(
        stepper(bayesian, lambda: elbo(batch)[1]),
        stepper(plain, lambda: cross_entropy(plain(inputs), batch.targets)),
        rounds=300,
    )


def ingest(folder: Path, scratch: Path) -> tuple[float, float]:
    """From the records to hourly, forward-filled values and masks, with an empty cache."""
    caches = (scratch / f"cache-{number}" for number in count())

    def ours() -> None:
        os.environ[CACHE_VARIABLE] = str(next(caches))
        Holding(SiteConfig(name="bench", reader="physionet2012", path=folder), TASK)

    def pandas_loop() -> None:
        files = sorted(folder.glob("set-*/*.txt"))
        names = sorted({name for file in files[:200] for name in pd.read_csv(file)["Parameter"]})
        stays = []
        for file in files:
            record = pd.read_csv(file)
            record = record[record["Value"] != -1]
            hour = record["Time"].str[:2].astype(int).clip(upper=HOURS - 1)
            grid = record["Value"].groupby([hour, record["Parameter"]]).last().unstack()
            grid = grid.reindex(index=range(HOURS), columns=names)
            stays.append(np.hstack([grid.ffill().fillna(0), grid.notna()]))
        np.stack(stays)

    return race(ours, pandas_loop, rounds=1)


def unpacked_records(scratch: Path) -> Path:
    folder, real = scratch / "records", os.environ.get("FEDCL_TEST_DATA")
    if not real:
        print("FEDCL_TEST_DATA is not set, so the 8,000 records are synthetic.")
        write_physionet2012(folder, stays=8000)
        return folder
    shutil.copytree(Path(real, "physionet2012"), folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    for archive in folder.glob("set-*.tar.gz"):
        shutil.unpack_archive(archive, folder, filter="data")
    return folder


def blstm_step(scratch: Path) -> list[Row]:
    device = find_device()
    return [Row("blstm-step", device.type, "plain LSTM", "tuned", *training_step(device))]


def icu_ingest(scratch: Path) -> list[Row]:
    times = ingest(unpacked_records(scratch), scratch)
    return [Row("icu-ingest", "cpu", "pandas loop", "default", *times)]
