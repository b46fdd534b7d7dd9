"""Tables for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedcl.config.study import Study
from fedcl.data.labels import MACRO
from fedcl.federation.protocol import Description
from fedcl.results.tables import MEASURES, Results
from fedcl.results.wording import PRIVILEGED_NOTE, marked, with_deviation


def sites_table(sites: Mapping[str, Description]) -> Table:
    table = Table("site", "samples", "patients", "labels", "device", "dropped", box=box.SIMPLE_HEAD)
    for name, site in sites.items():
        dropped = "\n".join(f"{count:,} {reason}" for reason, count in site.dropped.items())
        cells = name, f"{site.samples:,}", f"{site.patients:,}", len(site.labels), site.device
        table.add_row(*(Text(str(cell)) for cell in cells), Text(dropped or "none"))
    return table


def print_comparison(results: Results, study: Study, console: Console) -> None:
    summary, spread = results.summary, f"deviation over {len(study.seeds)} seeds"
    if len(study.seeds) == 1:
        macro = results.final[results.final["label"] == MACRO]
        summary = summary.merge(macro[["strategy", "site", "auroc_ci_low", "auroc_ci_high"]])
        spread = "95% interval over patients"
    console.print(f"\nFinal models on the {study.evaluation.split} split, with the {spread}\n")
    for site, rows in summary.groupby("site", sort=False):
        scored, labels = rows["labels_scored"].min(), rows["labels"].max()
        _print_table(f"{site}: mean over {scored} of {labels} labels", rows, console)
    if len(study.sites) > 1:
        _print_table("Mean over sites", results.overall, console)
    console.print("BWT: AUROC gained since the site's own visit; below zero is forgetting.")
    console.print("FWT: AUROC above chance just before the site's visit.")
    if results.summary["privileged"].any():
        console.print(PRIVILEGED_NOTE)


def _print_table(title: str, rows: pd.DataFrame, console: Console) -> None:
    table = Table("strategy", *map(str.upper, MEASURES), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows.to_dict("records"):
        cells = [_cell(row, measure) for measure in MEASURES]
        if pd.notna(row.get("auroc_ci_low")):
            cells[0] += f" ({row['auroc_ci_low']:.3f}-{row['auroc_ci_high']:.3f})"
        table.add_row(*map(Text, [marked(row["strategy"], row["privileged"]), *cells]))
    console.print(Text(title, style="bold"), table)


def _cell(row: Mapping[Any, Any], measure: str) -> str:
    sign = "+" if measure in ("bwt", "fwt") else ""
    return with_deviation(row[measure], row[f"{measure}_sd"], f"{sign}.3f") or "-"
