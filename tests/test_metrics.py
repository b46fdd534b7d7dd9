import numpy as np
import pytest
from helpers import NAN, samples_of, vector_visit
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score
from torch import nn

from fedcl.learning.inference import predict_logits
from fedcl.learning.metrics import Predictions, Ranking, score_labels


def scored(targets, scores, patients=None, resamples=200):
    targets = np.array(targets, np.float32).reshape(len(targets), -1)
    patients = np.arange(len(targets)) if patients is None else patients
    labels = list("abc"[: targets.shape[1]])
    results = score_labels(
        Predictions(labels, targets, np.reshape(scores, targets.shape), patients), resamples, 0
    )
    return {(score.label, score.metric): score for score in results}


@pytest.mark.parametrize("batch_size", [1, 2, 3, 4])
def test_auroc_is_over_all_samples_whatever_the_batch_size(batch_size):
    model = nn.Linear(1, 1)
    nn.init.ones_(model.weight)
    samples = samples_of([[0.1], [0.2], [0.8], [0.9]], [[0], [1], [0], [1]])
    logits = predict_logits(vector_visit().task, model, samples, batch_size)
    assert scored(samples.targets, logits.numpy())["a", "auroc"].value == 0.75


def test_undefined_labels_are_null_and_left_out_of_the_mean():
    scores = scored([[0, 0, NAN], [1, 0, NAN]], [[0.1] * 3, [0.9] * 3])
    assert [scores[label, "auroc"].value for label in (*"abc", "macro")] == [1.0, None, None, 1.0]
    assert scores["b", "auprc"].ci_low is None


def test_no_defined_label_gives_no_mean():
    assert scored([0, 0], [0.1, 0.2])["macro", "auroc"].value is None


@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 4), st.integers(0, 5)), min_size=2, max_size=25
    ),
    st.lists(st.integers(0, 3), min_size=6, max_size=6),
)
def test_a_resample_equals_scikit_learn_on_repeated_patients(rows, copies):
    truth, scores, patients = map(np.array, zip(*rows, strict=True))
    assume(truth.any())
    found = Ranking(truth, scores, patients, 6).weighted(np.array(copies, float)[:, None])[:, 0]
    truth, scores = (np.repeat(array, np.array(copies)[patients]) for array in (truth, scores))
    if len(set(truth)) < 2:
        assert np.isnan(found).all()
    else:
        expected = [roc_auc_score(truth, scores), average_precision_score(truth, scores)]
        np.testing.assert_allclose(found[:2], expected, atol=1e-12)


def test_the_interval_matches_delongs_and_copies_of_a_patient_do_not_narrow_it():
    generator = np.random.default_rng(0)
    truth = generator.random(400) < 0.4
    scores = truth + generator.normal(size=400)
    wins = scores[truth, None] > scores[~truth]
    error = np.sqrt(wins.mean(1).var() / truth.sum() + wins.mean(0).var() / (~truth).sum())
    copies = np.repeat(np.arange(400), 5)
    score = scored(truth[copies], scores[copies], copies, resamples=2000)["macro", "auroc"]
    assert score.ci_low < score.value < score.ci_high
    assert score.ci_high - score.ci_low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_sensitivity_and_specificity_agree_with_scikit_learn_in_every_resample():
    generator = np.random.default_rng(0)
    truth, patients = generator.random(60) < 0.3, generator.integers(25, size=60)
    logits, weights = generator.normal(truth - 0.5).round(1), generator.integers(3, size=(25, 4))
    found = Ranking(truth, logits, patients, 25).weighted(weights.astype(float))[2:]
    expected = [
        recall_score(truth, logits > 0, average=None, sample_weight=column[patients])[::-1]
        for column in weights.T
    ]
    np.testing.assert_allclose(found.T, expected)
