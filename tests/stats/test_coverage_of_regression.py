"""How often the 95% intervals of errors, of C and of keys across groups hold the truth. `-s` prints it."""

import numpy as np
import pytest

from scanjudge.contract.evidence import Evidence
from scanjudge.engine.derived import with_derived
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.regression.metrics import C_INDEX, METRICS, Numbers
from scanjudge.results.derived import GroupKey
from scanjudge.results.entries import Entry
from scanjudge.results.keys import ACROSS, Key
from scanjudge.results.model import Group, ScoredTask

TRIALS, RESAMPLES, CASES, GROUPS = 200, 200, 100, 4
BY_NAME = {metric.name: metric for metric in METRICS}
SETTINGS = {metric.name: metric.settings and metric.settings() for metric in METRICS}
FACTS = {metric.name: metric.facts for metric in METRICS}


def numbers(rng, size, events, gap):
    """`events` is about the share of the cases that have one. Each group's noise exceeds the last one's by `gap`."""
    signal = rng.normal(size=size)
    prediction = signal + (0.7 + gap * (np.arange(size) % GROUPS)) * rng.normal(size=size)
    censoring = np.quantile(signal, events) + rng.normal(size=size) / 2 if events < 1 else np.inf
    columns = np.minimum(signal, censoring)[:, None], prediction[:, None]
    return Numbers(["y"], *columns, signal <= censoring, np.zeros(size, bool), "later_event", np.array([False]))


def resampling(shared, keys, rules, seed=0):
    cases = list(map(str, range(len(shared.event))))
    reducer = Reducer(Evidence(cases, shared=shared), BY_NAME, SETTINGS)

    def scores(of_cases):
        return {key.name: of_cases.score(key) for key in keys if key.metric != ACROSS}

    members = [cases[n::GROUPS] for n in range(GROUPS if rules else 0)]
    groups = [Group("site", each[0], each, scores(reducer.among(each))) for each in members]
    overall = with_derived(scores(reducer), rules, keys, groups)
    task = ScoredTask("t", "regression", keys=keys, scores=overall, metrics=FACTS, groups=groups, across=rules)
    return Resampling([Entry("entry", None, {"t": task})], "t", [reducer], RESAMPLES, seed)


def coverage(keys, rules, events=1.0, gap=0.0):
    rng = np.random.default_rng(0)
    truth = resampling(numbers(rng, 200_000, events, gap), keys, rules).results[0].scores
    if not gap and rules:
        truth["range"] = 0.0
    hits = []
    for trial in range(TRIALS):
        drawn = resampling(numbers(rng, CASES, events, gap), keys, rules, trial)
        intervals = {key.name: drawn.resample(key).interval(0) for key in keys}
        hits.append([bool(ends) and ends[0] <= truth[name] <= ends[1] for name, ends in intervals.items()])
    shares = dict(zip((key.name for key in keys), np.mean(hits, axis=0).tolist(), strict=True))
    print(f"\nevents {events}, gap {gap}: {shares}")
    return shares


@pytest.mark.parametrize(("metrics", "events"), [(METRICS, 1.0), ([C_INDEX], 0.5), ([C_INDEX], 0.07)])
def test_scores(metrics, events):
    assert min(coverage([metric.score_key for metric in metrics], {}, events).values()) >= 0.91


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0.0, 0.05, 0.3])
@pytest.mark.parametrize("metric", [METRICS[0], C_INDEX], ids=lambda metric: metric.name)
def test_keys_across_groups(metric, gap):
    rules = {take: GroupKey(key=metric.key, over="site", take=take) for take in ("mean", "worst", "range")}
    keys = [Key(take, metric.higher_is_better and take != "range", ACROSS) for take in rules]
    assert min(coverage([metric.score_key, *keys], rules, gap=gap).values()) >= 0.91
