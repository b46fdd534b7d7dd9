"""What a deployed study remembers of its sites, for when they are absent or have moved on."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from fedcl.errors import FedclError
from fedcl.federation.protocol import Description, Identity
from fedcl.storage import write_atomically


class Finished(BaseModel):
    """The state in which a study once ended."""

    sites: tuple[str, ...]
    unvisited: tuple[str, ...]
    descriptions: dict[str, Description]
    labels: tuple[str, ...]


class History(BaseModel):
    format: Literal[1] = 1
    identities: dict[str, Identity] = Field(default_factory=dict)
    descriptions: dict[str, Description] = Field(default_factory=dict)
    finished: list[Finished] = Field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise FedclError(f"{path}: damaged, or written by a newer fedcl") from None

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2) + "\n")

    def extended_by(self, sites: tuple[str, ...]) -> list[Finished]:
        """The finished studies to which `sites` appends hospitals, the latest first."""
        return [
            each
            for each in reversed(self.finished)
            if each.sites != sites and each.sites == sites[: len(each.sites)]
        ]
