"""How a site file describes a hospital's own intensive care tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedcl.config.base import AnchoredPath, Caseless, Settings

TimeUnit = Annotated[Literal["seconds", "minutes", "hours", "days"], Caseless]


class EventColumns(Settings):
    """The table of measurements: long if it has a column of variable names, else wide."""

    stay: str = "stay_id"
    time: str = "hour"
    time_unit: TimeUnit | None = None
    day_first: bool | None = None
    variable: str | None = None
    value: str = "value"
    unit: str | None = None
    unit_spellings: dict[str, str] = Field(default_factory=dict)
    missing: tuple[float, ...] = ()
    """Codes for "not measured", wherever they are impossible values."""


class StayColumns(Settings):
    """The table with a row for each stay. Without a path, the events table has its columns."""

    path: AnchoredPath | None = None
    stay: str | None = None
    patient: str = "patient_id"
    outcome: str = "died"
    """Empty if the outcomes are not to be read."""
    admitted: str | None = None
    discharged: str | None = None
    length: str | None = None
    length_unit: TimeUnit = "hours"

    @model_validator(mode="after")
    def _has_a_start(self) -> Self:
        if self.discharged and not self.admitted:
            raise ValueError("discharged needs admitted; for a duration, use length")
        return self


class VariableSource(Settings):
    """What one of the hospital's names means. A bare text is the variable's name."""

    name: str
    unit: str = ""
    words: dict[str, float] = Field(default_factory=dict)
    missing: tuple[float, ...] = ()
    at_admission: bool = False
    """A column of the table of stays whose value was known when the stay began."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, values: Any) -> Any:
        return {"name": values} if isinstance(values, str) else values
