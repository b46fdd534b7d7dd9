"""Any hospital's own ICU tables, long or wide, as the site file describes them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.config.columns import VariableSource
from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.data.events import cached_cohort, join_events, make_events, melt, read_values
from fedcl.data.reader import icu_reader
from fedcl.data.splits import read_split_column
from fedcl.data.stays import drop_short_stays, drop_unmeasured_stays, number_episodes, read_outcomes
from fedcl.data.tables import BLANKS, Table, name_key, read_table
from fedcl.data.timing import read_timing
from fedcl.data.values import code_key, is_blank, read_words
from fedcl.data.variables import MORTALITY, built_in_variables
from fedcl.errors import DataError, listing, suggestion

# Any other column of a stays table may sum up the whole stay, and so give its outcome away.
_KNOWN_AT_ADMISSION = ("Age", "Sex", "Height", "Weight")


class _Cells(NamedTuple):
    """Filled cells, indexed by their table's lines."""

    texts: "pd.Series[str]"
    sources: Sequence[VariableSource]
    source_of: NDArray[np.intp]
    units: "pd.Series[str] | None" = None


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
    key = about.stay if about.path and about.stay else names.stay
    optional = about.outcome, about.admitted, about.discharged, about.length
    of_stays = [key, about.patient, *filter(None, optional)]
    of_events = [names.stay, names.time, *filter(None, [names.variable, names.unit])]
    events = read_table(site.path, of_events if about.path else of_events + of_stays)
    structure = [*of_stays, *of_events, "split"]
    stays = (
        read_table(about.path, of_stays) if about.path else _stays_in(events, [*of_stays, "split"])
    )
    rows = pd.DataFrame(
        {
            "patient": stays.identifiers(about.patient),
            "stay": stays.unique_identifiers(key),
            "as_written": stays[key],
        }
    )
    if site.split.official and stays.optional("split") is not None:
        rows["split"] = read_split_column(stays)

    places = pd.Index(rows["stay"]).get_indexer(pd.Index(events.identifiers(names.stay)))
    if (places < 0).all():
        raise DataError(f"{events.path}: none of its stays is in {stays.path}")
    unlisted = events[names.stay][places < 0].nunique()
    events, places = events.part(events.cells.index[places >= 0]), places[places >= 0]
    hours, lengths, admitted = read_timing(site, events, stays, places)
    if admitted is not None:
        rows["episode"] = number_episodes(rows, admitted)

    charted, ignored = _charted(site, events, structure)
    parts = []
    for cells in charted:
        at = events.cells.index.get_indexer(cells.texts.index)
        parts.append(_events(events, cells, rows.index[places[at]], hours[at]))
    measured = _without_repeats(join_events(parts))
    given, unused = _given(site, stays if about.path else None, events, structure)
    at_admission = _events(stays, given, given.texts.index, np.zeros(len(given.texts)))

    targets = pd.DataFrame({MORTALITY: np.nan}, rows.index, dtype=np.float32)
    cohort = Cohort(
        site.path,
        rows,
        read_outcomes(stays, about.outcome) if about.outcome else targets,
        {"not in the table of stays": unlisted} if unlisted else {},
        (*ignored, *unused),
        join_events([measured, at_admission]),
    )
    if lengths is not None:
        cohort = drop_short_stays(cohort, pd.Series(lengths, rows.index))
    return drop_unmeasured_stays(cohort, measured)


def _stays_in(events: Table, columns: Sequence[str]) -> Table:
    """One row for each stay, from columns that must not change within it. The first is its id."""
    stay = events.identifiers(columns[0])
    cells: dict[object, pd.Series[str]] = {}
    for column in (found for name in columns if (found := events.optional(name)) is not None):
        first = column.mask(is_blank(column)).groupby(stay).transform("first").fillna("")
        changes = ~is_blank(column) & (column.str.lower() != first.str.lower())
        events.refuse(changes & bool(cells), column, "changes within a stay")
        cells[column.name] = first[~stay.duplicated()]
    return replace(events, cells=pd.DataFrame(cells))


def _meanings(site: SiteConfig, names: Sequence[str]) -> dict[str, VariableSource]:
    """Of those `names` that the site file or the vocabulary has. An exact spelling comes first."""
    usual = {name: VariableSource(name=name) for name in built_in_variables()}
    spelled = {name_key(name): name for name in usual}
    known = usual | {
        own: source.model_copy(update={"name": spelled.get(name_key(source.name), source.name)})
        for own, source in site.variables.items()
    }
    similar = {code_key(name): source for name, source in known.items()}
    found = {name: known.get(name) or similar.get(code_key(name)) for name in names}
    return {name: source for name, source in found.items() if source}


