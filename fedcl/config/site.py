"""The site file: what a hospital says about its own data."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from fedcl.config.base import AnchoredPath, Caseless, Settings
from fedcl.config.columns import EventColumns, StayColumns, VariableSource
from fedcl.config.policy import Policy

ICU_TYPES = {1: "coronary", 2: "cardiac-surgery", 3: "medical", 4: "surgical"}


def _usable_as_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w([\w .-]{0,62}\w)?", name):
        raise ValueError(
            f"{name!r} cannot name a folder; use up to 64 letters, digits, spaces, '.', '_' or "
            "'-', beginning and ending with a letter or digit"
        )
    return name


Name = Annotated[str, AfterValidator(_usable_as_name)]
Share = Annotated[float, Field(gt=0, lt=1)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
SetNames = Annotated[tuple[Annotated[str, Caseless], ...], OneOrMore]


class Selection(Settings):
    """Narrows a data set to one site."""

    view: Annotated[Literal["frontal", "pa", "ap", "any"], Caseless] = "frontal"
    one_view_per_patient: bool = False
    labels: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    part: tuple[PositiveInt, PositiveInt] | None = None
    icu_type: Annotated[tuple[Annotated[int, Field(ge=1, le=4)], ...], OneOrMore] = ()
    episode: str | None = None
    sets: SetNames = ()

    @field_validator("episode", mode="before")
    @classmethod
    def _numbers_an_episode(cls, value: Any) -> str | None:
        if value is not None and not re.fullmatch(r"[1-9]\d*\+?", str(value)):
            raise ValueError('expected a number from 1, or "3+" for the third stay and later ones')
        return None if value is None else str(value)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.one_view_per_patient and self.view not in ("pa", "ap"):
            raise ValueError('one_view_per_patient needs view = "PA" or "AP"')
        if self.part and self.part[0] > self.part[1]:
            raise ValueError("part = [k, n] is the k-th of n parts, so k cannot exceed n")
        return self


class LabelSettings(Settings):
    uncertain: Annotated[Literal["zeros", "ones", "mask"], Caseless] = "zeros"
    blank: Annotated[Literal["zeros", "mask"], Caseless] | None = None
    synonyms: dict[str, str] = Field(default_factory=dict)


class SplitSettings(Settings):
    official: bool = True
    test: Share = 0.2
    validation: Share = 0.1
    seed: int = 0

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.test + self.validation >= 1:
            raise ValueError("test and validation together leave no patient to train on")
        return self


class SiteEntry(Settings):
    """All that a coordinator knows of a site's file."""

    name: Name
    hospital: Name | None = None
    """Sites that name the same hospital are successive tasks there, and may share a coreset."""

    @property
    def home(self) -> str:
        return (self.hospital or self.name).casefold()


class SiteConfig(SiteEntry):
    reader: Annotated[str, Caseless]
    path: AnchoredPath
    plugins: Annotated[tuple[AnchoredPath, ...], OneOrMore] = ()
    test_sets: SetNames = ()
    select: Selection = Selection()
    labels: LabelSettings = LabelSettings()
    split: SplitSettings = SplitSettings()
    events: EventColumns = EventColumns()
    stays: StayColumns = StayColumns()
    variables: dict[str, VariableSource] = Field(default_factory=dict)
    policy: Policy | None = None
    """Without one, a deployed site has the default policy and a simulated site has none."""

    @model_validator(mode="before")
    @classmethod
    def _find_test_sets(cls, values: Any) -> Any:
        """In TOML, a line that is added at the end of the file lands in its last section."""
        for name in ("select", "split") if isinstance(values, dict) else ():
            section = values.get(name)
            if isinstance(section, dict) and "test_sets" in section and "test_sets" not in values:
                section = dict(section)
                values = values | {"test_sets": section.pop("test_sets"), name: section}
        return values

    @model_validator(mode="after")
    def _one_test_split(self) -> Self:
        if self.test_sets and not self.split.official:
            raise ValueError("test_sets supplies a split, which official = false would ignore")
        return self
