"""The site file: what a hospital says about its own data."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from fedcl.config.base import AnchoredPath, Settings


def _usable_as_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w([\w .-]{0,62}\w)?", name):
        raise ValueError(
            f"{name!r} cannot name a folder; use up to 64 letters, digits, spaces, '.', '_' or "
            "'-', beginning and ending with a letter or digit"
        )
    return name


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_usable_as_name)]
Caseless = BeforeValidator(_lower)
Share = Annotated[float, Field(gt=0, lt=1)]


class Selection(Settings):
    """Narrows a data set to one site."""

    view: Annotated[Literal["frontal", "pa", "ap", "any"], Caseless] = "frontal"
    one_view_per_patient: bool = False
    labels: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    part: tuple[PositiveInt, PositiveInt] | None = None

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


class SiteConfig(Settings):
    name: Name
    reader: Annotated[str, Caseless]
    path: AnchoredPath
    select: Selection = Selection()
    labels: LabelSettings = LabelSettings()
    split: SplitSettings = SplitSettings()
