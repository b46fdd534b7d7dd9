"""What a site holds, read as training would read it. It is shown at the site and never sent."""

import difflib
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedcl.config.models import ImageArchitecture, SeriesModel
from fedcl.config.site import SiteConfig
from fedcl.config.study import Study
from fedcl.data.cache import cache_root
from fedcl.data.cohort import Cohort
from fedcl.data.problems import MAX_CHECKED, every_problem
from fedcl.data.reader import find_reader
from fedcl.data.splits import SPLITS
from fedcl.errors import listing
from fedcl.federation.holding import Holding
from fedcl.learning.tasks import make_task
from fedcl.progress import Report, unreported
from fedcl.usage.contact_sheet import write_contact_sheet

LATE_HOUR = 36


def check_site(
    site: SiteConfig, image_size: int, report: Report = unreported, study: Study | None = None
) -> dict[str, Any]:
    """Reads every file, which finds the bad ones and fills the cache."""
    if study:
        task = make_task(study.model.architecture)
    elif find_reader(site).task == "icu":
        task = make_task(SeriesModel())
    else:
        task = make_task(ImageArchitecture.parse({"image_size": image_size}, origin="check"))
    with every_problem():
        holding = Holding(site, task, report)
    patients, targets = holding.cohort.rows["patient"], holding.cohort.targets
    splits = holding.reference_splits
    return {
        "name": site.name,
        "reader": site.reader,
        "samples": len(patients),
        "patients": patients.nunique(),
        "positives": (targets == 1).sum().to_dict(),
        "known": targets.count().to_dict(),
        "masked_labels": [label for label in task.vocabulary if label not in targets],
        "own_labels": [label for label in targets.columns if label not in task.vocabulary],
        "splits": {
            split: {
                "samples": int((splits == split).sum()),
                "patients": patients[splits == split].nunique(),
            }
            for split in SPLITS
        },
        "groups": {name: int(count) for name, count in holding.groups.sum().items() if count},
        "dropped": dict(holding.cohort.dropped),
        "ignored_columns": list(holding.cohort.ignored_columns),
        "obstacle": holding.obstacle(),
        "cache": str(cache_root()),
    } | (measurements(holding.cohort) if task.name == "icu" else _images(holding))


def _images(holding: Holding) -> dict[str, Any]:
    rows = holding.cohort.rows
    return {
        "views": rows["view"].str.upper().value_counts().to_dict() if "view" in rows else {},
        "missing_files": list(holding.cohort.missing_files),
        "contact_sheet": str(write_contact_sheet(holding)),
    }


def measurements(cohort: Cohort) -> dict[str, Any]:
    measured, events = cohort.measured, cohort.events
    medians = events.groupby("variable", observed=False)["value"].median()
    present = measured[measured.any(axis=1)].to_dict("index")
    late = events["stay"][events["hour"] >= LATE_HOUR].nunique()
    return {
        "variables": {
            name: {**counts, "median": float(medians.at[name]) if counts["values"] else None}
            for name, counts in present.items()
        },
        "missing_variables": list(measured.index[measured["values"] == 0]),
        "masked_values": int(measured["masked"].sum()),
        "stays_ending_early": len(cohort.rows) - late,
    }


def print_check(facts: dict[str, Any], console: Console) -> None:
    def say(line: str) -> None:
        console.print(Text(line), soft_wrap=True)

    say(f"{facts['name']}: {facts['samples']:,} samples of {facts['patients']:,} patients")
    for split, counts in facts["splits"].items():
        say(f"  {split}: {counts['samples']:,} samples of {counts['patients']:,} patients")
    for name, absent in (("views", "not stated"), ("groups", "no sex or age"), ("dropped", "none")):
        if name in facts:
            counts = ", ".join(f"{count:,} {what}" for what, count in facts[name].items())
            say(f"{name.title()}: {counts or absent}")
    table = Table("label", "positive", "known", "prevalence", box=box.SIMPLE_HEAD)
    for label, positives in facts["positives"].items():
        known = facts["known"][label]
        table.add_row(Text(label), f"{positives:,}", f"{known:,}", f"{positives / known:.1%}")
    console.print(table)
    if "variables" in facts:
        console.print(_variables_table(facts["variables"]))
    for line in notes_on_stays(facts) if "variables" in facts else _notes_on_images(facts):
        say(line)
    say(f"A copy of what was read is kept in {facts['cache']}")
    if facts["obstacle"]:
        say(f"A study cannot use this site. {facts['obstacle']}")


def _notes_on_images(facts: dict[str, Any]) -> Iterator[str]:
    yield f"Masked here: {', '.join(facts['masked_labels']) or 'none'}"
    for label in facts["own_labels"]:
        near = difflib.get_close_matches(label.title(), facts["masked_labels"], n=1, cutoff=0.75)
        advice = f"; if it means {near[0]}, say so under [labels.synonyms]" if near else ""
        yield f"{label!r} is a label of its own{advice}"
    if ignored := ", ".join(facts["ignored_columns"]):
        yield f"Columns that hold no label values, and are ignored: {ignored}"
    if missing := listing(facts["missing_files"], "\n  ", MAX_CHECKED):
        yield f"Missing files:\n  {missing}"
    yield f"Look at some images as the model sees them: {facts['contact_sheet']}"


def _variables_table(variables: dict[str, dict[str, Any]]) -> Table:
    counts = ["stays", "values", "converted", "masked"]
    table = Table("variable", "median", *counts, box=box.SIMPLE_HEAD)
    for name, facts in variables.items():
        median = "" if facts["median"] is None else f"{facts['median']:.4g}"
        table.add_row(Text(name), median, *(f"{facts[count]:,}" for count in counts))
    return table


def notes_on_stays(facts: dict[str, Any]) -> Iterator[str]:
    yield f"Variables without a value: {', '.join(facts['missing_variables']) or 'none'}"
    if ignored := ", ".join(facts["ignored_columns"]):
        yield f"Names that are no variable, and are ignored: {ignored}"
    if masked := facts["masked_values"]:
        yield f"{masked:,} impossible or unreadable values are ignored"
    if early := facts["stays_ending_early"]:
        yield (
            f"{early:,} stays have no measurement from hour {LATE_HOUR} on. If they had ended by "
            "then, they give their outcome away and should be left out."
        )
