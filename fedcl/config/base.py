"""What all settings share: strict keys, paths relative to their file, readable errors."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from fedcl.errors import ConfigError, suggestion


def _anchor(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    return (folder / path.expanduser()).resolve()


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnchoredPath = Annotated[Path, AfterValidator(_anchor)]
Caseless = BeforeValidator(_lower)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            unknown = [
                f"unknown key {key!r}; {suggestion(key, cls.model_fields)}"
                for key in values
                if key not in cls.model_fields
            ]
            if unknown:
                raise ValueError("; ".join(unknown))
        return values

    @classmethod
    def parse(cls, values: Any, origin: object, folder: Path | None = None) -> Self:
        """Validate `values`; errors name `origin`, and paths are relative to `folder`."""
        try:
            return cls.model_validate(values, context={"folder": folder or Path.cwd()})
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = ".".join(str(part) for part in problem["loc"])
                cause = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{origin}: {key}: {cause}" if key else f"{origin}: {cause}")
            raise ConfigError("\n".join(problems)) from None

    @classmethod
    def load(cls, path: Path | str) -> Self:
        path = Path(path)
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path}: not valid TOML: {error}") from None
        return cls.parse(values, origin=path, folder=path.absolute().parent)
