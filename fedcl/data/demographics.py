"""Sex and age. They only ever group a site's scores, so a value that is not plain is unknown."""

import pandas as pd

from fedcl.data.cohort import Cohort
from fedcl.data.tables import Table

SEX_COLUMNS = ("sex", "gender", "patient_sex", "patient_gender")
AGE_COLUMNS = ("age", "patient_age")
_SEXES = {
    **dict.fromkeys(["f", "female", "woman"], "female"),
    **dict.fromkeys(["m", "male", "man"], "male"),
}
_BANDS = {"under 18": 0, "18 to 39": 18, "40 to 64": 40, "65 to 79": 65, "80 and over": 80}
_OLDEST = 120
_YEARS = r"^(?:>\s*)?([0-9]{1,3})(?:[.,][0-9]+)?\s*(?:y\w*|\+)?$"
GROUPS = ("female", "male", *_BANDS)


def read_demographics(table: Table) -> dict[str, pd.Series]:
    """The columns `sex` and `age` of a cohort's rows, as far as the table has them."""
    columns: dict[str, pd.Series] = {}
    if (sex := table.optional(*SEX_COLUMNS)) is not None:
        columns["sex"] = sex.str.normalize("NFKC").str.lower().map(_SEXES)
    if (age := table.optional(*AGE_COLUMNS)) is not None:
        years = age.str.normalize("NFKC").str.lower().str.extract(_YEARS)[0]
        columns["age"] = pd.to_numeric(years)
    return columns


def groups_of(cohort: Cohort) -> pd.DataFrame:
    """For each row, whether it belongs to each of the `GROUPS`."""
    rows = cohort.rows.reindex(columns=["sex", "age"])
    if not cohort.events.empty:
        events = cohort.events[cohort.events["variable"].isin(["Sex", "Age"])]
        values = events.pivot_table("value", "stay", "variable", "median")
        values = values.reindex(index=rows.index, columns=["Sex", "Age"])
        rows = rows.assign(sex=values["Sex"].map({0: "female", 1: "male"}), age=values["Age"])
    edges = [*_BANDS.values(), _OLDEST + 1]
    bands = pd.cut(rows["age"].astype(float), edges, right=False, labels=list(_BANDS))
    return pd.DataFrame(
        {group: bands == group if group in _BANDS else rows["sex"] == group for group in GROUPS}
    )
