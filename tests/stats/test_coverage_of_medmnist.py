"""How often MedMNIST-C's 95% intervals hold the score that the model has on all images."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.kinds.medmnist_c.metrics import METRIC_NAMES, METRICS, POSITIVE, DatasetTerms, evidence_of, fitted
from scanjudge.kinds.medmnist_c.runs import measure
from scanjudge.kinds.medmnist_c.values import Scores
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

BREAST = DATASETS["breastmnist"]
IMAGES, TRIALS, RESAMPLES = 100, 400, 200
NOISE = 0.3 * np.arange(1, 6)  # by severity
SHARED = 0.7  # of the noise's variance: an image that one corruption spoils, the others spoil too
FACTS = {metric.name: fitted(metric, {BREAST.name: IMAGES}).facts for metric in METRICS}


def simulated(rng, labels, margin):
    """Each condition's probabilities. An image's logit lies about `margin` on its class's side of 0."""
    clean = margin * (2 * labels - 1) + rng.normal(size=IMAGES)
    frailty = rng.normal(size=IMAGES)
    yield "clean", Scores(expit(clean)[:, None])
    for corruption in BREAST.alexnet:
        noise = SHARED**0.5 * frailty + (1 - SHARED) ** 0.5 * rng.normal(size=(5, IMAGES))
        yield corruption, Scores(expit(clean + NOISE[:, None] * noise).reshape(-1, 1))


def true_scores(margin):
    spreads = np.sqrt(1 + NOISE**2)
    clean_error, error = norm.cdf(-margin), norm.cdf(-margin / spreads).mean()
    alexnet = np.array(list(BREAST.alexnet.values()))
    return {
        "BE": 100 * np.mean(error / alexnet),
        "rBE": 100 * np.mean((error - clean_error) / (alexnet - BREAST.alexnet_clean)),
        "AUC": norm.cdf(2**0.5 * margin),
        "AUC_corrupted": norm.cdf(2**0.5 * margin / spreads).mean(),
    }


def scores_and_intervals(labels, conditions, seed):
    facts = measure(BREAST, labels, conditions, [0.5])
    record = {name: facts[name] for name in METRIC_NAMES} | {POSITIVE: BREAST.truth(labels).positive}
    evidence = evidence_of([DatasetTerms.of(BREAST.name, record).with_linear_aucs()])
    reducer = Reducer(evidence, dict(zip(METRIC_NAMES, METRICS, strict=True)), dict.fromkeys(METRIC_NAMES))
    keys = [metric.score_key for metric in METRICS]
    scores = {key.name: reducer.score(key) for key in keys}
    task = ScoredTask("t", "medmnist_c", keys=keys, scores=scores, metrics=FACTS)
    resampling = Resampling([Entry("entry", None, {"t": task})], "t", [reducer], RESAMPLES, seed)
    return scores, {key.name: resampling.resample(key).interval(0) for key in keys}


@pytest.mark.parametrize("margin", [0.6, 1.3])
@pytest.mark.parametrize("positives", [5, 50])
def test_intervals_cover(positives, margin):
    rng = np.random.default_rng(positives)
    labels = (np.arange(IMAGES) < positives).astype(int)
    truth = true_scores(margin)
    covered = dict.fromkeys(truth, 0)
    for trial in range(TRIALS):
        _, intervals = scores_and_intervals(labels, simulated(rng, labels, margin), trial)
        for key, interval in intervals.items():
            covered[key] += interval is not None and interval[0] <= truth[key] <= interval[1]
    coverage = {key: float(times / TRIALS) for key, times in covered.items()}
    print(f"{positives} positives, clean AUC {truth['AUC']:.2f}: {coverage}")
    assert min(coverage.values()) >= 0.92, coverage


def test_a_constant_entrys_interval_holds_its_score():
    labels = np.arange(IMAGES) % 2
    rows = {name: IMAGES if name == "clean" else 5 * IMAGES for name in BREAST.conditions}
    scores, intervals = scores_and_intervals(
        labels, [(name, Scores(np.full((n, 1), 0.3))) for name, n in rows.items()], 0
    )
    be = 100 * np.mean([0.5 / error for error in BREAST.alexnet.values()])
    assert scores == pytest.approx({"BE": be, "rBE": 0, "AUC": 0.5, "AUC_corrupted": 0.5})
    for key, (low, high) in intervals.items():
        assert low <= scores[key] <= high
        assert (low, high) == pytest.approx((scores[key], scores[key]))
