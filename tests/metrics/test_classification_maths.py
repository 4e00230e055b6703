"""The classification scores against scikit-learn, on the set itself and under a resample's weights."""

import numpy as np
import pytest
from sklearn import metrics as sk

from scanjudge.metrics.classification import Calibration, Choices, Columns, mean_of_defined
from scanjudge.metrics.curves import SortedScores, thinned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, about absent classes


def close(value):
    return pytest.approx(value, abs=1e-9, rel=0)


def draws(rng, cases):
    """Weights for the whole set and for a resample, and the cases that each stands for."""
    weights = np.stack([np.ones(cases), rng.multinomial(cases, np.full(cases, 1 / cases))])
    return weights, [np.repeat(np.arange(cases), row.astype(int)) for row in weights]


def plain_ece(hit, confidence, bins):
    index = np.array([next(n for n in range(bins) if value <= (n + 1) / bins) for value in confidence])
    return sum(abs(hit[index == n].mean() - confidence[index == n].mean()) * np.mean(index == n) for n in set(index))


@pytest.mark.parametrize("seed", range(12))
def test_each_column_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    cases = rng.integers(4, 60)
    positive = rng.random((3, cases)) < rng.uniform(0.05, 0.9, (3, 1))
    probability = (0.3 * positive + 0.7 * rng.random(positive.shape)).round(rng.choice([1, 12]))
    columns, (weights, picks) = Columns(positive, probability >= 0.5, probability), draws(rng, cases)
    counts = columns.counts(weights)
    for draw, picked in enumerate(picks):
        for n, (y, p) in enumerate(zip(positive[:, picked], probability[:, picked], strict=True)):
            at, called, both = (draw, n), p >= 0.5, 0 < y.mean() < 1
            assert counts.precision()[at] == close(sk.precision_score(y, called, zero_division=0))
            assert counts.recall()[at] == close(sk.recall_score(y, called, zero_division=0))
            assert counts.f1()[at] == close(sk.f1_score(y, called, zero_division=0))
            assert counts.accuracy()[at] == close(sk.accuracy_score(y, called))
            assert counts.balanced_accuracy()[at] == close(sk.balanced_accuracy_score(y, called))
            assert columns.brier(weights)[at] == close(sk.brier_score_loss(y, p))
            assert columns.ece(10, weights)[at] == close(plain_ece(y, p, 10))
            kappa, auroc, ap = counts.kappa()[at], columns.auroc(weights)[at], columns.average_precision(weights)[at]
            assert kappa == close(sk.cohen_kappa_score(y, called)) if both else np.isnan(kappa)
            assert auroc == close(sk.roc_auc_score(y, p)) if both else np.isnan(auroc)
            assert ap == close(sk.average_precision_score(y, p)) if y.any() else np.isnan(ap)


@pytest.mark.parametrize("seed", range(12))
def test_a_choice_among_classes_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    cases, classes = rng.integers(8, 60), np.arange(rng.integers(3, 8))
    label, probability = rng.choice(classes, cases), rng.dirichlet(np.ones(len(classes)), cases)
    chosen = probability.argmax(axis=1)
    columns = Columns(label == classes[:, None], chosen == classes[:, None], probability.T)
    choices, (weights, picks) = Choices(columns), draws(rng, cases)
    for draw, picked in enumerate(picks):
        y, called, p = label[picked], chosen[picked], probability[picked]
        assert (choices.confusion(weights)[draw] == sk.confusion_matrix(y, called, labels=classes)).all()
        assert choices.accuracy(weights)[draw] == close(sk.accuracy_score(y, called))
        assert choices.balanced_accuracy(weights)[draw] == close(sk.balanced_accuracy_score(y, called))
        counts = columns.counts(weights)
        f1 = counts.mean_of_occurring(counts.f1())[draw]
        assert f1 == close(sk.f1_score(y, called, average="macro"))
        assert choices.brier(weights)[draw] == close(sk.brier_score_loss(y, p, labels=classes))
        assert choices.ece(15, weights)[draw] == close(plain_ece(y == called, p.max(axis=1), 15))
        for ours, theirs in {"none": None, "linear": "linear", "quadratic": "quadratic"}.items():
            expected = sk.cohen_kappa_score(y, called, labels=classes, weights=theirs)
            assert choices.kappa(ours, weights)[draw] == close(expected)


def test_crg_is_a_third_for_any_constant_answer_and_a_fifth_when_wholly_wrong():
    positive, weights = np.array([[True, False, False], [False, True, False]]), np.ones((1, 3))
    for called, crg in ((positive, 1), (~positive, 1 / 5), (positive | True, 1 / 3), (positive & False, 1 / 3)):
        assert Columns(positive, called, called * 1.0).counts(weights).crg() == close([crg])


def test_a_bin_includes_its_upper_edge():
    calibration = Calibration.of(np.ones(5), np.array([0, 0.1, 0.3, 0.7, 1]), 10, np.ones((1, 5)))
    assert calibration.cases.tolist() == [[2, 0, 1, 0, 0, 0, 1, 0, 0, 1]]


def test_undefined_values_are_left_out_of_a_mean():
    np.testing.assert_array_equal(mean_of_defined(np.array([[1, np.nan, 0], [np.nan] * 3])), [0.5, np.nan])


def test_the_placements_of_either_class_average_to_the_auroc():
    rng = np.random.default_rng(0)
    positive, scores = rng.random(50) < 0.3, rng.integers(0, 9, 50)
    shares = SortedScores.of(positive, scores).placements()
    assert [shares[positive].mean(), shares[~positive].mean()] == close([sk.roc_auc_score(positive, scores)] * 2)


def test_a_long_curve_is_thinned_for_drawing_and_keeps_its_shape():
    xs, ys = thinned(np.linspace(0, 1, 100_000), np.linspace(0, 1, 100_000) ** 2)
    assert len(xs) < 1002
    assert np.trapezoid(ys, xs) == pytest.approx(1 / 3, abs=2e-3)
