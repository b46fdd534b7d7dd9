"""Any hospital's own ICU tables, long or wide, as the site file describes them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.config.columns import VariableSource
from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import HOURS, cached_cohort, join_events, make_events, melt, read_values
from fedcl.data.reader import icu_reader
from fedcl.data.splits import read_split_column
from fedcl.data.stays import number_episodes, read_outcomes
from fedcl.data.tables import BLANKS, Table, name_key, read_table
from fedcl.data.values import hours_between, is_blank, read_dates, read_hours, read_words
from fedcl.data.variables import built_in_variables
from fedcl.errors import DataError, listing, suggestion

# Any other column of a stays table may sum up the whole stay, and so give its outcome away.
_KNOWN_AT_ADMISSION = ("Age", "Sex", "Height", "Weight")


class _Cells(NamedTuple):
    """Filled cells, indexed by their table's lines."""

    texts: "pd.Series[str]"
    sources: Sequence[VariableSource]
    source_of: NDArray[np.intp]
    units: Any = ""


@icu_reader("events", "stays", "variables", "select.episode")
def read(site: SiteConfig) -> Cohort:
    if site.path.is_dir():
        raise DataError(f"{site.path}: a folder, but event-table's path names the table of events")
    if site.select.episode and not site.stays.admitted:
        raise DataError(f"{site.path}: [select] episode needs the column admitted under [stays]")
    files = [site.path, *filter(None, [site.stays.path])]
    settings = site.model_dump(mode="json", include={"events", "stays", "variables"})
    return cached_cohort(site.path, files, [settings, site.split.official], lambda: _read(site))


def _read(site: SiteConfig) -> Cohort:
    names, about = site.events, site.stays
    stay_key = (about.path and about.stay) or names.stay
    stay_columns = [stay_key, about.patient, about.outcome]
    stay_columns += filter(None, [about.admitted, about.discharged, about.length])
    events = read_table(site.path, [names.stay, names.time, *([] if about.path else stay_columns)])
    if about.path:
        stays = read_table(about.path, stay_columns)
        stays.unique(stay_key)
    else:
        stays = _one_row_for_each_stay(events, stay_key, [*stay_columns, "split"])
    rows = pd.DataFrame(
        {"patient": stays.identifiers(about.patient), "stay": stays.identifiers(stay_key)}
    )
    rows["as_written"] = stays[stay_key]
    if site.split.official and stays.optional("split") is not None:
        rows["split"] = read_split_column(stays)

    places = pd.Index(rows["stay"]).get_indexer(pd.Index(events.identifiers(names.stay)))
    if (places < 0).all():
        raise DataError(f"{events.path}: none of its stays is in {stays.path}")
    unlisted = events[names.stay][places < 0].nunique()
    events, places = events.part(events.cells.index[places >= 0]), places[places >= 0]
    hours, lengths, admitted = _times(site, events, stays, places)
    if admitted is not None:
        rows["episode"] = number_episodes(rows, admitted)

    structure = {*stay_columns, "split", names.stay, names.time}
    is_long = events.optional(names.variable) is not None
    charted, ignored = _long(site, events) if is_long else _wide(site, events, structure)
    if not charted.sources:
        raise DataError(
            f"{events.path}: none of {listing(ignored)} is the name of a variable; "
            "say what they mean under [variables] in the site file"
        )
    at = events.cells.index.get_indexer(charted.texts.index)
    measured = _events(site, events, charted, rows.index[places[at]], hours[at])
    if is_long:
        structure |= {names.variable, names.value, names.unit}
    given, unused = _wide(site, stays, structure, _KNOWN_AT_ADMISSION)
    parts = [measured]
    if about.path or is_long:
        parts.append(_events(site, stays, given, given.texts.index, np.zeros(len(given.texts))))
        ignored += unused
    if not is_long:
        _refuse_absent_columns(site, [*events.cells.columns, *stays.cells.columns])

    dropped = {"not in the table of stays": unlisted} if unlisted else {}
    targets = read_outcomes(stays, about.outcome)
    cohort = Cohort(site.path, rows, targets, dropped, tuple(ignored), join_events(parts))
    if lengths is not None:
        short = pd.Series(~(lengths >= HOURS), rows.index)
        cohort = cohort.drop(short, f"shorter than {HOURS} hours, or of unknown length")
    unseen = pd.Series(~rows.index.isin(measured["stay"].unique()), rows.index)
    return cohort.drop(unseen, f"no measurement in the first {HOURS} hours")


