"""From PhysioNet 2012's records to hourly, forward-filled values and masks, beside a pandas loop.

It reads FEDCL_TEST_DATA/physionet2012, or else generates synthetic records.
"""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.timing import SETUPS, Row, agree, forget_cache, race
from fedcl.config.models import SeriesModel
from fedcl.config.site import SiteConfig
from fedcl.data.events import HOURS
from fedcl.federation.holding import Holding
from fedcl.learning.icu import IcuMortality
from fedcl.sites.synthetic_icu import write_physionet2012


def _hourly(names: list[str], file: Path) -> NDArray[Any]:
    record = pd.read_csv(file)
    record = record[record["Value"] != -1]
    hour = record["Time"].str[:2].astype(int).clip(upper=HOURS - 1)
    grid = record["Value"].groupby([hour, record["Parameter"]]).last().unstack()
    grid = grid.reindex(index=range(HOURS), columns=names)
    return np.hstack([grid.ffill().fillna(0), grid.notna()])


def pandas_loop(folder: Path, *, tuned: bool) -> NDArray[Any]:
    """Tuned, it has a process for each core."""
    files = sorted(folder.glob("set-*/*.txt"))
    names = sorted({name for file in files[:200] for name in pd.read_csv(file)["Parameter"]})
    if not tuned:
        return np.stack([_hourly(names, file) for file in files])
    with ProcessPoolExecutor() as processes:
        return np.stack(list(processes.map(partial(_hourly, names), files, chunksize=100)))


def unpacked_records(scratch: Path) -> Path:
    folder, real = scratch / "records", os.environ.get("FEDCL_TEST_DATA")
    if not real:
        print("  FEDCL_TEST_DATA is not set, so the 8,000 records are synthetic")
        write_physionet2012(folder, stays=8000)
        return folder
    shutil.copytree(Path(real, "physionet2012"), folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    for archive in folder.glob("set-*.tar.gz"):
        shutil.unpack_archive(archive, folder, filter="data")
    return folder


def icu_ingest(scratch: Path) -> list[Row]:
    site = SiteConfig(name="bench", reader="physionet2012", path=unpacked_records(scratch))

    def ours() -> None:
        forget_cache(scratch)
        cohort = Holding(site, IcuMortality(SeriesModel())).cohort
        unread = len(list(site.path.glob("set-*/*.txt"))) - len(cohort.rows)
        agree("records neither read nor dropped", abs(unread - sum(cohort.dropped.values())), 0)

    loops = (partial(pandas_loop, site.path, tuned=tuned) for tuned in SETUPS.values())
    own, *times = race(ours, *loops, rounds=1)
    return [
        Row("icu-ingest", "cpu", "pandas loop", setup, own, time)
        for setup, time in zip(SETUPS, times, strict=True)
    ]
