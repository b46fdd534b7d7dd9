"""The study file: which sites are visited, with which model and strategies."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedcl.config.base import AnchoredPath, Settings
from fedcl.config.site import Caseless, Share, SiteConfig

StrategyName = Annotated[str, Caseless, Field(pattern=r"^\w[\w.+-]{0,99}$")]


class Architecture(Settings):
    """The part of the model settings that a site needs."""

    name: Annotated[str, Caseless] = "densenet121"
    image_size: Annotated[int, Field(ge=16, le=2048)] = 224


class ModelSettings(Architecture):
    pretrained: bool = True
    weights: AnchoredPath | None = None

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.weights and not self.pretrained:
            raise ValueError("weights names a pretrained file, but pretrained is false")
        return self

    @property
    def architecture(self) -> Architecture:
        return Architecture(name=self.name, image_size=self.image_size)


class VisitSettings(Settings):
    """How one visit trains. The defaults are those of Lenga et al. (2020)."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 0.01
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    plateau_factor: Share = 0.1
    plateau_patience: NonNegativeInt = 0
    max_reductions: NonNegativeInt = 2
    augment: bool = True
    precision: Annotated[Literal["auto", "fp32", "bf16"], Caseless] = "auto"


class TrainingSettings(VisitSettings):
    """The `later_` settings apply to visits that adapt an already trained model."""

    later_epochs: PositiveInt | None = None
    later_learning_rate: PositiveFloat | None = None
    later_weight_decay: NonNegativeFloat = 0.0

    def for_visit(self, *, adapting: bool) -> VisitSettings:
        values = {key: getattr(self, key) for key in VisitSettings.model_fields}
        if adapting:
            values["epochs"] = self.later_epochs or self.epochs
            values["learning_rate"] = self.later_learning_rate or self.learning_rate
            values["weight_decay"] = self.later_weight_decay
        return VisitSettings(**values)


class EvaluationSettings(Settings):
    split: Annotated[Literal["test", "validation"], Caseless] = "test"
    resamples: Annotated[int, Field(ge=0, le=100_000)] = 1000


class Study(Settings):
    task: Annotated[Literal["cxr"], Caseless] = "cxr"
    sites: Annotated[tuple[SiteConfig, ...], Field(min_length=1)]
    strategies: Annotated[tuple[StrategyName, ...], Field(min_length=1)]
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0,)
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    strategy: dict[StrategyName, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("sites", mode="before")
    @classmethod
    def _read_site_files(cls, sites: Any, info: ValidationInfo) -> Any:
        if not isinstance(sites, list | tuple):
            raise ValueError('expected a list of site files, such as ["a.toml", "b.toml"]')
        folder = info.context["folder"] if info.context else Path.cwd()
        return [
            SiteConfig.load(folder / Path(site).expanduser())
            if isinstance(site, str | Path)
            else site
            for site in sites
        ]

    @model_validator(mode="after")
    def _nothing_twice(self) -> Self:
        lists: dict[str, Counter[object]] = {
            "site": Counter(site.name.casefold() for site in self.sites),
            "strategy": Counter(self.strategies),
            "seed": Counter(self.seeds),
        }
        for kind, counts in lists.items():
            item, count = counts.most_common(1)[0]
            if count > 1:
                raise ValueError(f"the {kind} {item!r} is listed {count} times")
        return self

    @property
    def site_names(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites)
