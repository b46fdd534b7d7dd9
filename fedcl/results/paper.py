"""Table 1 and Figure 1 of Lenga et al., for any sites and strategies."""

import io
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedcl.data.labels import MACRO
from fedcl.federation.plan import Plan
from fedcl.results.tables import Results
from fedcl.results.wording import PRIVILEGED_NOTE, marked, with_deviation

_COLOURS = {False: "#0b6fa4", True: "#c2611a"}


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

    cells = {}
    for title, rows in columns.items():
        spread = rows.groupby(["site", "label"], sort=False)["auroc"].agg(["mean", "std"])
        texts = [with_deviation(mean, sd, ".4f") for mean, sd in spread.to_numpy()]
        cells[title] = pd.Series(texts, spread.index)
    table = pd.DataFrame(cells).reset_index()
    label = table["label"]
    starred = label.mask(label.duplicated(keep=False), label + "*")
    return table.assign(label=starred.mask(label == MACRO, "Average"))


def table1_markdown(table: pd.DataFrame, split: str) -> str:
    def line(cells: Sequence[object]) -> str:
        escaped = (re.sub(r"([\\|*_<>\[\]`&])", r"\\\1", str(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    lines = [line(list(table.columns)), "|---" * table.shape[1] + "|"]
    lines += [line(list(row)) for row in table.to_numpy()]
    caption = (
        f"AUROC on the {split} split, with the standard deviation if there are several seeds. "
        "Initial is the model after the first site. A star marks a label that several sites have. "
        "A blank is a label that the model has not learned, or that lacks positives or negatives. "
    )
    return "\n".join([*lines, "", caption + PRIVILEGED_NOTE, ""])


def figure1(results: Results) -> dict[str, bytes]:
    """Backward and forward transfer, by file suffix."""
    by_label = (
        results.final[results.final["label"] != MACRO]
        .groupby(["strategy", "privileged", "site", "label"], sort=False)[["bwt", "fwt"]]
        .mean()
        .reset_index()
    )
    backward, forward = (by_label.dropna(subset=measure) for measure in ("bwt", "fwt"))
    backward_groups = {
        (marked(str(strategy), bool(privileged)), bool(privileged)): rows["bwt"]
        for (strategy, privileged), rows in backward.groupby(["strategy", "privileged"], sort=False)
    }
    forward_groups = {}
    for site, at_site in forward.groupby("site", sort=False):
        # At the second site all strategies arrive with the same model.
        if (at_site.groupby("label")["fwt"].nunique() == 1).all() and not at_site[
            "privileged"
        ].all():
            forward_groups[str(site), False] = at_site.drop_duplicates("label")["fwt"]
    if len(forward_groups) < forward["site"].nunique():
        forward_groups = {
            (marked(str(strategy), bool(privileged)), bool(privileged)): rows["fwt"]
            for (strategy, privileged), rows in forward.groupby(
                ["strategy", "privileged"], sort=False
            )
        }

    widths = [max(len(groups), 2) for groups in (backward_groups, forward_groups)]
    images = {}
    with rc_context({"text.parse_math": False, "svg.hashsalt": "fedcl"}):
        figure = Figure(figsize=(2.5 + 0.85 * sum(widths), 4.2), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=widths)
        _panel(left, backward_groups, "Backward transfer", "AUROC change at earlier sites")
        _panel(right, forward_groups, "Forward transfer", "AUROC above chance before the visit")
        figure.supxlabel("Dots are labels; bars show their minimum, mean and maximum.", size=9)
        for suffix in ("png", "svg"):
            buffer = io.BytesIO()
            metadata = {"Date": None} if suffix == "svg" else None
            figure.savefig(buffer, format=suffix, dpi=150, metadata=metadata)
            images[suffix] = buffer.getvalue()
    return images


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
    names = [name.replace(" (", "\n(") for name, _ in groups]
    axes.set_xticks(
        range(len(groups)),
        names,
        size=9,
        rotation=30 if any(len(part) > 12 for name in names for part in name.split("\n")) else 0,
    )
    axes.set(title=title, ylabel=unit, xlim=(-0.6, max(len(groups), 1) - 0.4))
    axes.spines[["top", "right"]].set_visible(False)
