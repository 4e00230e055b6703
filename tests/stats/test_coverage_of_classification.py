"""How often a classifier's 95% intervals hold the true score, in seeded test sets of 100 cases. `-s` prints it."""

import numpy as np
import pytest
from scipy import special

from scanjudge.contract.evidence import Evidence
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.classification.metrics import METRICS, Answers
from scanjudge.kinds.classification.spec import Scheme
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

TRIALS, RESAMPLES, POPULATION = 200, 200, 2000  # the last in test sets
BY_NAME = {metric.name: metric for metric in METRICS}
SETTINGS = {metric.name: metric.settings and metric.settings() for metric in METRICS}
KEYS = [metric.score_key for metric in METRICS]
FACTS = {metric.name: metric.facts for metric in METRICS}


def labels(positives, auroc):
    """Each label has so many positives in 100. The model is calibrated for as many positives as negatives."""
    scheme = Scheme("multi_label", tuple("abc")) if len(positives) > 1 else Scheme("binary", ("y",), ("0", "1"))
    gap = np.sqrt(2) * special.ndtri(auroc)

    def draw(rng, sets):
        positive = np.array([rng.permutation(np.arange(100 * sets) < count * sets) for count in positives])
        evidence = gap * positive + rng.normal(size=positive.shape)
        return Answers.of(scheme, positive, special.expit(gap * (evidence - gap / 2)), 0.5)

    return draw


def classes(sizes):
    scheme = Scheme("multi_class", ("y",), tuple("abc"))

    def draw(rng, sets):
        positive = scheme.marks(np.repeat(np.arange(3), np.multiply(sizes, sets)))
        evidence = 1.5 * positive + rng.normal(size=positive.shape)
        return Answers.of(scheme, positive, special.softmax(1.5 * evidence, axis=0), 0.5)

    return draw


def reducer(answers):
    return Reducer(Evidence([""] * len(answers.reference), shared=answers), BY_NAME, SETTINGS)


def resampled(answers, seed):
    scored = reducer(answers)
    scores = {key.name: scored.score(key) for key in KEYS}
    task = ScoredTask("t", "classification", keys=KEYS, scores=scores, metrics=FACTS)
    resampling = Resampling([Entry("entry", None, {"t": task})], "t", [scored], RESAMPLES, seed)
    return [resampling.resample(key) for key in KEYS]


def simulate(name, draw):
    """By key: the coverage, and the mean width over that of the percentile bootstrap."""
    rng = np.random.default_rng(0)
    population = reducer(draw(rng, POPULATION))
    truth = np.array([population.score(key) for key in KEYS])
    trials = [resampled(draw(rng, 1), seed) for seed in range(TRIALS)]
    low, high = np.array([[score.interval(0) or [np.nan] * 2 for score in trial] for trial in trials]).T
    coverage = ((low <= truth[:, None]) & (truth[:, None] <= high)).mean(axis=1)
    draws = np.array([[score.draws[:, 0] for score in trial] for trial in trials])
    percentile_width = np.ptp(np.quantile(draws, [0.025, 0.975], axis=-1), axis=0).mean(axis=0)
    print(f"\n{name}:", ", ".join(f"{key.name} {share:.1%}" for key, share in zip(KEYS, coverage, strict=True)))
    names = [key.name for key in KEYS]
    widths = (high - low).mean(axis=1) / percentile_width
    return dict(zip(names, coverage.tolist(), strict=True)), dict(zip(names, widths.tolist(), strict=True))


def too_seldom(coverage):
    return {key: share for key, share in coverage.items() if share < 0.92}


@pytest.mark.parametrize("auroc", [0.7, 0.85, 0.95])
@pytest.mark.parametrize("positives", [5, 10, 50])
def test_a_binary_tasks_intervals_cover_and_are_not_needlessly_wide(positives, auroc):
    coverage, widths = simulate(f"{positives} positives, AUROC {auroc}", labels([positives], auroc))
    too_wide = {}
    if positives == 50:
        print("widths:", ", ".join(f"{key} {width:.2f}" for key, width in widths.items()))
        too_wide = {key: width for key, width in widths.items() if not width <= 1.5}
    assert (too_seldom(coverage), too_wide) == ({}, {})


@pytest.mark.parametrize(("name", "draw"), [("classes", classes([5, 35, 60])), ("labels", labels([5, 30, 50], 0.85))])
def test_intervals_cover_with_a_rare_class(name, draw):
    coverage, _ = simulate(name, draw)
    assert too_seldom(coverage) == {}
