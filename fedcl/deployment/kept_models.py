"""The models that a deployed site has seen, kept so that it can test them for leakage by itself."""

import os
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
    incoming: str | None
    """Only at a route's first training here."""


class KeptModels:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, request: protocol.Train | protocol.Evaluate, came: Arrays, left: Arrays) -> None:
        is_first = isinstance(request, protocol.Train) and not request.round
        is_first = is_first and not any(source.coreset for source in request.sources)
        sighting = _Sighting(
            time=datetime.now(UTC),
            request=request,
            incoming=self._store(came) if is_first else None,
            weights=self._store(left),
        )
        write_atomically(
            self._folder / f"{sighting.time:%Y%m%dT%H%M%S%f}.json", sighting.model_dump_json()
        )
        total = 0
        for path in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True):
            if (total := total + path.stat().st_size) > MAX_BYTES:
                path.unlink()

    def trials(self) -> Iterator[Trial]:
        """A site is not told the route, so a later model counts for the last training like it."""
        groups: list[list[_Sighting]] = []
        latest: dict[str, list[_Sighting]] = {}
        for path in sorted(self._folder.glob("*.json")):
            seen = _Sighting.model_validate_json(path.read_bytes())
            kind = seen.request.model_dump_json(include={"architecture", "seed", "labels"})
            if seen.incoming:
                groups.append([])
                latest[kind] = groups[-1]
            latest.get(kind, []).append(seen)
        for first, *rest in groups:
            left = [each for each in (first, *rest) if isinstance(each.request, protocol.Train)]
            scored = [each for each in rest if each not in left]
            # Of a route with many rounds, only the first and the last.
            unique = {each.weights: each for each in [*scored, left[-1], first]}
            models = tuple(
                (_columns(each), partial(self._load, each.weights))
                for each in sorted(unique.values(), key=lambda each: each.time)
                if self._path(each.weights).exists()
            )
            if models and first.incoming and self._path(first.incoming).exists():
                yield Trial(first.request, partial(self._load, first.incoming), models)

    def _store(self, weights: Arrays) -> str:
        parcel = Parcel({"weights": weights})
        if (path := self._path(parcel.digest)).exists():
            path.touch()
        else:
            parcel.save(path)
        return parcel.digest

    def _load(self, name: str) -> Arrays:
        return Parcel.load(self._path(name)).arrays["weights"]

    def _path(self, name: str) -> Path:
        return self._folder / f"{name[:32]}.safetensors"


def _columns(seen: _Sighting) -> dict[str, Any]:
    return {
        "time": f"{seen.time:%Y-%m-%d %H:%M}",
        "seed": seen.request.seed,
        "model": seen.weights[:12],
        "event": "left" if isinstance(seen.request, protocol.Train) else "came later",
    }
