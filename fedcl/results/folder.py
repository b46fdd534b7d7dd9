"""The run folder."""

import itertools
import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import pandas as pd

from fedcl.config.study import NamedStudy
from fedcl.errors import FedclError, listing
from fedcl.federation.loop import VisitResult
from fedcl.federation.plan import Plan
from fedcl.federation.protocol import Description
from fedcl.federation.store import StepStore
from fedcl.hashing import digest
from fedcl.results.cxr_paper import cxr_files
from fedcl.results.icu_paper import icu_files
from fedcl.results.models import model_files
from fedcl.results.rendering import Files
from fedcl.results.tables import Results
from fedcl.storage import alone, write_atomically

FORMAT = 1
_MANIFEST = "run.json"
_FRAMES = [field.name for field in fields(Results)]
_ALWAYS_THERE = ("metrics", "final", "summary", "overall", "history")
_TEXT_COLUMNS = dict.fromkeys(
    ["strategy", "against", "site", "trained_at", "evaluated_at", "label"], str
)
_RESULTS = (
    *(f"{name}.csv" for name in _FRAMES),
    *(f"table{number}.{suffix}" for number in (1, 2) for suffix in ("csv", "md")),
    *(f"figure{number}.{suffix}" for number in (1, 2) for suffix in ("png", "svg")),
    "models",
    "leakage.csv",
    "report.html",
    "report",
)
_PACKAGES = {
    "fedcl",
    "flwr",
    "ray",
    "torch",
    "timm",
    "numpy",
    "opacus",
    "pandas",
    "pydicom",
    "pillow",
    "pyro-ppl",
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.sites = self.path / "sites"
        self.steps = StepStore(self.path / "steps")
        self._manifest = self.path / _MANIFEST

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one run. One with someone else's files in the way is refused."""
        if self._manifest.exists():
            self._read_manifest()
        elif taken := [n for n in (*_RESULTS, "sites", "steps") if (self.path / n).exists()]:
            raise FedclError(
                f"{self.path}: not a run folder, yet it holds {listing(taken)}; choose another"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with alone(self.path / ".lock", "another run is using this folder", patience=0):
            if not self._manifest.exists():
                self._write_manifest({})
            yield

    def refuse_own_model(self, study: NamedStudy) -> None:
        start = study.model.start
        if isinstance(start, Path) and start.is_relative_to(self.path.resolve() / "models"):
            raise FedclError(
                f"{start}: the study would replace its own start; choose another run folder"
            )

    def publish(
        self,
        study: NamedStudy,
        plans: Sequence[Plan],
        sites: Mapping[str, Description],
        visits: Sequence[VisitResult],
        results: Results,
        facts: Mapping[str, Any],
    ) -> Path | None:
        """Write the results. If the folder held different ones, return where they were moved."""
        frames = {name: getattr(results, name) for name in _FRAMES}
        files: Files = {
            f"{name}.csv": frame.to_csv(index=False) for name, frame in frames.items() if len(frame)
        }
        outcome = digest(files["metrics.csv"], [result.scored_digest for result in visits])
        earlier = None
        if self._read_manifest().get("outcome", outcome) != outcome:
            earlier = self._set_aside()
        versions = {
            package.name.lower().replace("_", "-"): package.version for package in distributions()
        }
        self._write_manifest(
            {
                "outcome": outcome,
                "study": study.model_dump(mode="json"),
                "strategies": {
                    plan.strategy: {
                        "privileged": plan.privileged,
                        "parts": [recipe.model_dump() for recipe in plan.recipes],
                    }
                    for plan in plans
                },
                "sites": {
                    name: site.model_dump(exclude={"reply", "contract"})
                    for name, site in sites.items()
                },
                **facts,
                "versions": {"python": platform.python_version()}
                | {name: versions[name] for name in sorted(_PACKAGES & versions.keys())},
            }
        )
        if study.task == "icu":
            files |= icu_files({", ".join(study.site_names): (study, results)})
        else:
            files |= cxr_files(results, plans, study.evaluation.split)
        for name in (name for name, frame in frames.items() if frame.empty):
            (self.path / f"{name}.csv").unlink(missing_ok=True)
        for name, content in files.items():
            write_atomically(self.path / name, content)
        for path, content in model_files(study, visits):
            write_atomically(self.path / "models" / path, content)
        return earlier

    def finished_manifest(self) -> dict[str, Any]:
        if not self._manifest.is_file():
            raise FedclError(f"{self.path}: not a run folder; it has no {_MANIFEST}")
        if "study" not in (manifest := self._read_manifest()):
            raise FedclError(f"{self.path}: its study has not finished; run it again to resume")
        return manifest

    def results(self) -> Results:
        return Results(**{name: self.frame(name) for name in _FRAMES})

    def frame(self, name: str) -> pd.DataFrame:
        """Empty if the run has no such table."""
        path = self.path / f"{name}.csv"
        if not path.exists() and name not in _ALWAYS_THERE:
            return pd.DataFrame()
        try:  # A site may be called "NA" or "007".
            return pd.read_csv(path, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=[""])
        except ValueError as error:
            raise FedclError(
                f"{path}: damaged ({error}); run the study again to rewrite it"
            ) from None

    def add_leakage(self, leakage: pd.DataFrame) -> None:
        write_atomically(self.path / "leakage.csv", leakage.to_csv(index=False))

    def _set_aside(self) -> Path:
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        # The manifest goes last, so a move that was interrupted carries on in the same place.
        place = next(place for place in places if not (place / _MANIFEST).exists())
        place.mkdir(parents=True, exist_ok=True)
        for name in _RESULTS:
            if (self.path / name).exists():
                (self.path / name).rename(place / name)
        write_atomically(place / _MANIFEST, self._manifest.read_bytes())
        return place

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = json.loads(self._manifest.read_bytes())
            version = manifest["fedcl_run_format"]
        except (ValueError, KeyError, TypeError):
            raise FedclError(f"{self._manifest}: not fedcl's; choose another folder") from None
        if version != FORMAT:
            raise FedclError(f"{self._manifest}: run format {version} needs a newer fedcl")
        return manifest

    def _write_manifest(self, content: dict[str, Any]) -> None:
        manifest = json.dumps({"fedcl_run_format": FORMAT, **content}, indent=2)
        write_atomically(self._manifest, manifest + "\n")
