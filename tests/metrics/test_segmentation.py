from itertools import permutations

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score

from pyg_hep.metrics import ClassScores, ProngScores, SegmentationScores


@pytest.mark.parametrize("sharpness", [0.01, 1, 30, "ties"])
def test_class_scores_equal_scikit_learn_s(sharpness):
    random = np.random.default_rng(0)
    label = random.choice([-1, 0, 1, 1, 2, 3], 4000)
    logits = random.normal(size=(4000, 4)) + np.eye(4)[label]
    weight = np.exp(logits.round() if sharpness == "ties" else sharpness * logits / 4)
    probability, known = weight / weight.sum(axis=1, keepdims=True), label >= 0
    scores = ClassScores(4)
    for part in slice(1000), slice(1000, None):
        scores.update(label[part], probability[part])
    expected = roc_auc_score(
        label[known], probability[known], multi_class="ovr", average="weighted"
    )
    assert scores.weighted_auc() == pytest.approx(expected, abs=5e-4)
    assert np.array_equal(
        scores.confusion, confusion_matrix(label[known], probability[known].argmax(1))
    )


def test_an_absent_class_is_undefined_and_leaves_the_mean():
    scores, zeros = SegmentationScores(["a", "b", "c"]), np.zeros(2, int)
    scores.update(zeros, np.array([0, 1]), zeros, np.array([[0.9, 0.1, 0], [0.2, 0.8, 0]]), zeros)
    summary = scores.summary()
    assert (summary["ovr_auc"], summary["noise_rejection"]) == (1, None)
    assert summary["classes"]["c"] == {
        "hits": 0,
        "prongs": 0,
        "auc": None,
        "calibration_error": 0,
        "completeness": None,
        "efficiency": None,
        "purity": None,
    }


def test_prong_scores_by_hand():
    """Predictions 5 and 6 both go to prong 0; 6 also swallows prong 1 and a noise hit."""
    true = np.array([0, 0, 0, 0, 0, 1, -1, -1])
    predicted = np.array([5, 5, 6, 6, -1, 6, 6, -1])
    scores = ProngScores(3)
    scores.update(np.zeros(8, int), np.array([1, 1, 1, 1, 2, 2, 0, 0]), true, predicted)
    assert (scores.matched_hits, scores.prong_hits) == (3, 6)
    assert (scores.rejected_hits, scores.noise_hits) == (1, 2)
    np.testing.assert_allclose(scores.means(), [[np.nan, 4 / 5, 0], [np.nan, 4 / 6, np.nan]])


@pytest.mark.parametrize("seed", range(6))
def test_matched_hits_are_the_most_over_all_permutations(seed):
    event, true, predicted = np.random.default_rng(seed).integers([[0], [-1], [-1]], 4, (3, 60))
    scores = ProngScores(1)
    scores.update(event, np.zeros(60, int), true, predicted)
    maps = [np.array([*order, -2]) for order in permutations(range(4))]
    best = [max(((m[true] == predicted) & (event == e)).sum() for m in maps) for e in range(4)]
    assert scores.matched_hits == sum(best)


def test_calibration_equals_scikit_learn_s_curve_and_sees_overconfidence():
    random = np.random.default_rng(0)
    probability = random.dirichlet(np.ones(3), 20_000)
    label = (random.random((20_000, 1)) > probability.cumsum(axis=1)).sum(axis=1)
    honest, bold = ClassScores(3), ClassScores(3)
    honest.update(label, probability)
    bold.update(label, probability**3)
    hits, expected, found = honest.calibration[1]
    curve = calibration_curve(label == 1, probability[:, 1], n_bins=10, strategy="uniform")
    np.testing.assert_allclose([found / hits, expected / hits], curve)
    assert honest.calibration_errors().max() < 0.015
    assert bold.calibration_errors()[-1] > 0.15