def _other_columns(table: Table, structure: Sequence[str]) -> list[str]:
    return [name for name in table.cells.columns if name_key(name) not in map(name_key, structure)]


def _wide(table: Table, meanings: dict[str, VariableSource]) -> _Cells:
    texts, source_of = melt(table, list(meanings))
    return _Cells(texts, list(meanings.values()), source_of)


def _charted(
    site: SiteConfig, table: Table, structure: Sequence[str]
) -> tuple[list[_Cells], list[str]]:
    """The events table's measurements, by row and by column, and the names that are no variable."""
    names, found, ignored = site.events, [], []
    if (variables := table.optional(names.variable or "variable")) is not None:
        texts, units = table[names.value], table.optional(names.unit or "unit", "units", "uom")
        structure = [*structure, *(str(c.name) for c in (variables, texts, units) if c is not None)]
        meanings = _meanings(site, distinct := sorted(filter(None, variables.unique())))
        source_of = pd.Index(list(meanings), dtype="str").get_indexer(pd.Index(variables))
        rows = (source_of >= 0) & ~is_blank(texts).to_numpy()
        if units is not None:
            units = units[rows].mask(units[rows].str.lower().isin([*BLANKS, "-"]), "")
            units = units.replace(names.unit_spellings)
        found.append(_Cells(texts[rows], list(meanings.values()), source_of[rows], units))
        ignored += [name for name in distinct if name not in meanings]
    meanings = _meanings(site, columns := _other_columns(table, structure))
    found.append(_wide(table, meanings))
    ignored += [name for name in columns if name not in meanings]
    if not any(cells.sources for cells in found):
        raise DataError(
            f"{table.path}: it names no variable ({listing(ignored) or 'it has no names'}); "
            "say what its names mean under [variables] in the site file"
        )
    return found, ignored


def _given(
    site: SiteConfig, stays: Table | None, events: Table, structure: Sequence[str]
) -> tuple[_Cells, list[str]]:
    """What the stays table knew at admission, and its other columns."""
    columns = _other_columns(stays, structure) if stays else []
    meanings = {
        name: source
        for name, source in _meanings(site, columns).items()
        if source.at_admission or source.name in _KNOWN_AT_ADMISSION
    }
    # A long table need not have a row for every name, so only a wide one shows a typing mistake.
    if events.optional(site.events.variable or "variable") is None:
        usable = [*events.cells.columns, *meanings]
        for name in (
            name for name in site.variables if code_key(name) not in map(code_key, usable)
        ):
            cause = suggestion(name, usable)
            if code_key(name) in map(code_key, columns):
                cause = "to take it from the table of stays, set at_admission = true"
            raise DataError(f"{site.path}: no column {name!r}, which [variables] names; {cause}")
    return _wide(stays or events, meanings), [name for name in columns if name not in meanings]


def _events(
    table: Table, cells: _Cells, stays: "pd.Index[int]", hours: NDArray[Any]
) -> pd.DataFrame:
    texts, sources, source_of, written_units = cells
    variables = pd.Categorical([source.name for source in sources]).take(source_of)
    values, kept = read_values(table, texts, variables), np.ones(len(texts), bool)
    for place, source in enumerate(sources):
        if source.words or source.missing:
            rows = source_of == place
            own = read_words(texts[rows], source.words)
            kept[rows] = np.isnan(read_words(texts[rows], {f"{c:f}": 0 for c in source.missing}))
            values[rows] = np.where(np.isnan(own), values[rows], own)
    units = pd.Series([source.unit for source in sources], dtype="str").take(source_of)
    if written_units is not None:
        units = written_units.mask(written_units == "", units.set_axis(written_units.index))
    return make_events(stays[kept], hours[kept], variables[kept], values[kept], units.array[kept])


def _without_repeats(events: pd.DataFrame) -> pd.DataFrame:
    """A row that is there twice, and an age that is copied onto every row, are one measurement."""
    is_descriptor = events["variable"].isin(_KNOWN_AT_ADMISSION)
    descriptors = events[is_descriptor].sort_values("hour")
    first = descriptors.drop_duplicates(["stay", "variable", "value"])
    return pd.concat([events[~is_descriptor].drop_duplicates(), first], ignore_index=True)
