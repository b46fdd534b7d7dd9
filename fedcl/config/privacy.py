"""The `[privacy]` section of a study."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from fedcl.config.base import Caseless, Settings
from fedcl.config.models import ImageModel, SeriesModel

MAX_STEPS = 100_000
Epsilon = Annotated[float, Field(ge=0.1, le=1000)]
Delta = Annotated[float, Field(ge=1e-12, le=1e-3)]
Rate = Annotated[float, Field(ge=1e-4, le=1)]
DEFAULT_DELTA = 1e-5

_DEFAULTS = {
    "head": {"clip": 0.05, "learning_rate": 200.0},
    "image": {"clip": 1.0, "learning_rate": 0.05},
    "summary": {"clip": 1.5, "learning_rate": 0.5},
    "lstm": {"clip": 1.0, "learning_rate": 1.5},
}


class PrivacySettings(Settings):
    """What one model, of one strategy and seed, may reveal about a patient whom it trained on."""

    epsilon: Epsilon
    delta: Delta = DEFAULT_DELTA
    trained: Annotated[Literal["head", "all"], Caseless]
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 100
    """At each site, over all its visits."""
    sampling_rate: Rate = 0.2
    clip: PositiveFloat
    learning_rate: PositiveFloat


def with_the_models_defaults(
    values: dict[str, Any], model: ImageModel | SeriesModel
) -> dict[str, Any]:
    usual = "head" if isinstance(model, ImageModel) and model.start else "all"
    trained = str(values.get("trained", usual)).strip().lower()
    if isinstance(model, ImageModel):
        kind = "head" if trained == "head" else "image"
    elif trained == "head":
        raise ValueError('trained = "head" needs an image model')
    else:
        kind = "summary" if model.name == "summary" else "lstm"
    return {"trained": trained, **_DEFAULTS[kind], **values}
