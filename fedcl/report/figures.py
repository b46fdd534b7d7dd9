"""The report's figures. Each function gives a size in inches and what draws it."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedcl.data.labels import MACRO
from fedcl.results.comparison import ALL_SITES
from fedcl.results.tables import Results

Drawing = tuple[tuple[float, float], Callable[[Figure], None]]

MAX_PANELS = 12
_MAX_CELLS_WITH_TEXT = 100
_WIDTH = 10
_BLUE = "#0b6fa4"


def differences(results: Results) -> Drawing | None:
    if (rows := results.comparison).empty:
        return None
    reference = rows["against"].iloc[0]
    rows = rows[(rows["against"] == reference) & (rows["site"] == ALL_SITES)].sort_values(
        "difference"
    )

    def draw(figure: Figure) -> None:
        axes, places = figure.subplots(), np.arange(len(rows))
        axes.axvline(0, color="0.5", lw=0.8)
        axes.hlines(places, rows["ci_low"], rows["ci_high"], color=_BLUE)
        axes.plot(rows["difference"], places, "o", color=_BLUE)
        axes.set_yticks(places, rows["strategy"])
        axes.set(xlabel=f"Mean AUROC minus that of {reference}", ylim=(-0.6, len(rows) - 0.4))
        axes.spines[["top", "right"]].set_visible(False)

    return (7, 0.9 + 0.32 * len(rows)), draw


def heat_maps(results: Results) -> Drawing | None:
    grids = _by_visit(results)
    values = pd.concat(grids.values()).to_numpy()
    if np.isnan(values).all():
        return None
    sites = results.metrics["evaluated_at"].nunique()

    def draw(figure: Figure) -> None:
        for axes, (strategy, grid) in zip(_panels(figure, len(grids)), grids.items(), strict=False):
            low, high = min(np.nanmin(values), 0.5), 1.0
            axes.imshow(
                grid, cmap="Blues", vmin=low, vmax=high, aspect="auto", interpolation="none"
            )
            axes.set(title=strategy, xlabel="After visit")
            step = math.ceil(max(grid.shape) / 12)
            axes.set_xticks(range(0, grid.shape[1], step), grid.columns[::step])
            axes.set_yticks(range(0, len(grid), step), grid.index[::step], size=8)
            for (row, column), value in np.ndenumerate(grid.to_numpy()):
                if grid.size <= _MAX_CELLS_WITH_TEXT and not math.isnan(value):
                    colour = "white" if value > low + 0.6 * (high - low) else "black"
                    axes.text(
                        column, row, f"{value:.3f}", ha="center", va="center", size=7, c=colour
                    )

    return _size(len(grids), 1 + 0.3 * min(sites, 12)), draw


def forgetting(results: Results) -> Drawing | None:
    has_transfer = set(results.overall.dropna(subset="bwt")["strategy"])
    grids = {name: grid for name, grid in _by_visit(results).items() if name in has_transfer}
    sites = results.metrics["evaluated_at"].unique()
    if not grids:
        return None

    def draw(figure: Figure) -> None:
        for axes, site in zip(_panels(figure, len(sites)), sites, strict=False):
            for (name, grid), style in zip(grids.items(), _styles(), strict=False):
                axes.plot(grid.loc[site], marker="o", ms=3, label=name, **style)
            axes.set(title=site, xlabel="After visit", ylabel="AUROC")
            axes.set_xlim(
                0.8, results.metrics["visit"][results.metrics["strategy"].isin(grids)].max() + 0.2
            )
            axes.locator_params("x", integer=True)
        _legend(figure)

    return _size(len(sites), 2.6), draw


def curves(bins: pd.DataFrame, lines: str) -> Drawing:
    """ROC, precision-recall and calibration, with a line for each value in the column `lines`."""

    def draw(figure: Figure) -> None:
        roc, precision, calibration = figure.subplots(1, 3)
        for (name, own), style in zip(bins.groupby(lines, sort=False), _styles(), strict=False):
            samples, positives = own["samples"].to_numpy(), own["positives"].to_numpy()
            called, found = np.cumsum(samples[::-1]), np.cumsum(positives[::-1])
            false, recall = called - found, found / found[-1]
            roc.plot(np.r_[0, false / false[-1]], np.r_[0, recall], lw=1, label=name, **style)
            precision.plot(recall, found / called, lw=1, **style)
            calibration.plot(own["probability"], positives / samples, lw=1, marker=".", **style)
        for axes in (roc, calibration):
            axes.axline((0, 0), slope=1, color="0.7", lw=0.8, zorder=0)
        square = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
        roc.set(title="ROC", xlabel="False-positive rate", ylabel="Sensitivity", **square)
        precision.set(title="Precision-recall", xlabel="Sensitivity", ylabel="Precision", **square)
        calibration.set(title="Calibration", xlabel="Predicted", ylabel="Observed share")
        _legend(figure)

    return (_WIDTH, 3.2), draw


def training(results: Results) -> Drawing | None:
    history = results.history[results.history["seed"] == results.history["seed"].iloc[0]]
    if history["train_loss"].isna().all():
        return None
    routes = history.groupby("strategy", sort=False)

    def draw(figure: Figure) -> None:
        for axes, (strategy, own) in zip(_panels(figure, len(routes)), routes, strict=False):
            own = own.assign(place=np.arange(1, len(own) + 1))
            # A blank row after each visit breaks the line.
            gaps = own.drop_duplicates("visit", keep="last")[["place"]] + 0.5
            own = pd.concat([own, gaps]).sort_values("place")
            for name, colour in (("train", _BLUE), ("validation", "#c2611a")):
                axes.plot(own["place"], own[f"{name}_loss"], ".-", ms=3, lw=1, c=colour, label=name)
            axes.set(title=strategy, xlabel="Epoch of the route", ylabel="Loss")
        _legend(figure)

    return _size(len(routes), 2.4), draw


def _by_visit(results: Results) -> dict[str, pd.DataFrame]:
    """For each strategy, sites by visits: the macro AUROC, as a mean over seeds."""
    rows = results.metrics[
        (results.metrics["label"] == MACRO) & (results.metrics["metric"] == "auroc")
    ]
    return {
        str(name): own.pivot_table("value", "evaluated_at", "visit", dropna=False, sort=False)
        for name, own in rows.groupby("strategy", sort=False)
    }


def _layout(panels: int) -> tuple[int, int]:
    rows = math.ceil(min(panels, MAX_PANELS) / 4)
    return rows, math.ceil(min(panels, MAX_PANELS) / rows)


def _size(panels: int, height: float) -> tuple[float, float]:
    rows, columns = _layout(panels)
    return min(_WIDTH, 1.5 + 3 * columns), rows * height


def _panels(figure: Figure, count: int) -> Sequence[Axes]:
    return [
        figure.add_subplot(*_layout(count), 1 + place) for place in range(min(count, MAX_PANELS))
    ]


def _styles() -> Iterator[dict[str, Any]]:
    for dashes in cycle(["-", "--", ":"]):
        yield from ({"color": colormaps["tab10"](place), "ls": dashes} for place in range(10))


def _legend(figure: Figure) -> None:
    lines = figure.axes[0].get_lines()
    named = [line for line in lines if not str(line.get_label()).startswith("_child")][:16]
    figure.legend(
        named, [str(line.get_label()) for line in named], loc="outside right center", fontsize=8
    )
