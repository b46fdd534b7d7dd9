"""When a hospital's own events happened, counted from the start of their stays."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedcl.config.site import SiteConfig
from fedcl.data.tables import Table
from fedcl.data.values import hours_between, is_blank, read_dates, read_hours
from fedcl.errors import DataError

_DATE = r"\d{4}.*:|\d[-/.]\d+[-/.]\d|[A-Za-z]{3}.*\d{4}"


class Timing(NamedTuple):
    hours: NDArray[np.float64]
    """Of each event."""
    lengths: NDArray[np.float64] | None
    """Of each stay in hours, if the site gives them."""
    admitted: NDArray[np.datetime64] | None


def read_timing(site: SiteConfig, events: Table, stays: Table, places: NDArray[np.intp]) -> Timing:
    """`places` gives each event's row in `stays`."""
    about, times = site.stays, events[site.events.time]
    events.refuse(is_blank(times), times, "is empty")
    is_dated = bool(times.head(1).str.contains(_DATE).iloc[0])
    lengths = admitted = None
    if about.length:
        known = ~is_blank(stays[about.length])
        lengths = np.full(len(known), np.nan)
        lengths[known] = read_hours(stays, stays[about.length][known], about.length_unit)
    if about.admitted:
        stays.refuse(is_blank(stays[about.admitted]), stays[about.admitted], "is empty")
        columns = [(stays, stays[name]) for name in (about.admitted, about.discharged) if name]
        columns += [(events, times)] * is_dated
        for table, column in columns if len(columns) > 1 else ():
            # A spreadsheet may leave out a few midnights, but not most times.
            timeless = ~column.str.contains(":") & ~is_blank(column)
            table.refuse(timeless & bool(timeless.mean() > 0.5), column, "has no time of day")
        admitted, *moments = read_dates(*columns, day_first=site.events.day_first)
        lengths = hours_between(admitted, moments[0]) if about.discharged else lengths
    if is_dated and admitted is not None:
        hours = hours_between(admitted[places], moments[-1])
    else:
        hours = _elapsed(site, events, times, is_dated)
    if lengths is not None:  # A stay that has not ended has lasted until its latest event.
        latest = pd.Series(hours).groupby(places).max().reindex(range(len(lengths)))
        lengths = np.where(np.isnan(lengths), latest, lengths)
    return Timing(hours, lengths, admitted)


def _elapsed(
    site: SiteConfig, events: Table, times: "pd.Series[str]", is_dated: bool
) -> NDArray[np.float64]:
    subject, unit = f"{events.path}: column {times.name!r}", site.events.time_unit
    if is_dated:
        raise DataError(
            f"{subject} holds dates; name the column with each stay's start as admitted "
            "under [stays]"
        )
    hours = read_hours(events, times, unit or "hours")
    first = times.iloc[0]
    if not unit and ":" in first and site.stays.admitted and hours.max() < 24:
        raise DataError(
            f"{subject} may hold times of day; add their dates, or if they count from admission, "
            'set time_unit = "hours" under [events]'
        )
    if (
        not unit
        and ":" not in first
        and "s" not in first
        and "hour" not in site.events.time.lower()
    ):
        raise DataError(f"{subject} holds numbers; give their time_unit under [events]")
    return hours
