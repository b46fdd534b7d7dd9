"""Two synthetic hospitals, written as real files in the MIMIC-III benchmark and PhysioNet layouts.

A patient has three hidden troubles that drift over the stay and move the measurements. The
hospitals measure partly different variables, and a different trouble kills most often at each.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.data.events import HOURS
from fedcl.data.variables import built_in_variables
from fedcl.sites.mimic3_benchmark import COLUMNS
from fedcl.sites.physionet2012 import PARAMETERS

_HEART, _LUNGS, _BRAIN = range(3)


class _Sign(NamedTuple):
    trouble: int
    slope: float
    chance_each_hour: float


_SHARED = {
    "Heart rate": _Sign(_HEART, 0.7, 0.9),
    "Systolic blood pressure": _Sign(_HEART, -0.7, 0.8),
    "Respiratory rate": _Sign(_LUNGS, 0.7, 0.6),
    "FiO2": _Sign(_LUNGS, 0.6, 0.15),
    "GCS total": _Sign(_BRAIN, -0.8, 0.25),
    "Temperature": _Sign(_LUNGS, 0.3, 0.3),
}
_ONLY_BENCHMARK = {"Oxygen saturation": _Sign(_LUNGS, -0.6, 0.7), "pH": _Sign(_HEART, -0.5, 0.1)}
_ONLY_PHYSIONET = {"Lactate": _Sign(_HEART, 0.9, 0.08), "Creatinine": _Sign(_HEART, 0.6, 0.08)}


def write_benchmark(folder: Path, patients: int) -> None:
    """About a third of the survivors come back, so there are later episodes."""
    generator = np.random.default_rng(3)
    names = {variable: column for column, variable in COLUMNS.items()}
    lists = {"train": ["stay,y_true"], "test": ["stay,y_true"]}
    for part in lists:
        (folder / part).mkdir(parents=True)
    for patient in range(1, patients + 1):
        part = "train" if patient % 5 else "test"
        for episode in range(1, 6):
            values, died = _stay(_SHARED | _ONLY_BENCHMARK, np.array([0.8, 1.0, 1.5]), generator)
            name = f"{patient}_episode{episode}_timeseries.csv"
            wide = values.rename(columns=names).reindex(columns=list(COLUMNS))
            wide.rename_axis("Hours").to_csv(folder / part / name, lineterminator="\n")
            lists[part].append(f"{name},{died:d}")
            if died or generator.random() > 0.4:
                break
    for part, lines in lists.items():
        (folder / part / "listfile.csv").write_text("\n".join([*lines, ""]), encoding="utf-8")


def write_physionet2012(folder: Path, stays: int) -> None:
    generator = np.random.default_rng(2012)
    names = {variable: parameter for parameter, variable in PARAMETERS.items()}
    (folder / "set-a").mkdir(parents=True)
    outcomes = ["RecordID,In-hospital_death"]
    for record in range(100_001, 100_001 + stays):
        values, died = _stay(_SHARED | _ONLY_PHYSIONET, np.array([1.7, 0.8, 0.6]), generator)
        lines = ["Time,Parameter,Value", f"00:00,RecordID,{record}"]
        lines += [f"00:00,ICUType,{generator.integers(1, 5)}", "00:00,Height,-1"]
        lines += [
            f"{int(hour):02d}:{int(hour % 1 * 60):02d},{names[name]},{value:g}"
            for hour, row in zip(values.index, values.to_numpy(), strict=True)
            for name, value in zip(values.columns, row, strict=True)
            if not np.isnan(value)
        ]
        (folder / f"set-a/{record}.txt").write_text("\n".join([*lines, ""]), encoding="utf-8")
        outcomes.append(f"{record},{died:d}")
    (folder / "Outcomes-a.txt").write_text("\n".join([*outcomes, ""]), encoding="utf-8")


def write_event_table(folder: Path, site: int) -> None:
    """A small site in a hospital's own format."""
    generator = np.random.default_rng([site, 5])
    danger = np.roll([1.7, 0.8, 0.6], site)
    events, deaths = zip(*(_stay(_SHARED, danger, generator) for _ in range(400)), strict=True)
    folder.mkdir(parents=True)
    ids = range(1, len(events) + 1)
    table = pd.concat(events, keys=ids, names=["stay_id", "hour"]).dropna(how="all")
    table.round(2).to_csv(folder / "events.csv")
    stays = pd.DataFrame({"stay_id": ids, "patient_id": ids, "died": np.array(deaths, int)})
    stays.to_csv(folder / "stays.csv", index=False)


def _stay(
    signs: dict[str, _Sign], danger: NDArray[np.float64], generator: np.random.Generator
) -> tuple[pd.DataFrame, bool]:
    """Hours by variables, and whether the patient died."""
    troubles = generator.normal(0, 0.7, 3) + generator.normal(0, 0.1, (HOURS, 3)).cumsum(axis=0)
    columns = {}
    for name, sign in signs.items():
        variable = built_in_variables()[name]
        noise = generator.normal(0, 0.4) + generator.normal(0, 0.5, HOURS)
        shift = variable.spread * (sign.slope * troubles[:, sign.trouble] + noise)
        values = variable.typical * np.exp(shift) if variable.log else variable.typical + shift
        taken = generator.random(HOURS) < sign.chance_each_hour
        columns[name] = np.where(taken, values.clip(*variable.range).round(2), np.nan)
    hours = (np.arange(HOURS) + generator.uniform(0, 0.95, HOURS)).round(3)
    return pd.DataFrame(columns, hours), bool(troubles[-1] @ danger + generator.logistic() > 2.6)
