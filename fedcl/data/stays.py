"""Choosing a site's ICU stays, and cleaning their measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import HOURS
from fedcl.data.tables import Table, name_key
from fedcl.data.units import standardise
from fedcl.data.values import is_blank, read_numbers, read_words
from fedcl.data.variables import MORTALITY, Vocabulary
from fedcl.errors import DataError, suggestion

_OUTCOMES = {
    **dict.fromkeys(["yes", "y", "true", "dead", "died", "deceased", "expired"], 1),
    **dict.fromkeys(["no", "n", "false", "alive", "survived"], 0),
}


def read_outcomes(table: Table, name: str) -> pd.DataFrame:
    """Targets from a column that says who died in hospital. A blank is unknown."""
    column = table[name]
    numbers = read_numbers(table, column)
    died = pd.Series(np.where(np.isnan(numbers), read_words(column, _OUTCOMES), numbers))
    died = died.set_axis(column.index)
    table.refuse(
        ~died.isin([0, 1]) & ~is_blank(column),
        column,
        "holds values other than 1, 0, yes, no, dead, alive or blank",
    )
    return pd.DataFrame({MORTALITY: died}, dtype=np.float32)


def drop_short_stays(cohort: Cohort, hours: "pd.Series[float]") -> Cohort:
    """Their measurements stop early, which gives their outcome away."""
    return cohort.drop(~(hours >= HOURS), f"shorter than {HOURS} hours")


def drop_unmeasured_stays(cohort: Cohort, events: pd.DataFrame) -> Cohort:
    unseen = pd.Series(~cohort.rows.index.isin(events["stay"].unique()), cohort.rows.index)
    return cohort.drop(unseen, f"no measurement in the first {HOURS} hours")


def number_episodes(rows: pd.DataFrame, admitted: "np.ndarray | pd.Series") -> "pd.Series[int]":
    """1 for a patient's first stay, 2 for the next, and so on."""
    in_order = rows.assign(admitted=admitted).sort_values(["admitted", "stay"])
    return in_order.groupby("patient").cumcount() + 1


def select_stays(cohort: Cohort, site: SiteConfig, vocabulary: Vocabulary) -> Cohort:
    """The site's stays in order of their ids, with events in the vocabulary's names and units."""
    if site.select.icu_type:
        cohort = cohort.drop(~cohort.rows["icu_type"].isin(site.select.icu_type), "in another unit")
    if episode := site.select.episode:
        number, numbers = int(episode.rstrip("+")), cohort.rows["episode"]
        unwanted = numbers < number if episode.endswith("+") else numbers != number
        cohort = replace(cohort, population=cohort.rows).drop(unwanted, "another episode")
    return _standardised(cohort.sorted_by("stay"), vocabulary, site.events.missing)


def _standardised(cohort: Cohort, vocabulary: Vocabulary, missing: Sequence[float]) -> Cohort:
    events = cohort.events[cohort.events["stay"].isin(cohort.rows.index)]
    names = list(vocabulary)
    place_of = {name_key(name): place for place, name in enumerate(names)}
    written = events["value"].to_numpy()
    values, places = np.empty(len(events)), np.empty(len(events), np.int16)
    converted = np.zeros(len(names), int)
    groups: Mapping[Any, Any] = events.groupby(["variable", "unit"], observed=True).indices
    for (spelling, unit), rows in groups.items():
        if (place := place_of.get(name_key(spelling))) is None:
            raise DataError(
                f"{cohort.source}: unknown variable {spelling!r}, which a study could define "
                f"under [model.variables]; {suggestion(spelling, names)}"
            )
        name, places[rows] = names[place], place
        subject = f"{cohort.source}: {name}"
        values[rows], count = standardise(written[rows], unit, vocabulary[name], subject, missing)
        converted[place] += count
    variables = pd.Categorical(names, names).take(places)
    kept = events.drop(columns="unit").assign(variable=variables, value=values).dropna()
    if kept.empty:
        raise DataError(f"{cohort.source}: no variable has a value in the first {HOURS} hours")
    by_variable = kept.groupby("variable", observed=False)["stay"]
    measured = pd.DataFrame({"values": by_variable.size(), "stays": by_variable.nunique()})
    measured["converted"] = converted
    measured["masked"] = np.bincount(places[np.isnan(values)], minlength=len(names))
    return replace(cohort, events=kept, measured=measured)
