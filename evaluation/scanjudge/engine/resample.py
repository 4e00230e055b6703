"""The one reduction behind a score, a group's score and a resample, and any key under the bootstrap."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Self

import numpy as np

from scanjudge.contract.evidence import Evidence, Part, Scores, mean
from scanjudge.contract.metric import Metric
from scanjudge.core.errors import UsageError
from scanjudge.core.schema import Settings
from scanjudge.core.types import Array, Record
from scanjudge.engine.registry import built_in_kind_of
from scanjudge.io.records import fingerprint
from scanjudge.results.derived import GroupKey, WeightedKey
from scanjudge.results.entries import Entry
from scanjudge.results.keys import ACROSS, WEIGHTED, Key, MetricFacts
from scanjudge.results.model import Group, ScoredTask
from scanjudge.stats.bootstrap import blocks, draw_counts, number_of
from scanjudge.stats.intervals import FEWEST_CASES, UNBOUNDED, Bounds, Support, interval

STORED_DRAWS, STORED_SEED = "plugin-draws", 0


@dataclass(frozen=True)
class Reducer:
    """One entry's evidence, with the metrics whose code is at hand. A mean over cases needs no code."""

    evidence: Evidence
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    settings: Mapping[str, Settings | None] = field(default_factory=dict)  # by metric
    _unweighted: dict[str, Scores] = field(default_factory=dict, init=False)

    @classmethod
    def restored(cls, entry: Entry, task: str) -> Self:
        """From a stored result. No plug-in is imported."""
        result = entry.tasks[task]
        kind = built_in_kind_of(result)
        if kind is None:
            return cls(Evidence.of(result.cases))
        in_use = {name for name, facts in result.metrics.items() if not facts.plugin}
        metrics = {metric.name: metric for metric in kind.metrics if metric.name in in_use}
        settings = {name: _stored_settings(metric, result.provenance.settings) for name, metric in metrics.items()}
        evidence = kind.sharing.restore(entry, task) if kind.sharing else Evidence.of(result.cases)
        return cls(evidence, metrics, settings)

    def among(self, cases: Iterable[str]) -> Self:
        return replace(self, evidence=self.evidence.among(cases))

    def scores(self, metric: str) -> Scores:
        """With every case counted once."""
        if metric not in self._unweighted:
            self._unweighted[metric] = self._reduced(metric, np.ones((1, len(self.evidence.cases))))
        return self._unweighted[metric]

    def score(self, key: Key) -> float:
        """NaN if these cases give none."""
        score = self.scores(key.metric).get(key.part)
        return float(score.draws[0]) if score else np.nan

    def has_cases_for(self, key: Key) -> bool:
        score = self.scores(key.metric).get(key.part)
        return score is not None and (not score.rests_on or any(mask.any() for mask in score.rests_on))

    def draws(self, metric: str, counts: Array) -> dict[Part, Array]:
        """Each part's score under each row of counts. A row that counts no case has none."""
        is_drawn = np.asarray(counts.any(axis=1))
        if not is_drawn.all():
            drawn = self.draws(metric, np.where(is_drawn[:, None], counts, 1))
            return {part: np.where(is_drawn, values, np.nan) for part, values in drawn.items()}
        of_blocks = [(len(block), self._reduced(metric, block.astype(float))) for block in blocks(counts)]
        return {
            part: np.concatenate(
                [scores[part].draws if part in scores else np.full(rows, np.nan) for rows, scores in of_blocks]
            )
            for part in self.scores(metric)
        }

    def _reduced(self, metric: str, weights: Array) -> Scores:
        if metric in self.metrics:
            return self.metrics[metric].scores(self.evidence, weights, self.settings[metric])
        return mean(self.evidence.measurements(metric), weights)


def _stored_settings(metric: Metric, stored: Mapping[str, object]) -> Settings | None:
    if metric.settings is None or not metric.whole_set:
        return None
    stated = {name: stored[name] for name in metric.settings.model_fields if name in stored}
    return metric.settings.model_validate(stated)


@dataclass(frozen=True)
class ByCase:
    """A mean's `values[entry, case]`, NaN where left out; `counts[resample, case]`; and each case's patient."""

    values: Array
    counts: Array
    patients: Array | None


@dataclass(frozen=True)
class Resampled:
    """`observed[entry]` and `draws[resample, entry]`. A resample with nothing to score is NaN."""

    key: Key
    observed: Array
    draws: Array
    supports: Sequence[Support]
    bounds: Bounds = UNBOUNDED
    by_case: ByCase | None = None

    def interval(self, entry: int) -> list[float] | None:
        return interval(float(self.observed[entry]), self.draws[:, entry], self.supports[entry], self.bounds)

    def why_no_interval(self, entry: int) -> str:
        if self.supports[entry].cases < FEWEST_CASES:
            return f"it rests on fewer than {FEWEST_CASES} cases or patients"
        return "its few cases do not show how it varies"

    def gain(self, entry: int, baseline: int) -> tuple[float, list[float] | None]:
        """By how much the entry is better than the baseline, and the paired interval of that."""
        gain = float(self.key.sign * (self.observed[entry] - self.observed[baseline])) + 0.0
        if entry == baseline:
            return gain, [gain, gain]
        paired = self.key.sign * (self.draws[:, entry] - self.draws[:, baseline]) + 0.0
        weaker = min(self.supports[entry], self.supports[baseline], key=lambda each: (each.cases, each.freedom))
        return gain, interval(gain, paired, weaker)


