from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcl.config.site import SplitSettings
from fedcl.data.cohort import Cohort
from fedcl.data.splits import assign_splits, draw_patients
from fedcl.errors import DataError


def split_of(patients, seed=0, supplied=None, **settings):
    rows = pd.DataFrame({"patient": [f"p{patient}" for patient in patients]})
    rows = rows if supplied is None else rows.assign(split=supplied)
    splits = assign_splits(Cohort(Path("labels.csv"), rows, rows), SplitSettings(**settings), seed)
    return {name: set(group) for name, group in rows["patient"].groupby(splits)}


@given(st.lists(st.integers(0, 40), max_size=80), st.integers(0, 9), st.randoms())
def test_no_patient_is_in_two_splits_and_row_order_does_not_matter(extra, seed, random):
    patients = [0, 1, 2, *extra]
    splits = split_of(patients, seed)
    assert len(splits) == 3
    assert sum(map(len, splits.values())) == len(set(patients))
    assert split_of(random.sample(patients, len(patients)), seed) == splits


def test_validation_is_resampled_for_each_seed_and_test_is_not():
    first, second = (split_of(range(1000), seed) for seed in (0, 1))
    assert [len(first[name]) for name in ("train", "validation", "test")] == [700, 100, 200]
    assert first["test"] == second["test"] != split_of(range(1000), **{"test": 0.3})["test"]
    assert len(first["validation"] & second["validation"]) < 30


def test_supplied_splits_are_kept_and_only_the_others_are_drawn():
    supplied = ["train"] * 17 + ["test"] * 3
    splits = split_of(range(20), supplied=supplied)
    assert (splits["test"], len(splits["validation"])) == ({"p17", "p18", "p19"}, 2)
    assert split_of(range(20), 5, ["validation", *supplied[1:]])["validation"] == {"p0"}
    assert split_of(range(20), supplied=supplied, official=False) == split_of(range(20))


def test_a_supplied_split_that_overlaps_is_refused():
    with pytest.raises(DataError, match=r"labels\.csv: .* more than one part: p1;"):
        split_of([0, 1, 1, 2], supplied=["train", "train", "test", "train"])


def test_a_smaller_draw_is_part_of_a_larger_one():
    patients = pd.Series(np.repeat(np.arange(50), 2).astype(str))
    small, large = (draw_patients(patients, count, "share", 0) for count in (10, 30))
    assert (small.sum(), large.sum(), (small & large).sum()) == (20, 60, 20)
