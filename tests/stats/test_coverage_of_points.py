"""How often the 95% intervals of F1 and FROC hold the score of the population, by seeded simulation."""

from collections import Counter

import numpy as np
import pytest

from scanjudge.contract.evidence import Evidence
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.points.evidence import Calls, Found
from scanjudge.kinds.points.metrics import OF_MODE, FrocSettings
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

TRIALS, RESAMPLES = 200, 200


def reducer(metrics, rng, cases, points):
    """Cases differ in their number of points and in how hard they are, so a case's points are not independent."""
    marked = rng.poisson(points * rng.gamma(3, 1 / 3, cases))
    ease = rng.beta(8, 2, cases)
    hits, false = rng.binomial(marked, ease), rng.poisson(2 * points * (1 - ease) + 1)
    is_hit = np.concatenate([np.arange(found + wrong) < found for found, wrong in zip(hits, false, strict=True)])
    confidence = np.where(is_hit, rng.beta(4, 2, len(is_hit)), rng.beta(2, 4, len(is_hit)))
    calls = Calls(np.arange(cases).repeat(hits + false), np.zeros(len(is_hit), int), confidence, is_hit, ~is_hit)
    found = Found([""], False, None, marked[:, None], np.ones(cases), calls)
    evidence = Evidence([f"c{case}" for case in range(cases)], shared=found)
    return Reducer(evidence, metrics, dict.fromkeys(metrics) | {"froc": FrocSettings()})


@pytest.mark.parametrize(("cases", "points"), [(12, 50), (30, 4), (60, 0.5)])
@pytest.mark.parametrize("names", ["f1 precision recall", pytest.param("froc", marks=pytest.mark.slow)])
def test_intervals_cover_the_populations_score(names, cases, points):
    rng = np.random.default_rng(0)
    metrics = {metric.name: metric for metric in OF_MODE["detection"] if metric.name in names.split()}
    keys = [metric.score_key for metric in metrics.values()]
    facts = {name: metric.facts for name, metric in metrics.items()}
    population, covered = reducer(metrics, rng, 5_000, points), Counter()
    for trial in range(TRIALS):
        sample = reducer(metrics, rng, cases, points)
        scores = {key.name: sample.score(key) for key in keys}
        task = ScoredTask(id="t", kind="", keys=keys, scores=scores, metrics=facts, cases=sample.evidence.table)
        resampling = Resampling([Entry("entry", None, {"t": task})], "t", [sample], RESAMPLES, seed=trial)
        for key in keys:
            low, high = resampling.resample(key).interval(0)
            covered[key.name] += low <= population.score(key) <= high
    coverage = {name: times / TRIALS for name, times in covered.items()}
    print(coverage)
    assert min(coverage.values()) >= 0.92, coverage
