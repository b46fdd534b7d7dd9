"""Table 1 and Figure 1 of Lenga et al., for any sites and strategies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedcl.data.labels import MACRO
from fedcl.federation.plan import Plan
from fedcl.results.rendering import Files, figure_files, table_files
from fedcl.results.tables import Results
from fedcl.results.wording import PRIVILEGED_NOTE, marked, with_deviation

_COLOURS = {False: "#0b6fa4", True: "#c2611a"}


def cxr_files(results: Results, plans: Sequence[Plan], split: str) -> Files:
    caption = (
        f"AUROC on the {split} split, with the standard deviation if there are several seeds. "
        "Initial is the model after the first site. A star marks a label that several sites have. "
        "A blank is a label that the model has not learned, or that lacks positives or negatives. "
    )
    return table_files("table1", table1(results, plans), caption + PRIVILEGED_NOTE) | figure1(
        results
    )


def table1(results: Results, plans: Sequence[Plan]) -> pd.DataFrame:
    """AUROC by site and label: after the common first visit, then for each final model."""
    columns = {}
    plain = [plan for plan in plans if plan.visits[0].stop.site and not plan.visits[0].recipes]
    if plain:
        first = results.metrics.query("visit == 1 and metric == 'auroc'")
        first = first[first["strategy"] == plain[0].strategy]
        columns["Initial"] = first.rename(columns={"evaluated_at": "site", "value": "auroc"})
    for plan in plans:
        rows = results.final[results.final["strategy"] == plan.strategy]
        columns[marked(plan.strategy, plan.privileged)] = rows

    cells = {title: _column(rows) for title, rows in columns.items()}
    table = pd.DataFrame(cells).reset_index()
    label = table["label"]
    starred = label.mask(label.duplicated(keep=False), label + "*")
    return table.assign(label=starred.mask(label == MACRO, "Average"))


def _column(rows: pd.DataFrame) -> "pd.Series[str]":
    spread = rows.groupby(["site", "label"], sort=False)["auroc"].agg(["mean", "std"])
    texts = pd.Series(
        [with_deviation(mean, sd, ".4f") for mean, sd in spread.to_numpy()], spread.index
    )
    for site, means in spread["mean"].drop(MACRO, level="label").groupby("site"):
        if 0 < means.count() < len(means):
            texts[site, MACRO] += f" ({means.count()} of {len(means)} labels)"
    return texts


def figure1(results: Results) -> Files:
    """Backward and forward transfer."""
    by_label = (
        results.final[results.final["label"] != MACRO]
        .groupby(["strategy", "privileged", "site", "label"], sort=False)[["bwt", "fwt"]]
        .mean()
        .reset_index()
    )
    backward_groups, forward_groups = (
        _by_strategy(by_label, measure) for measure in ("bwt", "fwt")
    )
    forward = by_label.dropna(subset="fwt")
    # With two sites, all strategies reach the second with the same model.
    if (forward.groupby(["site", "label"])["fwt"].nunique() == 1).all():
        once = forward.sort_values("privileged", kind="stable").drop_duplicates(["site", "label"])
        forward_groups = _by_strategy(once.assign(strategy=once["site"]), "fwt")

    widths = [max(len(groups), 2) for groups in (backward_groups, forward_groups)]

    def draw(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, width_ratios=widths)
        _panel(left, backward_groups, "Backward transfer", "AUROC change at earlier sites")
        _panel(right, forward_groups, "Forward transfer", "AUROC above chance before the visit")
        figure.supxlabel("Dots are labels; bars show their minimum, mean and maximum.", size=9)

    return figure_files("figure1", (2.5 + 0.85 * sum(widths), 4.2), draw)


def _by_strategy(rows: pd.DataFrame, measure: str) -> dict[tuple[str, bool], pd.Series]:
    groups = rows.dropna(subset=measure).groupby(["strategy", "privileged"], sort=False)
    return {(str(name), bool(privileged)): group[measure] for (name, privileged), group in groups}


def _panel(axes: Axes, groups: dict[tuple[str, bool], pd.Series], title: str, unit: str) -> None:
    for place, ((_, privileged), values) in enumerate(groups.items()):
        colour = _COLOURS[privileged]
        offsets = np.linspace(-0.12, 0.12, len(values) + 2)[1:-1]
        axes.scatter(place + offsets, values, s=12, color=colour, alpha=0.45, linewidths=0)
        axes.vlines(place, values.min(), values.max(), color=colour, linewidth=1)
        axes.hlines([values.min(), values.max()], place - 0.1, place + 0.1, color=colour)
        axes.hlines(values.mean(), place - 0.28, place + 0.28, color=colour, linewidth=2.5)
    if not groups:
        axes.text(0.5, 0.7, "needs two visits", ha="center", transform=axes.transAxes)
    axes.axhline(0, color="0.5", linewidth=0.8, zorder=0)
    names = [marked(*group).replace(" (", "\n(") for group in groups]
    is_crowded = any(len(name) > 12 for name, _ in groups)
    axes.set_xticks(range(len(groups)), names, size=9, rotation=30 * is_crowded)
    axes.set(title=title, ylabel=unit, xlim=(-0.6, max(len(groups), 1) - 0.4))
    axes.spines[["top", "right"]].set_visible(False)
