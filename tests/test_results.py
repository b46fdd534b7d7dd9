import io

import numpy as np
import pytest
from rich.console import Console

from fedcl.config.study import Study
from fedcl.federation.loop import Sent, VisitResult
from fedcl.federation.plan import plan_study
from fedcl.learning.metrics import RANKING, Score
from fedcl.learning.trainer import Epoch
from fedcl.results.cxr_paper import cxr_files, table1
from fedcl.results.tables import tabulate
from fedcl.results.terminal import print_comparison

AFTER_EACH_SITE = [[0.80, 0.60, 0.55], [0.70, 0.85, 0.60], [0.65, 0.75, 0.90]]


def scripted(strategy):
    """Every site has one defined label, and two that are undefined."""
    sites = [{"name": name, "reader": "image-table", "path": name} for name in "abc"]
    study = Study.parse({"sites": sites, "strategies": [strategy]}, "study")
    (plan,) = plan_study(study)
    visits = []
    for visit, row in zip(plan.visits, AFTER_EACH_SITE, strict=False):
        scores = {}
        for site, value in zip("abc", row, strict=True):
            values = {"Edema": value, f"x|<b>{site}": None, "Hernia": None, "macro": value}
            scores[site] = [
                Score(label=label, metric=metric, value=values[label])
                for label in values
                for metric in RANKING
            ]
        rest = dict, dict, (), {}, (Sent("step", "a", "weights", 1),)
        history = (Epoch(learning_rate=1),)
        visits.append(VisitResult(plan, 0, visit, (), (), "", "", history, scores, *rest))
    return study, plan, tabulate(study, visits)


def test_backward_and_forward_transfer():
    results = scripted("finetune")[2]
    summary = results.summary
    np.testing.assert_allclose(summary["auroc"], [0.65, 0.75, 0.90])
    np.testing.assert_allclose(summary["bwt"], [-0.15, -0.10, np.nan])
    np.testing.assert_allclose(summary["fwt"], [np.nan, 0.10, 0.10])
    assert results.overall["bwt"].item() == pytest.approx(-0.125)


@pytest.mark.parametrize(
    ("strategy", "expected"), [("disjoint", [0.80, 0.85, 0.90]), ("joint", [0.80, 0.60, 0.55])]
)
def test_baselines_without_a_sequence_have_no_transfer(strategy, expected):
    summary = scripted(strategy)[2].summary
    np.testing.assert_allclose(summary["auroc"], expected)
    assert summary[["bwt", "fwt"]].isna().all(axis=None)


def test_the_terminal_marks_privilege_and_how_many_labels_a_mean_covers():
    study, _, results = scripted("jt-20")
    console = Console(file=io.StringIO(), width=80)
    print_comparison(results, study, console)
    assert console.file.getvalue().count("jt-20 (privileged)") == 4
    assert console.file.getvalue().count("1 of 3 labels") == 3


def test_table_1_has_the_initial_column_stars_and_text_as_text():
    _, plan, results = scripted("finetune")
    table = table1(results, [plan])
    assert table.iloc[0].to_dict() == {
        "site": "a",
        "label": "Edema*",
        "Initial": "0.8000",
        "finetune": "0.6500",
    }
    assert table["label"].tolist()[1:4] == ["x|<b>a", "Hernia*", "Average"]
    assert table["finetune"][3] == "0.6500 (1 of 3 labels)"
    assert r"| x\|\<b\>a |" in cxr_files(results, [plan], "test")["table1.md"]