@dataclass(frozen=True)
class Resampling:
    """One task of several entries, on all its cases or on a group of them. All keys and entries share their draws."""

    entries: Sequence[Entry]
    task: str
    reducers: Sequence[Reducer]
    resamples: int
    seed: int = 0
    group: Group | None = None
    given_counts: Array | None = None  # a group's columns of the draws of all cases, in place of draws among its own
    _of_groups: dict[tuple[str, str], Self] = field(default_factory=dict, init=False)
    _of_members: dict[tuple[str, str], Self] = field(default_factory=dict, init=False)
    _counts: dict[str, Array] = field(default_factory=dict, init=False)
    _draws: dict[tuple[int, str], dict[Part, Array]] = field(default_factory=dict, init=False)

    @property
    def results(self) -> list[ScoredTask]:
        return [entry.tasks[self.task] for entry in self.entries]

    def of_group(self, group: Group | None) -> Self:
        if group is None:
            return self
        if (group.column, group.name) not in self._of_groups:
            reducers = [reducer.among(group.cases) for reducer in self.reducers]
            self._of_groups[group.column, group.name] = replace(self, reducers=reducers, group=group)
        return self._of_groups[group.column, group.name]

    def resample(self, key: Key, entries: Sequence[int] | None = None) -> Resampled:
        """For these entries, which must all have the key; by default for all."""
        entries = range(len(self.entries)) if entries is None else entries
        first = self.results[entries[0]]
        if key.metric == WEIGHTED:
            rule = first.weighted[key.name]
            terms = [self.resample(first.key(name), entries) for name in rule.weights]
            return _weighted_sum(key, terms, rule)
        if key.metric == ACROSS:
            across = first.across[key.name]
            members = [self._of_member(group) for group in first.groups if across.includes(group.column, group.name)]
            return _across_groups(key, [each.resample(first.key(across.key), entries) for each in members], across)
        of_entries = [self.results[entry].facts(key) for entry in entries]
        facts = max(of_entries, key=lambda each: each.worst is not None)  # a converted result may lack a plug-in's
        observed = np.array([self._observed(entry, key) for entry in entries])
        draws, supports = zip(*(self._of_entry(entry, key, facts) for entry in entries), strict=True)
        by_case = None if facts.whole_set else self._by_case(key, entries)
        return Resampled(key, observed, np.column_stack(draws), supports, facts.bounds(key), by_case)

    def _of_member(self, group: Group) -> Self:
        """A group under the draws of all cases, so that keys across groups vary together with the others."""
        if self.group:  # only some of its cases are left, so its stored scores do not hold
            group = Group("", f"{group.column} {group.name}", group.cases)
        evidence = self.reducers[0].evidence
        if evidence.strata is not None:  # each needs its share of the draws
            return self.of_group(group)
        if (group.column, group.name) not in self._of_members:
            counts = self.counts(evidence)[:, evidence.places_of(group.cases)]
            self._of_members[group.column, group.name] = replace(self.of_group(group), given_counts=counts)
        return self._of_members[group.column, group.name]

    def stored_draws(self, keys: Sequence[Key]) -> Record:
        """Of a lone entry. They stand in for the code of a plug-in's `reduce`, which `rank` does not have."""
        record: Record = {}
        for key in keys:
            resampled = self.resample(key)
            record[self._stored_name(key)] = resampled.draws[:, 0]
            record[f"{self._stored_name(key)} support"] = astuple(resampled.supports[0])
        return record

    def _stored_name(self, key: Key) -> str:
        return fingerprint(key.name, self.group and (self.group.column, self.group.name))[:16]

    def _observed(self, entry: int, key: Key) -> float:
        scores = self.results[entry].scores_in(self.group)
        return self.reducers[entry].score(key) if scores is None else scores.get(key.name, np.nan)

    def _of_entry(self, entry: int, key: Key, facts: MetricFacts) -> tuple[Array, Support]:
        reducer = self.reducers[entry]
        if facts.needs_stored_draws and key.metric not in reducer.metrics:
            record = self.entries[entry].resampling(self.task, STORED_DRAWS, " with --details")
            name = self._stored_name(key)
            if name not in record:
                raise UsageError(f"{key.name} is a plug-in's score, which cannot be computed again on other cases.")
            return record[name][: self.resamples], Support(*record[f"{name} support"])
        support = self._support(reducer, key) if np.isfinite(self._observed(entry, key)) else Support.of([])
        if support.cases < (FEWEST_CASES if self.given_counts is None else 1):
            return np.full(self.resamples, np.nan), support
        if (entry, key.metric) not in self._draws:
            self._draws[entry, key.metric] = reducer.draws(key.metric, self.counts(reducer.evidence))
        draws = self._draws[entry, key.metric][key.part]
        if facts.whole_set and reducer.metrics[key.metric].centred and not np.isnan(draws).all():
            draws = np.clip(draws + self._observed(entry, key) - np.nanmean(draws), *facts.bounds(key))
        return draws, support

    def _support(self, reducer: Reducer, key: Key) -> Support:
        score = reducer.scores(key.metric).get(key.part)
        if score is None:
            return Support.of([])
        evidence, patients = reducer.evidence, self._patients(reducer.evidence)
        strata = np.zeros(len(evidence.cases)) if evidence.strata is None else evidence.strata
        masks = score.rests_on or [strata == name for name in np.unique(strata)]

        def size(mask: Array) -> int:
            return int(mask.sum()) if patients is None else np.unique(patients[mask]).size

        sizes = [size(mask) for mask in masks if mask.any()]
        cases = size(np.any(masks, axis=0))
        support = Support.of(sizes, score.hit_or_miss).within(cases)
        if sizes and support.freedom < FEWEST_CASES - 1:  # one sort may be too rare, as in an AUROC on two positives
            return replace(support, cases=int(np.quantile(sizes, 0.5, method="lower")))
        return support

    def _patients(self, evidence: Evidence) -> Array | None:
        """The entries share their draws, so one that names the patients does so for all. An unnamed case is its own."""
        patient_of = next((result.patients for result in self.results if result.patients), None)
        if patient_of is None:
            return None
        return np.array([patient_of.get(case, f"\n{case}") for case in evidence.cases])

    def counts(self, evidence: Evidence) -> Array:
        """How often each case is drawn. That depends on the seed, the task, the group and the cases' strata alone."""
        if self.given_counts is not None:
            return self.given_counts
        strata = evidence.strata
        shape = fingerprint(len(evidence.cases), None if strata is None else strata.tolist())
        if shape not in self._counts:
            names = (self.task, self.group.column, self.group.name) if self.group else (self.task,)
            seed = [self.seed, *map(number_of, names)]
            patients = self._patients(evidence)
            self._counts[shape] = draw_counts(seed, self.resamples, len(evidence.cases), strata, patients)
        return self._counts[shape]

    def _by_case(self, key: Key, entries: Sequence[int]) -> ByCase | None:
        evidences = [self.reducers[entry].evidence for entry in entries]
        first = evidences[0]
        if first.strata is not None:
            return None
        absent = np.full(len(first.cases), np.nan)
        values = [evidence.measurements(key.metric).values.get(key.part, absent) for evidence in evidences]
        return ByCase(np.array(values), self.counts(first), self._patients(first))


