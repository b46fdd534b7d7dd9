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

from fedcl.config.base import AnchoredPath, Caseless, Settings
from fedcl.config.models import ImageModel, SeriesModel
from fedcl.config.privacy import PrivacySettings, with_the_models_defaults
from fedcl.config.site import OneOrMore, Share, SiteConfig, SiteEntry
from fedcl.plugins import load_plugin_files

StrategyName = Annotated[str, Caseless, Field(pattern=r"^\w[\w.+-]{0,99}$")]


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
    # Left out of a request at their defaults, so that they do not change the keys of stored steps.
    optimiser: Annotated[Literal["sgd", "adam"], Caseless] = Field(
        default="sgd", exclude_if=lambda name: name == "sgd"
    )
    keep: Annotated[Literal["best", "last", "average"], Caseless] = Field(
        default="best", exclude_if=lambda epoch: epoch == "best"
    )
    min_epoch_steps: PositiveInt = Field(default=1, exclude_if=lambda steps: steps == 1)

    def fixed(self, epochs: int, **changes: Any) -> Self:
        """For exactly this many epochs, on which the validation loss has no say."""
        schedule = {"epochs": epochs, "plateau_patience": epochs, "keep": "last"}
        return self.model_copy(update=schedule | changes)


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


ICU_TRAINING = TrainingSettings(
    optimiser="adam",
    epochs=30,
    batch_size=64,
    learning_rate=0.002,
    later_learning_rate=0.001,
    weight_decay=0,
    plateau_factor=0.3,
    plateau_patience=2,
    max_reductions=1,
    min_epoch_steps=16,
    augment=False,
    precision="fp32",
)
TaskName = Annotated[Literal["cxr", "icu"], Caseless]


class DeploymentSettings(Settings):
    """A simulation ignores these."""

    wait_hours: Annotated[float, Field(ge=0, le=10_000)] = 24
    absent: Annotated[Literal["fail", "skip"], Caseless] = "fail"
    own_labels: tuple[str, ...] = ()


class NamedStudy(Settings):
    """A study as its coordinator sees it, with sites that are only names."""

    task: TaskName = "cxr"
    sites: Annotated[tuple[SiteEntry, ...], Field(min_length=1)]
    plugins: Annotated[tuple[AnchoredPath, ...], OneOrMore] = ()
    strategies: Annotated[tuple[StrategyName, ...], Field(min_length=1)] = ("retain",)
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0,)
    model: ImageModel | SeriesModel = Field(default_factory=dict, validate_default=True)
    training: TrainingSettings = Field(default_factory=dict, validate_default=True)
    evaluation: EvaluationSettings = EvaluationSettings()
    privacy: PrivacySettings | None = None
    deployment: DeploymentSettings = DeploymentSettings()
    strategy: dict[StrategyName, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("sites", mode="before")
    @classmethod
    def _read_site_files(cls, sites: Any, info: ValidationInfo) -> Any:
        if not isinstance(sites, list | tuple):
            raise ValueError('expected a list of site files, such as ["a.toml", "b.toml"]')
        folder = info.context["folder"] if info.context else Path.cwd()
        return [
            cls._site(folder / Path(site).expanduser() if isinstance(site, str | Path) else site)
            for site in sites
        ]

    @classmethod
    def _site(cls, site: Any) -> Any:
        """A simulation's site gives its name. A file that is not here is named after its site."""
        if not isinstance(site, Path):
            return {"name": site.get("name")} if isinstance(site, dict) else site
        if site.is_file():
            return {"name": SiteConfig.load(site).name}
        return {"name": site.name.removesuffix(".toml")}

    @field_validator("plugins")
    @classmethod
    def _run_plugins(cls, plugins: tuple[Path, ...]) -> tuple[Path, ...]:
        load_plugin_files(plugins)
        return plugins

    @field_validator("model", mode="before")
    @classmethod
    def _of_the_task(cls, model: Any, info: ValidationInfo) -> Any:
        kind = SeriesModel if info.data.get("task") == "icu" else ImageModel
        return kind.model_validate(model, context=info.context)

    @field_validator("training", mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, training: Any, info: ValidationInfo) -> Any:
        if info.data.get("task") == "icu" and isinstance(training, dict):
            augment = getattr(info.data.get("model"), "name", None) == "summary"
            return ICU_TRAINING.model_dump() | {"augment": augment} | training
        return training

    @field_validator("privacy", mode="before")
    @classmethod
    def _for_the_model(cls, privacy: Any, info: ValidationInfo) -> Any:
        if isinstance(privacy, dict):
            return with_the_models_defaults(privacy, info.data.get("model", ImageModel()))
        return privacy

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

    def visit_settings(self, *, adapting: bool) -> VisitSettings:
        if not self.privacy:
            return self.training.for_visit(adapting=adapting)
        rate = self.privacy.learning_rate
        return VisitSettings(learning_rate=rate, momentum=0, weight_decay=0, augment=False)

    @property
    def site_names(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites)


class Study(NamedStudy):
    """A study to simulate, with every site's file."""

    sites: Annotated[tuple[SiteConfig, ...], Field(min_length=1)]

    @classmethod
    def _site(cls, site: Any) -> Any:
        return SiteConfig.load(site) if isinstance(site, Path) else site
