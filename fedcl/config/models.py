"""The `[model]` section of a study, for each task."""

import operator
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from fedcl.config.base import AnchoredPath, Caseless, Settings
from fedcl.plugins import model_source

Width = Annotated[int, Field(ge=1, le=2048)]
MAX_OWN_VARIABLES = 200
SERIES_MODELS = ("blstm", "lstm", "summary")
Source = Annotated[str | None, Field(exclude_if=operator.not_)]
"""A digest of a plug-in model's code, so that editing it makes its stored steps stale."""


class ImageArchitecture(Settings):
    """The part of an image model's settings that a site needs."""

    name: Annotated[str, Caseless] = "densenet121"
    image_size: Annotated[int, Field(ge=16, le=2048)] = 224
    source: Source = None


class ImageModel(ImageArchitecture):
    pretrained: bool = True
    weights: AnchoredPath | None = None

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.weights and not self.pretrained:
            raise ValueError("weights names a pretrained file, but pretrained is false")
        return self

    @property
    def architecture(self) -> ImageArchitecture:
        return ImageArchitecture(
            name=self.name, image_size=self.image_size, source=model_source(self.name)
        )

    @property
    def start(self) -> bool | AnchoredPath:
        """A checkpoint or a saved model, or else whether to download pretrained weights."""
        return self.weights or (self.pretrained and not model_source(self.name))


class Variable(Settings):
    """A clinical variable. Its scaling is fixed here, so it is the same at every site."""

    unit: str
    range: tuple[float, float]
    """Values outside it are impossible."""
    typical: float
    spread: PositiveFloat
    log: bool = False
    """Scale the logarithm, for a skewed variable. `spread` is then the logarithm's."""
    summed: bool = False
    """An amount: the values of one hour add up."""
    units: dict[str, PositiveFloat | tuple[PositiveFloat, float]] = Field(default_factory=dict)
    """Other units, each with the factor (and offset) that turns it into `unit`."""
    evident_units: tuple[str, ...] = ()
    """Those of `units` that a single value gives away, as their ranges lie far apart."""
    needs_unit: bool = False
    """Its units overlap so far that not even a site's median tells them apart."""
    words: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        low, high = self.range
        if not low <= self.typical <= high:
            raise ValueError("typical must lie in range = [lowest, highest]")
        if self.log and (low < 0 or self.typical <= 0):
            raise ValueError("log needs a range from 0 up, and a typical value above 0")
        if not set(self.evident_units) <= self.units.keys():
            raise ValueError("evident_units must be among units")
        return self


class SeriesModel(Settings):
    """The model of the ICU task. Sites need all of it but `weights`."""

    name: Annotated[str, Caseless] = "blstm"
    hidden: Width = 64
    dense: Annotated[tuple[Width, ...], Field(max_length=8)] = (32, 16)
    prior_scale: PositiveFloat = 0.02
    dense_prior_scale: PositiveFloat = 0.2
    initial_scale: PositiveFloat = 0.01
    kl_weight: PositiveFloat = 0.02
    draws: Annotated[int, Field(ge=2, le=1000)] = 10
    variables: Annotated[dict[str, Variable], Field(max_length=MAX_OWN_VARIABLES)] = Field(
        default_factory=dict
    )
    weights: AnchoredPath | None = Field(default=None, exclude_if=operator.not_)
    source: Source = None

    @model_validator(mode="before")
    @classmethod
    def _with_the_models_defaults(cls, values: Any) -> Any:
        if isinstance(values, dict) and str(values.get("name")).strip().lower() == "summary":
            return {"dense": (), "kl_weight": 0.006} | values
        return values

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        if self.name == "summary" and self.dense:
            raise ValueError("the summary model has one layer, of hidden units, and no dense")
        return self

    @model_validator(mode="after")
    def _leaves_words_to_sites(self) -> Self:
        if any(variable.words for variable in self.variables.values()):
            raise ValueError("a site translates its own words, under [variables] in its site file")
        return self

    @property
    def architecture(self) -> Self:
        return self.model_copy(update={"weights": None, "source": model_source(self.name)})

    @property
    def start(self) -> bool | AnchoredPath:
        return self.weights or False


Architecture = ImageArchitecture | SeriesModel
