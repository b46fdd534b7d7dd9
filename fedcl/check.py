"""What a site holds, read as training would read it. It is shown at the site and never sent."""

import difflib
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedcl.config.site import SiteConfig
from fedcl.config.study import Architecture
from fedcl.data.cache import cache_root
from fedcl.data.splits import SPLITS
from fedcl.federation.holding import Holding
from fedcl.learning.tasks import make_task
from fedcl.progress import Report, unreported


def check_site(site: SiteConfig, image_size: int, report: Report = unreported) -> dict[str, Any]:
    """Decodes every image, which finds bad files and fills the cache for that size."""
    task = make_task("cxr", Architecture.parse({"image_size": image_size}, origin="check"))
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
        "dropped": dict(holding.cohort.dropped),
        "ignored_columns": list(holding.cohort.ignored_columns),
        "obstacle": holding.obstacle(),
        "cache": str(cache_root()),
    }


def print_check(facts: dict[str, Any], console: Console) -> None:
    def say(line: str) -> None:
        console.print(Text(line))

    say(f"{facts['name']}: {facts['samples']:,} samples of {facts['patients']:,} patients")
    for split, counts in facts["splits"].items():
        say(f"  {split}: {counts['samples']:,} samples of {counts['patients']:,} patients")
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in facts["dropped"].items())
    say(f"Dropped: {dropped or 'none'}")
    table = Table("label", "positive", "known", "prevalence", box=box.SIMPLE_HEAD)
    for label, positives in facts["positives"].items():
        known = facts["known"][label]
        table.add_row(Text(label), f"{positives:,}", f"{known:,}", f"{positives / known:.1%}")
    console.print(table)
    say(f"Masked here: {', '.join(facts['masked_labels']) or 'none'}")
    for label in facts["own_labels"]:
        near = difflib.get_close_matches(label.title(), facts["masked_labels"], n=1, cutoff=0.75)
        advice = f"; if it means {near[0]}, say so under [labels.synonyms]" if near else ""
        say(f"{label!r} is a label of its own{advice}")
    if ignored := ", ".join(facts["ignored_columns"]):
        say(f"Columns that hold no label values, and are ignored: {ignored}")
    say(f"Decoded images are kept in {facts['cache']}")
    if facts["obstacle"]:
        say(f"A study cannot use this site. {facts['obstacle']}")
