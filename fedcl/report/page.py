"""Putting report.html together from a run folder's tables."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedcl.report import figures, tables
from fedcl.report.verdict import verdict
from fedcl.results.comparison import best_strategy
from fedcl.results.folder import RunFolder
from fedcl.results.rendering import Files, figure_files, render
from fedcl.results.tables import Results
from fedcl.results.wording import LEAKAGE_NOTE, PRIVILEGED_NOTE, RESEARCH_USE, privacy_note
from fedcl.storage import write_atomically

_OWN_FILES = (
    *("differences", "labels", "forgetting", "transfer", "groups", "privacy", "leakage"),
    *(f"curves-{number + 1}" for number in range(figures.MAX_PANELS)),
)
_PRIVACY_ADVICE = (
    "This study used no differential privacy. Keeping records at their site is no guarantee: "
    "a model can reveal things about the patients whom it was trained on."
)


@dataclass(frozen=True)
class _Item:
    section: str
    name: str
    """Of its files in the folder `report`."""
    caption: str
    content: pd.DataFrame | figures.Drawing | None


def rebuild_report(run: Path | str) -> Path:
    folder = RunFolder(Path(run))
    folder.finished_manifest()
    with folder.claimed():
        return write_report(folder)


def write_report(folder: RunFolder) -> Path:
    manifest, results = folder.finished_manifest(), folder.results()
    sections: dict[str, list[dict[str, Any]]] = {}
    for name in _OWN_FILES:  # What this report lacks must not stay from the last one.
        for suffix in ("svg", "csv", "tex"):
            (folder.path / "report" / f"{name}.{suffix}").unlink(missing_ok=True)
    for item in _items(results, folder.frame("leakage"), manifest):
        files: Files = {}
        shown: dict[str, Any] = {"caption": item.caption, "table": None, "image": None}
        if isinstance(item.content, tuple):
            files = figure_files(item.name, *item.content, suffixes=["svg"])
            shown["image"] = base64.b64encode(_as_bytes(files[f"{item.name}.svg"])).decode()
        elif item.content is not None:
            if item.content.empty:
                continue
            shown["table"] = item.content
            files[f"{item.name}.csv"] = item.content.to_csv(index=False)
            files[f"{item.name}.tex"] = _as_latex(item.content)
        elif item.name:
            continue
        sections.setdefault(item.section, []).append(shown)
        for name, content in files.items():
            write_atomically(folder.path / "report" / name, content)
    page = render(
        "report.html",
        study=manifest["study"],
        sites=list(manifest["sites"]),
        skipped=manifest.get("skipped", {}),
        verdict=list(verdict(results)),
        sections=sections,
        use=RESEARCH_USE,
    )
    write_atomically(path := folder.path / "report.html", page)
    return path


def _items(results: Results, leakage: pd.DataFrame, manifest: Mapping[str, Any]) -> Iterator[_Item]:
    best = best_strategy(results.overall, privileged=False) or results.overall["strategy"].iloc[0]
    sites = list(manifest["sites"])
    cut = f" The first {figures.MAX_PANELS} are drawn; the run's CSV files have all."
    of_sites = cut * (len(sites) > figures.MAX_PANELS)
    of_strategies = cut * (len(results.overall) > figures.MAX_PANELS)

    intervals = ", with 95% intervals" * bool(manifest["study"]["evaluation"]["resamples"])

    text = f"Differences on the same patients and under the same seeds{intervals}."
    yield _Item("Verdict", "differences", text, figures.differences(results))
    text = (
        "Final models: the mean over labels, ± the deviation over seeds. AUROC is the chance that "
        "a case gets a higher score than a non-case, so 0.5 is guessing. "
        "AUPRC is average precision. "
    )
    note = PRIVILEGED_NOTE * bool(results.overall["privileged"].any())
    yield _Item("Accuracy", "scores", text + note, tables.scores(results))
    text = f"Differences in AUROC{intervals}."
    yield _Item("Accuracy", "differences", text, tables.differences(results))
    if results.final["label"].nunique() > 2:
        text = "AUROC. A blank is a label that was not learned, or has too few cases."
        yield _Item("By label", "labels", text, tables.labels(results))

    text = f"AUROC at each site after each visit. The order is {', '.join(sites)}."
    text += " Under disjoint, each visit is another model." * ("disjoint" in manifest["strategies"])
    yield _Item("Forgetting", "heat-maps", text + of_strategies, figures.heat_maps(results))
    text = "A line that falls after a site's own visit shows forgetting."
    yield _Item("Forgetting", "forgetting", text + of_sites, figures.forgetting(results))
    text = (
        "Backward transfer is the AUROC gained since a site's own visit. Forward transfer is its "
        "AUROC above chance just before that visit."
    )
    yield _Item("Forgetting", "transfer", text, tables.transfer(results))

    if not (bins := results.bins).empty:
        bins = bins[bins["seed"] == bins["seed"].iloc[0]]
        for number, site in enumerate(sites[: figures.MAX_PANELS], start=1):
            own, lines, whose = bins[bins["site"] == site], "strategy", "each final model"
            if own["label"].nunique() > 1:
                own, lines, whose = own[own["strategy"] == best], "label", best
            text = f"{site}: {whose}, first seed. Each point is a bin of at least ten patients."
            drawing = None if own.empty else figures.curves(own, lines)
            yield _Item("Curves", f"curves-{number}", text + of_sites, drawing)
    text = (
        f"AUROC of {best}, first seed{intervals}. Small groups are left out. Each mean is "
        "over the labels with enough cases in that group, so rows may cover different labels."
    )
    yield _Item("By sex and age", "groups", text, tables.groups(results, best))
    text = "Losses under the first seed. A line breaks where the model moves to another site."
    yield _Item("Training", "training", text + of_strategies, figures.training(results))

    text = "Over the whole study. Aggregates are scores, bins and mean losses. "
    yield _Item("What left each site", "traffic", text + note, tables.traffic(results))
    if results.privacy.empty:
        yield _Item("Privacy", "", _PRIVACY_ADVICE, None)
    else:
        yield _Item("Privacy", "privacy", privacy_note(results.privacy), tables.spent(results))
    text = f"Membership tests under the first seed. {LEAKAGE_NOTE}"
    yield _Item("Privacy", "leakage", text, tables.leakage(leakage))
    yield _Item(
        "Data and settings", "sites", "The sites, in visiting order.", tables.sites(manifest)
    )
    yield _Item(
        "Data and settings", "settings", "Settings and versions.", tables.settings(manifest)
    )


def _as_bytes(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _as_latex(table: pd.DataFrame) -> str:
    styled = table.astype(str).reset_index(drop=True).style.hide(axis="index")
    latex = styled.format(escape="latex").format_index(escape="latex", axis=1).to_latex(hrules=True)
    return latex.replace("±", r"$\pm$")
