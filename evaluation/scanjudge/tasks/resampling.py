"""A score under resampling, drawn jointly for all entries. Scores of a whole set are recomputed, never averaged."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from scanjudge.core.errors import PluginError
from scanjudge.core.types import Array
from scanjudge.results.cases import Term
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key, MetricFacts
from scanjudge.results.model import Group, ScoredTask
from scanjudge.stats.bootstrap import draw_counts, interval
from scanjudge.tasks.metric import Metric, UndefinedScoreError


@dataclass(frozen=True)
class Resampled:
    """`observed[entry]` and `draws[resample, entry]`; `per_case[entry, case]` if the score is a mean over cases."""

    key: Key
    observed: Array
    draws: Array
    cases: int
    per_case: Array | None = None
    counts: Array | None = None
    floor: float = -np.inf  # no interval reaches below it

    def interval(self, entry: int) -> list[float]:
        low, high = interval(self.draws[:, entry], self.cases)
        return [max(low, self.floor), high]

    def gain(self, entry: int, baseline: int) -> tuple[float, list[float]]:
        """By how much the entry is better than the baseline, and the paired interval of that."""
        paired = self.key.sign * (self.draws[:, entry] - self.draws[:, baseline]) + 0.0
        gain = self.key.sign * (self.observed[entry] - self.observed[baseline]) + 0.0
        return float(gain), interval(paired, self.cases)


@dataclass(frozen=True)
class Resampling:
    """One task of several entries, or one group of its cases. All keys and entries share the same draws."""

    entries: Sequence[Entry]
    task: str
    resamples: int
    seed: int = 0
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # those whose code is at hand
    group: Group | None = None
    excluded_parts: Collection[str] = ()
    memo: dict[Any, Any] = field(default_factory=dict)  # for what several keys share

    @property
    def results(self) -> list[ScoredTask]:
        return [entry.tasks[self.task] for entry in self.entries]

    @cached_property
    def cases(self) -> list[str]:
        return sorted(self.group.cases if self.group else self.results[0].cases.values)

    def rng(self, *names: str) -> np.random.Generator:
        """A generator that depends on the seed, the task, the group and these names alone."""
        group = (self.group.column, self.group.name) if self.group else ()
        return np.random.default_rng([self.seed, *(zlib.crc32(name.encode()) for name in (self.task, *group, *names))])

    @cached_property
    def counts(self) -> Array:
        """How often each of `cases` is drawn, as (resample, case)."""
        return draw_counts(self.rng(), self.resamples, np.zeros(len(self.cases)))

    def observed(self, key: Key) -> Array:
        """Each entry's stored score; NaN where a group has none."""
        if self.group is None:
            return np.array([result.scores[key.name] for result in self.results])
        wanted = self.group.column, self.group.name
        groups = [next(g for g in result.groups if (g.column, g.name) == wanted) for result in self.results]
        return np.array([group.scores.get(key.name, np.nan) for group in groups])

    def facts(self, key: Key) -> MetricFacts:
        """Results of release 0.1 store none, and hold built-in metrics only."""
        if stored := self.results[0].metrics.get(key.metric):
            return stored
        return self.metrics[key.metric].facts if key.metric in self.metrics else MetricFacts(key.name)


def resample_cases(resampling: Resampling, key: Key) -> Resampled:
    """What a kind does by default: draw cases, and reduce their stored values or terms again."""
    if resampling.facts(key).whole_set:
        return _reduced_again(resampling, key)
    cases, counts, best = resampling.cases, resampling.counts, resampling.facts(key).best
    values = np.array([result.cases.column(key, cases) for result in resampling.results], float)
    counted, observed = ~np.isnan(values), resampling.observed(key)
    known = np.where(counted, values, 0)
    # Release 0.1 counted a case with nothing to score as perfect, which its stored scores still show.
    mean = np.divide(known.sum(axis=1), counted.sum(axis=1), out=observed.copy(), where=counted.any(axis=1))
    observed = np.where(np.isclose(mean, observed, rtol=1e-9, atol=1e-12), observed, mean)
    # What was left out has no part in a mean. When entries are compared case by case, it counts as the best value.
    neutral = observed if best is None else np.full(len(values), best)
    observed = np.where(np.isnan(observed), neutral, observed)
    sums, sizes = counts @ known.T, counts @ counted.T
    draws = np.where(sizes > 0, sums / np.maximum(sizes, 1), neutral)
    if best is None and (counted != counted[0]).any():
        return Resampled(key, observed, draws, len(cases))  # so there is no way to compare them case by case
    return Resampled(key, observed, draws, len(cases), np.where(counted, values, best or 0.0), counts)


def _reduced_again(resampling: Resampling, key: Key) -> Resampled:
    metric, cases, observed = resampling.metrics[key.metric], resampling.cases, resampling.observed(key)
    terms = [result.cases.terms_by_part(key, cases) for result in resampling.results]
    draws = np.tile(observed, (resampling.resamples, 1))  # stays where a resample has no score, such as of one class
    for row, times in zip(draws, resampling.counts, strict=True):
        picks = np.repeat(np.arange(len(cases)), times.astype(int)).tolist()
        for entry, by_part in enumerate(terms):
            score = score_if_defined(metric, [[of_part[n] for n in picks] for of_part in by_part])
            if score is not None:
                row[entry] = score
    return Resampled(key, observed, draws, len(cases))


def score_if_defined(metric: Metric, terms_by_part: Sequence[Sequence[Term | None]]) -> float | None:
    """A reduction that works on all cases can fail on some of them, such as those of one class."""
    try:
        with np.errstate(all="ignore"):
            return metric.reduced(terms_by_part)
    except (PluginError, UndefinedScoreError, ValueError, ZeroDivisionError):
        return None
