"""Small synthetic ICU sites and studies for the tests."""

import numpy as np
import pandas as pd
from helpers import run

from fedcl.config.models import SeriesModel
from fedcl.config.site import SiteConfig
from fedcl.data.variables import built_in_variables
from fedcl.federation.holding import read_cohort
from fedcl.learning.icu import IcuMortality
from fedcl.progress import unreported

PLACES = {name: place for place, name in enumerate(built_in_variables())}
TINY_LSTM = {"hidden": 8, "dense": [4], "draws": 4}


def stays_of(site, **model):
    config = SiteConfig.parse({"name": "site"} | site, "site")
    return read_cohort(config, IcuMortality(SeriesModel(**model)))


def hourly_of(site, **model):
    task = IcuMortality(SeriesModel(**model))
    return task.load_inputs(stays_of(site, **model), unreported)[0]


def series(site, name, stay=0):
    """One stay's hourly values in the variable's unit, and its mask."""
    inputs, variable = hourly_of(site)[stay].astype(float), built_in_variables()[name]
    shift = inputs[:, PLACES[name]] * variable.spread
    values = (
        variable.typical * (1.1 * np.exp(shift) - 0.1) if variable.log else variable.typical + shift
    )
    return values, inputs[:, len(PLACES) + PLACES[name]]


def events_of(site):
    """(stay, hour, variable, value) after cleaning."""
    cohort = stays_of(site)
    events = cohort.events[cohort.events["stay"].isin(cohort.rows.index)]
    return sorted(
        (cohort.rows["stay"][row.stay], round(row.hour, 3), row.variable, round(row.value, 3))
        for row in events.itertuples()
    )


def write_event_site(folder, name, stays=80, prefix="p", rates=None, signal="Lactate"):
    """A wide table. Every fourth patient dies, and has the higher `signal`."""
    generator = np.random.default_rng(list(name.encode()))
    died = np.arange(stays) % 4 == 0
    ids = [f"{prefix}{number:03d}" for number in range(stays)]
    typical = built_in_variables()[signal].typical
    events = pd.DataFrame(
        {
            "stay_id": np.repeat(ids, 48),
            "hour": np.tile(np.arange(48), stays),
            "Heart rate": generator.normal(85, 10, 48 * stays)
            if rates is None
            else np.tile(rates, stays),
            signal: typical * np.repeat(1 + died, 48) * generator.uniform(0.7, 1.3, 48 * stays),
        }
    )
    events.to_csv(folder / f"{name}-events.csv", index=False)
    table = pd.DataFrame({"stay_id": ids, "patient_id": ids, "died": died.astype(int)})
    table["split"] = np.resize(np.repeat(["train", "train", "train", "val", "test"], 4), stays)
    table.to_csv(folder / f"{name}-stays.csv", index=False)
    return {
        "name": name,
        "reader": "event-table",
        "path": str(folder / f"{name}-events.csv"),
        "stays": {"path": str(folder / f"{name}-stays.csv")},
    }


def run_icu(out, sites, strategies, engine="inline", **changes):
    defaults = {"model": TINY_LSTM, "training": {"epochs": 2, "min_epoch_steps": 2}}
    return run(out, sites, strategies, engine, task="icu", **defaults | changes)
