"""How often the 95% intervals of detection and synthesis hold the score of the population, by seeded simulation."""

from collections import Counter

import numpy as np
import pytest

from scanjudge.contract.evidence import Evidence
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.detection import metrics as detection
from scanjudge.kinds.synthesis import metrics as synthesis
from scanjudge.metrics.detection import Detections
from scanjudge.results.cases import WHOLE, CaseTable
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

TRIALS, RESAMPLES = 250, 200
RATES = [0.25, 1]


def detection_table(rng, cases, share_with_lesion):
    """Four lesions in five are found, mostly with more confidence than the false positives."""
    terms = {}
    for case in range(cases):
        lesions = 1 + rng.poisson(0.4) if case < cases * share_with_lesion else 0
        hits = rng.beta(4, 2, rng.binomial(lesions, 0.8)).tolist()
        false_positives = rng.beta(2, 4, rng.poisson(0.6)).tolist()
        term = Detections(lesions, hits, false_positives, max([0, *hits, *false_positives])).term()
        terms[f"c{case}"] = {WHOLE: {"ap": term, "auroc": term, "score": term, "sensitivity": (*term, RATES)}}
    return CaseTable({case: {WHOLE: {}} for case in terms}, terms)


def synthesis_table(rng, cases, _):
    """The size of the error varies from case to case, with a long tail."""
    values = {}
    for case, error in enumerate(rng.lognormal(np.log(80), 0.35, cases)):
        mse = 4 * error**2
        scores = {"mae": error, "mse": mse, "psnr": 10 * np.log10(4024**2 / mse), "ssim": 1 / (1 + error / 500)}
        values[f"c{case}"] = {WHOLE: scores | {"ms_ssim": 1 / (1 + error / 900)}}
    return CaseTable(values)


def reducer(metrics, table):
    rates = detection.SensitivitySettings(false_positives_per_case=RATES)
    by_name = {metric.name: metric for metric in metrics}
    return Reducer(Evidence.of(table), by_name, dict.fromkeys(by_name) | {"sensitivity": rates})


@pytest.mark.parametrize(
    ("metrics", "draw", "cases", "share"),
    [
        pytest.param(detection.METRICS, detection_table, 100, 0.05, id="detection-5-in-100"),
        pytest.param(detection.METRICS, detection_table, 100, 0.3, id="detection-30-in-100"),
        pytest.param(synthesis.METRICS, synthesis_table, 10, None, id="synthesis-10"),
        pytest.param(synthesis.METRICS, synthesis_table, 100, None, id="synthesis-100"),
    ],
)
def test_intervals_cover_the_populations_score(metrics, draw, cases, share):
    rng = np.random.default_rng(0)
    keys = [metric.score_key for metric in metrics]
    keys += [key.of_part(detection.part_of_rate(rate)) for key in keys if key.metric == "sensitivity" for rate in RATES]
    facts = {metric.name: metric.facts for metric in metrics}
    population = reducer(metrics, draw(rng, 40_000, share))
    covered = Counter()
    for trial in range(TRIALS):
        sample = reducer(metrics, draw(rng, cases, share))
        scores = {key.name: sample.score(key) for key in keys}
        task = ScoredTask(id="t", kind="", keys=keys, scores=scores, metrics=facts, cases=sample.evidence.table)
        resampling = Resampling([Entry("entry", None, {"t": task})], "t", [sample], RESAMPLES, seed=trial)
        for key in keys:
            interval = resampling.resample(key).interval(0)
            covered[key.name] += interval is not None and interval[0] <= population.score(key) <= interval[1]
    coverage = {name: times / TRIALS for name, times in covered.items()}
    print(coverage)
    assert min(coverage.values()) >= 0.92, coverage
