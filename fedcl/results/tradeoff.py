"""Accuracy, forgetting and leakage against epsilon."""

import math
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from fedcl.results.rendering import Files, figure_files, table_files
from fedcl.results.tables import Results
from fedcl.results.wording import LEAKAGE_NOTE, with_deviation

_MEASURES = {
    "auroc": "AUROC",
    "bwt": "Backward transfer",
    "loss threshold": "Leakage AUC, loss threshold",
    "calibrated": "Leakage AUC, calibrated",
}


def tradeoff(runs: Mapping[float, tuple[Results, pd.DataFrame]]) -> pd.DataFrame:
    """From each epsilon's results and leakage, a row for each strategy, seed and site."""
    keys, frames = ["strategy", "seed", "site"], []
    for epsilon, (results, leakage) in runs.items():
        # A site's own last visit is what left it.
        own = leakage[leakage["trained_at"] == leakage["site"]]
        own = own.drop_duplicates([*keys, "test"], keep="last")
        found = own.pivot_table("auc", keys, "test").reset_index()
        scores = results.final.query("label == 'macro'")[[*keys, "auroc", "bwt"]]
        frames.append(scores.merge(found, how="left").assign(epsilon=epsilon))
    return pd.concat(frames, ignore_index=True)[["epsilon", *keys, *_MEASURES]]


def tradeoff_table(rows: pd.DataFrame) -> pd.DataFrame:
    seeds = rows.groupby(["site", "strategy", "epsilon"], sort=False)
    cells = {
        title: seeds[name].agg(lambda values: with_deviation(values.mean(), values.std(), ".3f"))
        for name, title in _MEASURES.items()
    }
    table = pd.DataFrame(cells).reset_index().sort_values(["site", "strategy"], kind="stable")
    return table.assign(epsilon=table["epsilon"].map(_name))


def tradeoff_files(rows: pd.DataFrame) -> Files:
    sites, epsilons = rows["site"].unique(), list(rows["epsilon"].unique())

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(sites), len(_MEASURES), squeeze=False, sharex=True)
        for line, site in zip(grid, sites, strict=True):
            for axes, (measure, title) in zip(line, _MEASURES.items(), strict=True):
                for name, own in rows[rows["site"] == site].groupby("strategy", sort=False):
                    seeds = own.groupby("epsilon", sort=False)[measure]
                    places = [epsilons.index(epsilon) for epsilon in seeds.mean().index]
                    axes.errorbar(places, seeds.mean(), seeds.std(), marker="o", ms=4, label=name)
                if measure != "auroc":
                    axes.axhline(0 if measure == "bwt" else 0.5, color="0.6", lw=0.8, zorder=0)
                axes.set_xticks(range(len(epsilons)), map(_name, epsilons))
                axes.set_title(f"{site}\n{title}", size=10)
        grid[0, 0].legend(fontsize=8)
        figure.supxlabel("Epsilon of each model. Bars are deviations over seeds.", size=10)

    caption = f"Means and deviations over seeds. Leakage is of the model that left. {LEAKAGE_NOTE}"
    return (
        figure_files("tradeoff", (12, 0.5 + 2.6 * len(sites)), draw)
        | table_files("tradeoff-table", tradeoff_table(rows), caption)
        | {"tradeoff.csv": rows.to_csv(index=False)}
    )


def _name(epsilon: float) -> str:
    return "none" if math.isinf(epsilon) else f"{epsilon:g}"
