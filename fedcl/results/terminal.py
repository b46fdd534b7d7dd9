"""Tables for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fedcl.config.study import NamedStudy
from fedcl.data.labels import MACRO
from fedcl.federation.protocol import Description
from fedcl.results.tables import Results
from fedcl.results.wording import (
    LEAKAGE_NOTE,
    PRIVILEGED_NOTE,
    marked,
    privacy_note,
    with_deviation,
    with_interval,
)


def sites_table(sites: Mapping[str, Description]) -> Table:
    has_variables = any(site.variables for site in sites.values())
    counted = "variables" if has_variables else "labels"
    table = Table("site", "samples", "patients", counted, "device", "dropped", box=box.SIMPLE_HEAD)
    for name, site in sites.items():
        dropped = [f"{count:,} {reason}" for reason, count in site.dropped.items()]
        dropped += [f"{site.masked_values:,} impossible values"] * bool(site.masked_values)
        count = len(site.variables or site.labels)
        cells = name, f"{site.samples:,}", f"{site.patients:,}", count, site.device
        table.add_row(*(Text(str(cell)) for cell in cells), Text("\n".join(dropped) or "none"))
    return table


def print_comparison(results: Results, study: NamedStudy, console: Console) -> None:
    summary, spread = results.summary, f"deviation over {len(study.seeds)} seeds"
    if len(study.seeds) == 1:
        macro = results.final[results.final["label"] == MACRO]
        summary = summary.merge(macro[["strategy", "site", "auroc_ci_low", "auroc_ci_high"]])
        spread = "95% interval over patients"
    console.print(f"\nFinal models on the {study.evaluation.split} split, with the {spread}\n")
    for site, rows in summary.groupby("site", sort=False):
        scored, labels = rows["labels_scored"].min(), rows["labels"].max()
        mean = "" if study.task == "icu" else f": mean over {scored} of {labels} labels"
        _print_table(f"{site}{mean}", rows, console)
    if len(study.sites) > 1:
        _print_table("Mean over sites", results.overall, console)
    console.print("BWT: AUROC gained since the site's own visit; below zero is forgetting.")
    if study.task == "icu":
        console.print("SENS: the share of deaths that get a probability above 0.5.")
    else:
        console.print("FWT: AUROC above chance just before the site's visit.")
    if results.summary["privileged"].any():
        console.print(PRIVILEGED_NOTE)
    if study.privacy:
        console.print(privacy_note(results.privacy))


def _print_table(title: str, rows: pd.DataFrame, console: Console) -> None:
    measures = {"auroc": "AUROC", "auprc": "AUPRC", "bwt": "BWT"}
    measures |= {"sensitivity": "SENS"} if "sensitivity" in rows else {"fwt": "FWT"}
    table = Table("strategy", *measures.values(), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows.to_dict("records"):
        cells = [_cell(row, measure) for measure in measures]
        if pd.notna(row.get("auroc_ci_low")):
            cells[0] += f" ({row['auroc_ci_low']:.3f}-{row['auroc_ci_high']:.3f})"
        table.add_row(*map(Text, [marked(row["strategy"], row["privileged"]), *cells]))
    console.print(Text(title, style="bold"), table)


def _cell(row: Mapping[Any, Any], measure: str) -> str:
    sign = "+" if measure in ("bwt", "fwt") else ""
    return with_deviation(row[measure], row[f"{measure}_sd"], f"{sign}.3f") or "-"


def print_leakage(leakage: pd.DataFrame, console: Console) -> None:
    names = [name for name in ("strategy", "time", "seed", "visit", "event") if name in leakage]
    for (site, test), rows in leakage.groupby(["site", "test"], sort=False):
        table = Table(*names, "AUC", "change", "found", box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows.to_dict("records"):
            auc = with_interval(row["auc"], row["auc_low"], row["auc_high"])
            found = with_interval(row["tpr"], row["tpr_low"], row["tpr_high"], ".1%")
            cells = *(str(row[name]) for name in names), auc, f"{row['auc_change']:+.3f}", found
            table.add_row(*map(Text, cells))
        console.print(Text(f"{site}: {test} test", style="bold"), table)
    console.print(LEAKAGE_NOTE)


def print_frame(frame: pd.DataFrame, console: Console) -> None:
    columns = (Column(title, overflow="fold") for title in frame.columns)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for row in frame.astype(str).to_numpy():
        table.add_row(*map(Text, row))
    console.print(table)
