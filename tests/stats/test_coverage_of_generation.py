"""How often the 95% intervals of a generator's scores hold the truth, on seeded sets of 100 feature vectors.

The truth is each score's mean over many sets of that size. The Fréchet distances are biased, and exempt.
"""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scanjudge.contract.task import Gathered
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import Summary
from scanjudge.kinds.ct_generation.gathering import Sides
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.training import Copy, TrainingScan
from scanjudge.results.cases import CaseTable
from scanjudge.results.entries import Entry
from scanjudge.results.model import ScoredTask

VOLUMES, DIMENSIONS, TRIALS, RESAMPLES = 100, 8, 250, 50
CASES = [f"c{n:03}" for n in range(VOLUMES)]
COPY = Copy(TrainingScan("scan", "", "", None, None), 1.0, False, None)


def summary(side, rows, rng, paired):
    sampled = rng.permutation(VOLUMES)[:32]
    return Summary(
        sha256={case: f"{side} {case}" for case in CASES},
        digests={case: f"{side} {case}" for case in CASES},
        extent_mm={case: [300.0] * 3 for case in CASES},
        fvd=dict(zip(CASES, rows, strict=True)),
        clip=dict(zip(CASES, rows + 1, strict=True)) if paired else {},
        planes={},
        histogram=np.zeros(1),
        ms_ssim=np.exp(-cdist(rows[sampled], rows[sampled]) / 4),
        sampled=[CASES[n] for n in sampled],
        copies={case: COPY for case in CASES if rng.random() < 0.05},
        notices=[],
    )


def trial(spec, rng):
    """A generator that is a little off and a little narrow. In a paired task it also follows its reference."""
    real, noise, wording = rng.normal(size=(3, VOLUMES, DIMENSIONS))
    generated = 0.25 + 0.9 * (0.6 * real + 0.8 * noise if spec.paired else noise)
    texts = dict(zip(CASES, 1 + real + wording, strict=True)) if spec.paired else {}
    gathered = Gathered(CaseTable(), {}, {}, [])
    sides = summary("real", real, rng, spec.paired), summary("generated", generated, rng, spec.paired)
    sides[0].texts.update(texts)
    Sides(spec, *sides).fill(gathered)
    in_use = {metric.name: metric for metric in metrics.in_use(spec, has_prompts=True)}
    reducer = Reducer(gathered.evidence, in_use, dict.fromkeys(in_use))
    keys = metrics.keys_of(in_use.values())
    result = ScoredTask(
        "t",
        "ct_generation",
        keys=keys,
        scores={key.name: reducer.score(key) for key in keys},
        metrics={name: metric.facts for name, metric in in_use.items()},
        cases=gathered.table,
    )
    return result, reducer


@pytest.mark.parametrize("paired", [True, False], ids=["paired", "unpaired"])
def test_intervals_cover(paired):
    spec = CtSpec(metrics=["clip", "kid", "prdc", "ms_ssim", "copies"], paired=paired)
    rng = np.random.default_rng(0)
    scores, intervals = [], []
    for seed in range(TRIALS):
        result, reducer = trial(spec, rng)
        resampling = Resampling([Entry("entry", None, {"t": result})], "t", [reducer], RESAMPLES, seed)
        scores.append(list(result.scores.values()))
        intervals.append([resampling.resample(key).interval(0) for key in result.keys])
    truth = np.mean(scores, axis=0)
    low, high = np.moveaxis(np.array(intervals), -1, 0)
    coverage = dict(zip(result.scores, ((low <= truth) & (truth <= high)).mean(axis=0).round(3).tolist(), strict=True))
    widths = (high - low).mean(axis=0) / (2 * 1.96 * np.std(scores, axis=0))
    print(f"\ncoverage: {coverage}\nwidth, over the least that would do: {widths.round(2)}")
    assert len(coverage) == (10 if paired else 7)
    assert min(coverage.values()) >= 0.92, coverage
    assert widths.max() < 3  # an interval can also cover by saying nothing
