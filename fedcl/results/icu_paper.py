"""Tables 1 and 2 and Figure 2 of the C-BLSTM paper, for any scenarios and strategies."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedcl.config.study import NamedStudy
from fedcl.results.rendering import Files, figure_files, table_files
from fedcl.results.tables import Results
from fedcl.results.wording import PRIVILEGED_NOTE, marked, with_deviation

_COLUMNS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "sensitivity": "sensitivity",
    "bwt": "BWT of AUROC",
    "bwt_auprc": "BWT of AUPRC",
}
_BARS = ["auroc", "auprc", "sensitivity", "specificity"]


def icu_files(scenarios: Mapping[str, tuple[NamedStudy, Results]]) -> Files:
    """Table 1 has the scenarios within one hospital, and Table 2 those across several."""
    tables: dict[str, dict[str, pd.DataFrame]] = {}
    for title, (study, results) in scenarios.items():
        within = len({site.home for site in study.sites}) == 1
        tables.setdefault("table1" if within else "table2", {})[title] = results.overall
    splits = " or ".join(sorted({study.evaluation.split for study, _ in scenarios.values()}))
    caption = (
        f"Final models on the {splits} split: the mean over sites, with the standard deviation if "
        "there are several seeds. Sensitivity is at a probability of 0.5. BWT is the change since "
        f"a site's own visit. {PRIVILEGED_NOTE}"
    )
    overall = {title: results.overall for title, (_, results) in scenarios.items()}
    files = figure_files("figure2", (10, 0.9 + 2.6 * len(overall)), partial(_figure2, overall))
    for name, columns in tables.items():
        files |= table_files(name, _table(columns), caption)
    return files


def _names(overall: pd.DataFrame) -> Sequence[str]:
    return list(map(marked, overall["strategy"], overall["privileged"]))


def _table(scenarios: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    blocks = []
    for title, overall in scenarios.items():
        cells = {
            heading: [
                with_deviation(mean, deviation, "+.3f" if "bwt" in measure else ".3f")
                for mean, deviation in overall[[measure, f"{measure}_sd"]].to_numpy()
            ]
            for measure, heading in _COLUMNS.items()
        }
        blocks.append(pd.DataFrame({"scenario": title, "strategy": _names(overall), **cells}))
    return pd.concat(blocks, ignore_index=True)


def _figure2(scenarios: Mapping[str, pd.DataFrame], figure: Figure) -> None:
    """What a class-balanced coreset does: it trades specificity for sensitivity."""
    panels = figure.subplots(len(scenarios), 1, squeeze=False)[:, 0]
    for axes, (title, overall) in zip(panels, scenarios.items(), strict=True):
        places, width = np.arange(len(overall)), 0.8 / len(_BARS)
        for number, measure in enumerate(_BARS):
            axes.bar(
                places + (number + 0.5) * width - 0.4,
                overall[measure],
                width,
                yerr=overall[f"{measure}_sd"].fillna(0),
                label=_COLUMNS.get(measure, measure),
                color=["#0b6fa4", "#7fb8d8", "#c2611a", "#bbbbbb"][number],
                error_kw={"linewidth": 0.8},
            )
        names = [
            name.replace(" (", "\n(").replace("cblstm-", "cblstm-\n") for name in _names(overall)
        ]
        axes.set_xticks(places, names, size=9)
        axes.set(title=title, ylim=(0, 1), ylabel="mean over sites")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
