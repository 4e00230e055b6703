"""How often a segmentation score's 95% interval holds the true value, also for a region that few cases have."""

import math

import numpy as np
import pytest

from scanjudge.contract.evidence import Evidence
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.segmentation.metrics import METRICS
from scanjudge.results.cases import CaseTable
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

CASES = [f"c{n:03}" for n in range(100)]
TRIALS = 400
RESAMPLES = 400
SIGMA = 0.6
# A region's volume is independent of its Dice, so the pooled Dice of all possible cases is the mean Dice.
TRUE_VALUES = {"dice": 8 / (8 + 2), "hd95": 5 * math.exp(SIGMA**2 / 2), "pooled_dice": 8 / (8 + 2)}


def measurements(name, holders, rng):
    if name == "hd95":
        return (5 * rng.lognormal(0, SIGMA, holders)).tolist()
    dice = rng.beta(8, 2, holders)
    if name == "dice":
        return dice.tolist()
    total_ml = 20 * rng.lognormal(0, 1, holders)
    return np.column_stack([dice * total_ml / 2, total_ml]).tolist()


def interval(metric, holders, rng):
    """As under `both_empty: skip`, the cases without the region have no value."""
    chosen = rng.choice(CASES, holders, replace=False).tolist()
    rows = {
        case: {"lesion": {metric.name: value}}
        for case, value in zip(chosen, measurements(metric.name, holders, rng), strict=True)
    }
    no_values = {case: {} for case in CASES}
    table = CaseTable(no_values, rows) if metric.whole_set else CaseTable(no_values | rows)
    reducer = Reducer(Evidence.of(table), {metric.name: metric}, {metric.name: None})
    key = metric.score_key.of_part("lesion")
    result = ScoredTask(
        "t", "segmentation", keys=[key], scores={key.name: reducer.score(key)}, metrics={metric.name: metric.facts}
    )
    resampling = Resampling([Entry("model", None, {"t": result})], "t", [reducer], RESAMPLES, int(rng.integers(2**31)))
    return resampling.resample(key).interval(0)


@pytest.mark.parametrize("holders", [3, 5, 10, 100])
@pytest.mark.parametrize("name", TRUE_VALUES)
def test_intervals_cover_the_true_value(name, holders):
    metric = next(metric for metric in METRICS if metric.name == name)
    rng = np.random.default_rng(holders)
    intervals = [interval(metric, holders, rng) for _ in range(TRIALS)]
    coverage = sum(low <= TRUE_VALUES[name] <= high for low, high in filter(None, intervals)) / TRIALS
    print(f"{metric.key}, region in {holders} of {len(CASES)} cases: {coverage:.3f}")
    assert coverage >= 0.92


def test_a_resample_that_misses_the_region_has_no_pooled_dice():
    """Under `both_empty: perfect`, a case without the region still has a term."""
    metric = next(metric for metric in METRICS if metric.name == "pooled_dice")
    terms = {"a": {"lesion": {metric.name: [1, 8]}}, "b": {"lesion": {metric.name: [0, 0]}}}
    reducer = Reducer(Evidence(["a", "b"], CaseTable(terms=terms)), {metric.name: metric}, {metric.name: None})
    draws = reducer.draws(metric.name, np.array([[1, 1], [2, 0], [0, 2]]))["lesion"]
    np.testing.assert_array_equal(draws, [2 * 1 / 8, 2 * 2 / 16, np.nan])
