"""The report's tables, as a reader sees them."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from rich.filesize import decimal

from fedcl.data.demographics import GROUPS
from fedcl.data.labels import MACRO
from fedcl.results.comparison import ALL_SITES
from fedcl.results.tables import Results
from fedcl.results.wording import marked, with_deviation, with_interval

_MAX_SITE_COLUMNS = 6


def scores(results: Results) -> pd.DataFrame:
    table, rows = _over_seeds(results, {"auroc": "AUROC", "auprc": "AUPRC"}, ".3f"), results.summary
    if rows["labels"].max() > 1:
        table["Labels"] = rows["labels_scored"].astype(str) + " of " + rows["labels"].astype(str)
    return table


def transfer(results: Results) -> pd.DataFrame:
    return _over_seeds(results, {"bwt": "Backward", "fwt": "Forward"}, "+.3f")


def _over_seeds(results: Results, measures: Mapping[str, str], style: str) -> pd.DataFrame:
    rows = results.summary.dropna(subset=list(measures), how="all")
    cells = {
        title: [with_deviation(a, b, style) for a, b in rows[[name, f"{name}_sd"]].to_numpy()]
        for name, title in measures.items()
    }
    table = pd.DataFrame({"Site": rows["site"], "Strategy": _strategies(rows), **cells})
    return table.iloc[pd.factorize(table["Site"])[0].argsort(kind="stable")]


def differences(results: Results) -> pd.DataFrame:
    if (rows := results.comparison).empty:
        return rows
    cells = _intervals(rows, "difference", "ci_low", "ci_high", "+.3f")
    rows = rows.assign(cell=cells)
    if rows["site"].nunique() > _MAX_SITE_COLUMNS:
        rows = rows[rows["site"] == ALL_SITES]
    table = _wide(rows, ["against", "strategy"], "site")
    return table.rename(columns={"against": "Compared with", "strategy": "Strategy"})


def labels(results: Results) -> pd.DataFrame:
    final = results.final.assign(strategy=_strategies(results.final))
    final = final[final["label"] != MACRO]
    seeds = final.groupby(["site", "label", "strategy"], sort=False)["auroc"]
    cells = seeds.agg(lambda values: with_deviation(values.mean(), values.std(), ".3f"))
    table = _wide(cells.reset_index(name="cell"), ["site", "label"], "strategy")
    return table.rename(columns={"site": "Site", "label": "Label"})


def groups(results: Results, strategy: str) -> pd.DataFrame:
    if (rows := results.groups).empty:
        return rows
    rows = rows.query("strategy == @strategy and seed == seed.iloc[0]", engine="python")
    rows = rows.iloc[rows["group"].map(GROUPS.index).argsort(kind="stable")]
    table = rows[["site", "group", "patients", "labels"]].rename(columns=str.title)
    table["AUROC"] = _intervals(rows, "auroc", "ci_low", "ci_high", ".3f")
    return table.sort_values("Site", kind="stable")


def traffic(results: Results) -> pd.DataFrame:
    if (rows := results.traffic).empty:
        return rows
    return (
        rows.assign(bytes=rows["bytes"].map(decimal))
        .rename(columns=str.title)
        .rename(columns={"Bytes": "Size"})
    )


def spent(results: Results) -> pd.DataFrame:
    titles = {
        "strategy": "Strategy",
        "site": "Site",
        "epsilon": "Epsilon",
        "noise_multiplier": "Noise multiplier",
        "steps": "Steps",
        "study_epsilon": "Epsilon of the whole study",
    }
    return results.privacy.filter(items=list(titles)).round(2).rename(columns=titles)


def leakage(rows: pd.DataFrame) -> pd.DataFrame:
    if rows.empty:
        return rows
    rows = rows[rows["seed"] == rows["seed"].iloc[0]]
    table: pd.DataFrame = rows[["site", "strategy", "visit", "test"]].rename(columns=str.title)
    table["AUC"] = _intervals(rows, "auc", "auc_low", "auc_high", ".3f")
    table["Change"] = rows["auc_change"].map("{:+.3f}".format)
    table["Found"] = _intervals(rows, "tpr", "tpr_low", "tpr_high", ".1%")
    return table


def sites(manifest: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Site": name,
            "Patients": f"{site['patients']:,}",
            "Samples": f"{site['samples']:,}",
            "Test samples": f"{site['split_samples']['test']:,}",
            "Labels": len(site["labels"]),
            "Dropped": ", ".join(f"{count:,} {why}" for why, count in site["dropped"].items()),
        }
        for name, site in manifest["sites"].items()
    )


def settings(manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Without the site files, whose paths and policies are their hospitals' business."""

    def lines() -> Iterator[tuple[str, Mapping[str, Any]]]:
        study = manifest["study"]
        yield "study", {"task": study["task"], "seeds": study["seeds"]}
        yield "model", study["model"] | {"weights": None}
        yield from ((name, study.get(name) or {}) for name in ("training", "evaluation", "privacy"))
        for name, strategy in manifest["strategies"].items():
            yield from ((name, part["settings"]) for part in strategy["parts"])
        yield "versions", manifest["versions"]

    shown = [
        (name, ", ".join(f"{key} = {value}" for key, value in values.items() if value is not None))
        for name, values in lines()
    ]
    return pd.DataFrame([line for line in shown if line[1]], columns=["Of", "Settings"])


def _strategies(rows: pd.DataFrame) -> list[str]:
    return list(map(marked, rows["strategy"], rows["privileged"]))


def _intervals(rows: pd.DataFrame, value: str, low: str, high: str, style: str) -> list[str]:
    return [with_interval(a, b, c, style) for a, b, c in rows[[value, low, high]].to_numpy(float)]


def _wide(rows: pd.DataFrame, index: list[str], columns: str) -> pd.DataFrame:
    """`cell` by `index` and `columns`, both in the order in which they come."""
    wide = rows.pivot(index=index, columns=columns, values="cell").fillna("")
    order = pd.MultiIndex.from_frame(rows[index].drop_duplicates())
    return (
        wide.reindex(index=order, columns=rows[columns].unique())
        .rename_axis(columns=None)
        .reset_index()
    )
