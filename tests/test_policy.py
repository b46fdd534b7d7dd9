"""A site's policy, whatever the study asks for."""

import numpy as np
import pandas as pd
import pytest
from helpers import run, write_table_site
from icu_helpers import run_icu, write_event_site

from fedcl.config.policy import Policy
from fedcl.config.site import SiteConfig
from fedcl.federation.permissions import CORESETS, allowed_methods
from fedcl.federation.protocol import SiteFailedError
from fedcl.federation.site import Site
from fedcl.learning.metrics import scorable
from fedcl.parcel import Parcel


@pytest.mark.parametrize(
    ("policy", "strategy", "settings", "code"),
    [
        ({"kinds": ["weights"]}, "ewc", {}, "not-allowed"),
        ({"kinds": ["posterior"]}, "finetune", {}, "not-allowed"),
        ({"strategies": ["lwf"]}, "ewc", {}, "not-allowed"),
        ({}, "smuggle", {}, "not-allowed"),
        ({"strategies": ["smuggle"]}, "smuggle", {}, "refused-at-gate"),
        ({"max_megabytes": 0.1}, "finetune", {}, "too-large"),
        ({"min_patients": 22}, "finetune", {}, "too-few-patients"),
        ({}, "ewc", {"fisher_samples": 1}, "too-few-patients"),
    ],
)
def test_a_study_cannot_loosen_it(policy, strategy, settings, code, tmp_path):
    sites = [write_table_site(tmp_path, name) | {"policy": policy} for name in "ab"]
    with pytest.raises(SiteFailedError, match=rf"site 'a' .*\[{code}\]"):
        run(tmp_path / "out", sites, [strategy], strategy={strategy: settings})


@pytest.mark.parametrize(
    ("policy", "settings", "code"),
    [
        ({"strategies": ["cblstm-rp"]}, {}, "not-allowed"),
        ({"kinds": ["weights"]}, {}, "not-allowed"),
        ({}, {"coreset_size": 2}, "too-few-patients"),
    ],
)
def test_it_governs_posteriors_and_coresets(policy, settings, code, tmp_path):
    sites = [write_event_site(tmp_path, name) | {"policy": policy} for name in "ab"]
    with pytest.raises(SiteFailedError, match=rf"site 'a' .*\[{code}\]"):
        run_icu(tmp_path / "out", sites, ["cblstm"], strategy={"cblstm": settings})


def test_allowing_a_strategy_allows_its_parts_and_no_other():
    assert allowed_methods(Policy(strategies=("ewc-binary",))).keys() == {"ewc-binary", "ewc"}
    parts = {"cblstm", "cblstm-rp", "cblstm-r", CORESETS.method}
    assert allowed_methods(Policy(strategies=("cblstm",))).keys() == parts


def test_patients_count_towards_a_score_and_not_their_images():
    targets = np.array([[1, 1], [1, 0], [0, 1], [0, 0], [np.nan, 0]], np.float32)
    assert scorable(targets, np.array([7, 7, 8, 9, 9]), 2).tolist() == [False, True]


def test_no_metric_on_too_few_patients_leaves(exchanges, tmp_path):
    site = write_table_site(tmp_path, "a")
    results = run(tmp_path / "out", [site | {"policy": {"min_scored": 7}}], ["finetune"])
    assert results.metrics[["value", "ci_low", "ci_high"]].isna().all(axis=None)
    trained = next(reply.meta for _, _, reply in exchanges if reply.meta["reply"] == "trained")
    assert [epoch["validation_loss"] for epoch in trained["history"]] == [None, None]


def test_a_changed_policy_is_not_answered_from_stored_scores(tmp_path):
    site = write_table_site(tmp_path, "a")
    for least, is_blank in (7, True), (1, False):
        results = run(tmp_path / "out", [site | {"policy": {"min_scored": least}}], ["finetune"])
        assert set(results.metrics["value"].isna()) == {is_blank}


def test_no_request_singles_out_a_patient(exchanges, tmp_path):
    site = write_table_site(tmp_path, "a")
    table = pd.read_csv(site["path"])
    table.assign(Mass=np.where(table.index < 12, table["Mass"], np.nan)).to_csv(
        site["path"], index=False
    )
    run(tmp_path / "out", [site], ["finetune"])
    hospital, (_, request, _) = Site("a", [SiteConfig(**site)], tmp_path, Policy()), exchanges[1]
    (source,) = request.meta["sources"]

    def reply(**changes):
        message = Parcel(request.arrays, {**request.meta, **changes})
        return Parcel.from_bytes(hospital.handle(message.to_bytes())).meta

    assert reply()["labels"] == ["Edema"]
    assert reply(sources=[source] * 2)["code"] == "bad-request"
    assert reply(sources=[source | {"share": 0.99}])["code"] == "privileged"
    only_mass = [name if name == "Mass" else f"not {name}" for name in request.meta["labels"]]
    assert reply(labels=only_mass)["code"] == "too-few-patients"


def test_a_small_coreset_does_not_even_join_the_batches(exchanges, tmp_path):
    settings = {"hospital": "h", "policy": {}}
    sites = [write_event_site(tmp_path, name, prefix=name) | settings for name in "ab"]
    with pytest.raises(SiteFailedError, match="too-few-patients"):
        run_icu(tmp_path / "out", sites, ["cblstm"], strategy={"cblstm": {"coreset_size": 2}})
    assert exchanges[-1][1].meta["mixed_in"]
