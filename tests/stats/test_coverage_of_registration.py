"""How often the interval of a mean TRE holds the true value, when each subject's images make several pairs."""

import math
from itertools import permutations

import numpy as np
import pytest

from scanjudge.contract.evidence import Evidence
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.kinds.registration.metrics import tre
from scanjudge.kinds.registration.naming import Images, linked_cases
from scanjudge.results.cases import CaseTable
from scanjudge.results.entries import Entry
from scanjudge.results.model import Group, ScoredTask

TRIALS, RESAMPLES = 200, 400
OF_SUBJECTS, OF_PAIRS = 0.4, 0.1  # the spreads of a pair's log error
TRUE_TRE = math.exp((OF_SUBJECTS**2 + OF_PAIRS**2) / 2)


def coverage(subjects, link):
    rng = np.random.default_rng(subjects)
    pairs = {f"{n} {a}{b}": Images(f"{n}{a}", f"{n}{b}") for n in range(subjects) for a, b in permutations("xyz", 2)}
    linked = link(pairs)
    groups = [Group("set", name, [case for case in linked if linked[case] == name]) for name in set(linked.values())]
    held = 0
    for trial in range(TRIALS):
        errors = np.exp(rng.normal(0, OF_SUBJECTS, (subjects, 1)) + rng.normal(0, OF_PAIRS, (subjects, 6))).ravel()
        table = CaseTable.from_view({case: {"tre": error} for case, error in zip(pairs, errors, strict=True)})
        facts = {"keys": [tre.score_key], "scores": {"TRE": errors.mean()}, "metrics": {"tre": tre.facts}}
        result = ScoredTask("t", "registration", groups=groups, patient_column="set", **facts)
        entries, reducers = [Entry("model", None, {"t": result})], [Reducer(Evidence.of(table))]
        low, high = Resampling(entries, "t", reducers, RESAMPLES, trial).resample(tre.score_key).interval(0)
        held += low <= TRUE_TRE <= high
    return held / TRIALS


@pytest.mark.parametrize("subjects", [6, 20])
def test_intervals_cover_only_because_linked_pairs_are_drawn_together(subjects):
    assert coverage(subjects, linked_cases) >= 0.9
    assert coverage(subjects, lambda pairs: {}) < 0.8
