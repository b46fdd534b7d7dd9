"""What a reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from fedcl.errors import DataError


@dataclass(frozen=True)
class Cohort:
    """A site's samples, one to a row.

    `rows` has a `patient` column, a `split` column if the data set supplies one, and what the
    task needs: `path` and perhaps `view`, `sex` and `age` for images; `stay` and perhaps `icu_type`
    and `episode` for intensive care. `targets` has the same index and a column for each label that
    the site has: 1, 0, or NaN where it is masked.
    """

    source: Path
    rows: pd.DataFrame
    targets: pd.DataFrame
    dropped: Mapping[str, int] = field(default_factory=dict)
    ignored_columns: tuple[str, ...] = ()
    events: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The measurements of the stays, as `fedcl.data.events.make_events` builds them."""
    measured: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["values", "stays", "converted", "masked"])
    )
    """For each variable, how many values were kept, converted and masked."""
    population: pd.DataFrame | None = None
    """The rows to draw splits from, if other sites hold other stays of the same patients."""
    missing_files: tuple[str, ...] = ()

    def drop(self, unwanted: "pd.Series[bool]", reason: str) -> Self:
        """Leave rows out and count them. `reason` leaves the site, so it quotes no data."""
        unwanted = unwanted.loc[self.rows.index]
        count = int(unwanted.sum())
        if not count:
            return self
        dropped = {**self.dropped, reason: self.dropped.get(reason, 0) + count}
        if count == len(self.rows):
            reasons = ", ".join(f"{number} {why}" for why, number in dropped.items())
            raise DataError(f"{self.source}: every row was dropped ({reasons})")
        return replace(
            self, rows=self.rows[~unwanted], targets=self.targets[~unwanted], dropped=dropped
        )

    def sorted_by(self, *columns: str) -> Self:
        rows = self.rows.sort_values(list(columns))
        return replace(self, rows=rows, targets=self.targets.loc[rows.index])