def _weighted_sum(key: Key, terms: Sequence[Resampled], rule: WeightedKey) -> Resampled:
    weights = list(rule.weights.values())

    def total(arrays: Sequence[Array]) -> Array:
        return np.asarray(rule.limited(rule.offset + np.tensordot(weights, np.array(arrays), axes=1)))

    by_case = None
    cases = [term.by_case for term in terms if term.by_case and not rule.limits]
    if len(cases) == len(terms) and all(np.array_equal(np.isnan(c.values), np.isnan(cases[0].values)) for c in cases):
        by_case = replace(cases[0], values=total([each.values for each in cases]))
    ends = [sorted(weight * end for end in term.bounds) for term, weight in zip(terms, weights, strict=True) if weight]
    low, high = rule.limited(rule.offset + np.sum(ends, axis=0)).tolist()
    of_entries = zip(*(term.supports for term in terms), strict=True)
    supports = [min(of_terms, key=lambda support: (support.freedom, support.cases)) for of_terms in of_entries]
    observed = total([term.observed for term in terms])
    return Resampled(key, observed, total([term.draws for term in terms]), supports, (low, high), by_case)


def _across_groups(key: Key, groups: Sequence[Resampled], rule: GroupKey) -> Resampled:
    """A resample leaves out the groups that it has drawn nothing of."""
    sizes = np.array([[support.cases for support in group.supports] for group in groups])
    observed = np.array([group.observed for group in groups])  # [group, entry]
    is_defined = np.isfinite(observed) & (sizes > 0)
    otherwise = np.nan if rule.if_undefined is None else rule.if_undefined
    observed = np.where(is_defined, observed, otherwise)
    draws = np.where(is_defined[:, None], np.array([group.draws for group in groups]), otherwise)
    summaries = [rule.summary(values, groups[0].key.higher_is_better) for values in (observed, draws)]
    low, high = groups[0].bounds
    if rule.is_spread:  # one group alone shows no difference
        shows_spread = np.isfinite(draws).sum(axis=0) >= np.minimum(np.isfinite(observed).sum(axis=0), 2)
        summaries[1] = np.where(shows_spread, summaries[1], np.nan)
        low, high = 0.0, high - low
    hit_or_miss = any(support.hit_or_miss for group in groups for support in group.supports)
    supports = [Support.of(of_entry.tolist(), hit_or_miss) for of_entry in (sizes * is_defined).T]
    return Resampled(key, summaries[0], summaries[1], supports, (low, high))