def _one_row_for_each_stay(events: Table, key: str, constant: Sequence[str]) -> Table:
    """Each column's first filled cell. The `constant` ones must not change within a stay."""
    stay = events.identifiers(key)
    filled = events.cells.mask(events.cells.apply(is_blank))
    first = filled.groupby(stay, sort=False).first().fillna("")
    for name in constant:
        if name != key and (column := events.optional(name)) is not None:
            expected = first[column.name].reindex(stay).str.lower().set_axis(column.index)
            changes = ~is_blank(column) & (column.str.lower() != expected)
            events.refuse(changes, column, "changes within a stay")
    return replace(events, cells=first.set_axis(stay.drop_duplicates().index))


def _times(
    site: SiteConfig, events: Table, stays: Table, places: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float64] | None, NDArray[np.datetime64] | None]:
    """Each event's hour; each stay's length in hours and its start, if the tables give them."""
    about, times, lengths = site.stays, events.filled(site.events.time), None
    if about.length:
        known = ~is_blank(stays[about.length])
        lengths = np.full(len(known), np.nan)
        lengths[known] = read_hours(stays, stays[about.length][known], about.length_unit)
    is_dated = bool(times.head(1).str.contains(r"\d{4}.*:|\d[-/.]\d+[-/.]\d").iloc[0])
    if not about.admitted:
        if is_dated:
            raise DataError(
                f"{events.path}: column {times.name!r} holds dates; name the column with each "
                "stay's start as admitted under [stays]"
            )
        return read_hours(events, times, site.events.time_unit), lengths, None
    columns = [(stays, stays[name]) for name in (about.admitted, about.discharged) if name]
    stays.refuse(is_blank(columns[0][1]), columns[0][1], "is empty")
    admitted, *moments = read_dates(
        *columns, *[(events, times)] * is_dated, day_first=site.events.day_first
    )
    if about.discharged:
        lengths = hours_between(admitted, moments[0])
    if is_dated:
        return hours_between(admitted[places], moments[-1]), lengths, admitted
    return read_hours(events, times, site.events.time_unit), lengths, admitted


def _meanings(site: SiteConfig, by_name: Iterable[str]) -> dict[str, VariableSource]:
    usual = {name_key(name): VariableSource(name=name) for name in by_name}
    spelled = {name_key(name): name for name in built_in_variables()}
    return usual | {
        name_key(own): source.model_copy(
            update={"name": spelled.get(name_key(source.name), source.name)}
        )
        for own, source in site.variables.items()
    }


def _wide(
    site: SiteConfig, table: Table, structure: Iterable[str], by_name: Iterable[str] | None = None
) -> tuple[_Cells, list[str]]:
    """The cells of the columns that are variables, and the names of the other columns."""
    meanings, taken = (
        _meanings(site, by_name or built_in_variables()),
        set(map(name_key, structure)),
    )
    free = [name for name in table.cells.columns if name_key(name) not in taken]
    columns = [name for name in free if name_key(name) in meanings]
    texts, source_of = melt(table, columns)
    cells = _Cells(texts, [meanings[name_key(name)] for name in columns], source_of)
    return cells, [name for name in free if name not in columns]


def _long(site: SiteConfig, table: Table) -> tuple[_Cells, list[str]]:
    """The values of the rows that name a variable, and the other names."""
    meanings, texts = _meanings(site, built_in_variables()), table[site.events.value]
    codes, names = pd.factorize(table[site.events.variable])
    is_known = np.array([name_key(name) in meanings for name in names])
    rows = is_known[codes] & ~is_blank(texts).to_numpy()
    units = table.optional(site.events.unit)
    cells = _Cells(
        texts[rows],
        [meanings[name_key(name)] for name in names[is_known]],
        (np.cumsum(is_known) - 1)[codes[rows]],
        "" if units is None else units[rows].mask(units[rows].str.lower().isin([*BLANKS, "-"]), ""),
    )
    return cells, sorted(filter(None, names[~is_known]))


def _events(
    site: SiteConfig, table: Table, cells: _Cells, stays: "pd.Index[int]", hours: NDArray[Any]
) -> pd.DataFrame:
    texts, sources, source_of, _ = cells
    variables = pd.Categorical([source.name for source in sources]).take(source_of)
    values = read_values(table, texts, variables)
    for place, source in enumerate(sources):
        if source.words:
            rows = source_of == place
            own = read_words(texts[rows], source.words)
            values[rows] = np.where(np.isnan(own), values[rows], own)
    declared = pd.Series([source.unit for source in sources], dtype="str").take(source_of)
    units = declared.set_axis(texts.index).mask(declared.to_numpy() == "", cells.units)
    kept = ~np.isin(values, site.events.missing)
    return make_events(stays[kept], hours[kept], variables[kept], values[kept], units.array[kept])


def _refuse_absent_columns(site: SiteConfig, columns: Sequence[str]) -> None:
    for name in site.variables:
        if name_key(name) not in map(name_key, columns):
            raise DataError(
                f"{site.path}: no column {name!r}, which [variables] names; "
                + suggestion(name, columns)
            )
