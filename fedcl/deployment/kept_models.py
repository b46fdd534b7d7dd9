"""The models that a deployed site has seen, kept so that it can test them for leakage by itself."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from fedcl.federation import protocol
from fedcl.leakage.trials import Trial
from fedcl.parcel import Arrays, Parcel
from fedcl.storage import write_atomically

MAX_BYTES = 2_000_000_000


class _Sighting(BaseModel):
    format: Literal[1] = 1
    time: datetime
    request: protocol.Train | protocol.Evaluate
    weights: str
    origin: str
    """Of a training, the model that first came on its route; of a final model, what left."""

    @property
    def name(self) -> str:
        return f"{self.time:%Y%m%dT%H%M%S%f}.json"


class KeptModels:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, request: protocol.Train | protocol.Evaluate, came: Arrays, left: Arrays) -> None:
        """Of a route, its last training here and its final model."""
        sightings = self._sightings()
        if isinstance(request, protocol.Evaluate):
            if not (origin := request.details and request.details.descends_from):
                return
        elif any(source.coreset for source in request.sources):
            return
        elif request.round and (same := [s for s in sightings if _same_route(s, request)]):
            sightings.remove(same[-1])
            origin = same[-1].origin
        else:
            origin = self._store(came)
        now = datetime.now(UTC)
        new = _Sighting(time=now, request=request, weights=self._store(left), origin=origin)
        write_atomically(self._folder / new.name, new.model_dump_json())
        self._keep_only([*sightings, new])

    def trials(self) -> Iterator[Trial]:
        sightings = self._sightings()
        for left in (each for each in sightings if isinstance(each.request, protocol.Train)):
            later = {
                each.weights: each
                for each in sightings
                if isinstance(each.request, protocol.Evaluate)
                and each.origin == left.weights != each.weights
            }
            models = (
                (_columns(s), partial(self._load, s.weights)) for s in (left, *later.values())
            )
            yield Trial(left.request, partial(self._load, left.origin), tuple(models))

    def _sightings(self) -> list[_Sighting]:
        paths = sorted(self._folder.glob("*.json"))
        return [_Sighting.model_validate_json(path.read_bytes()) for path in paths]

    def _keep_only(self, sightings: list[_Sighting]) -> None:
        """As many of the newest as fit."""
        sizes = {path: path.stat().st_size for path in self._folder.iterdir()}
        kept: set[Path] = set()
        for each in reversed(sightings):
            needed = {self._folder / each.name, self._path(each.weights), self._path(each.origin)}
            if kept and sum(sizes.get(path, 0) for path in kept | needed) > MAX_BYTES:
                break
            kept |= needed
        for path in sorted(sizes.keys() - kept, key=lambda path: path.suffix):
            path.unlink()

    def _store(self, weights: Arrays) -> str:
        parcel = Parcel({"weights": weights})
        if not self._path(parcel.digest).exists():
            parcel.save(self._path(parcel.digest))
        return parcel.digest

    def _load(self, name: str) -> Arrays:
        return Parcel.load(self._path(name)).arrays["weights"]

    def _path(self, name: str) -> Path:
        return self._folder / f"{name[:32]}.safetensors"


def _same_route(earlier: _Sighting, request: protocol.Train) -> bool:
    route = {"action", "architecture", "seed", "sources", "recipes"}
    return earlier.request.model_dump(include=route) == request.model_dump(include=route)


def _columns(seen: _Sighting) -> dict[str, Any]:
    return {
        "time": f"{seen.time:%Y-%m-%d %H:%M}",
        "seed": seen.request.seed,
        "model": seen.weights[:12],
        "event": "left" if isinstance(seen.request, protocol.Train) else "came back",
    }
