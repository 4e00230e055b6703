"""Which keys to rank by and how, and the standings that this gives on all cases and on each group."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scanjudge.contract.offers import Gain
from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.engine.resample import Resampled, Resampling
from scanjudge.ranking.methods import WILCOXON, Items, Judge, Standing, break_ties, without_draws
from scanjudge.ranking.model import GroupRanking, MetricResult, RankedEntry
from scanjudge.results.cases import ITEMISED
from scanjudge.results.entries import Entry
from scanjudge.results.keys import FAILED, METHODS, Key, RankingRule, matching, method_name
from scanjudge.results.model import Group

Metrics = str | Sequence[str] | Mapping[str, float] | None
_MOST_METHODS = 5  # that a figure has room for
_OF_SCORES_ALONE = ("aggregate-then-rank", "normalised-sum")
_OF_CASE_RANKS = ("rank-then-aggregate", "pooled-ranks")
_ALIKE_ON_ONE_KEY = dict([_OF_SCORES_ALONE, _OF_SCORES_ALONE[::-1], _OF_CASE_RANKS, _OF_CASE_RANKS[::-1]])


@dataclass(frozen=True)
class TaskKey:
    task: str
    key: Key


Term = tuple[TaskKey, Group | None, float]  # a key on some cases, and the weight of its rank


@dataclass(frozen=True)
class Choice:
    weights: dict[TaskKey, float]
    method: str
    tie_break: list[TaskKey]
    within: str | None
    notices: list[str]

    @property
    def keys(self) -> list[TaskKey]:
        return [*self.weights, *self.tie_break]

    @property
    def tasks(self) -> list[str]:
        return sorted({ranked.task for ranked in self.keys})


def choose(
    entries: Sequence[Entry], metrics: Metrics, method: str | None, tie_break: Sequence[str], within: str | None
) -> Choice:
    """Naming `metrics` sets the results' own rule aside. The other options replace their part of it."""
    method = method_name(method)
    if method is not None and method not in METHODS:
        raise UsageError(f"Unknown method {method!r}{did_you_mean(method, METHODS)}; choose from {excerpt(METHODS)}.")
    if metrics is None:
        rule = _stated_rule(entries)
        metrics = rule.metrics
        method = method or rule.method
        tie_break = tie_break or rule.tie_break
        within = within or rule.within
    names = [metrics] if isinstance(metrics, str) else metrics
    patterns = list(names.items()) if isinstance(names, Mapping) else [(name, 1.0) for name in names]
    if not patterns or not all(0 < weight < float("inf") for _, weight in patterns):
        raise UsageError("Name at least one metric to rank by, and give each a positive weight.")
    named = [(key, float(weight)) for pattern, weight in patterns for key in find_keys(entries, pattern)]
    repeated = [ranked.key.name for ranked, times in Counter(key for key, _ in named).items() if times > 1]
    notices = [f"{excerpt(repeated)}: named more than once, and counted once. A weight makes a key count more."]
    breaking = [key for pattern in tie_break for key in find_keys(entries, pattern)]
    return Choice(dict(named), method or METHODS[0], breaking, within, notices if repeated else [])


def find_keys(entries: Sequence[Entry], pattern: str) -> list[TaskKey]:
    """The keys that fit, which must be the same in every entry."""
    found = []
    for entry in entries:
        tasks = {key: task.id for task in entry.tasks.values() for key in task.keys}
        found.append([TaskKey(tasks[key], key) for key in matching(pattern, tasks)])
        if not found[-1]:
            names = [key.name for key in tasks]
            raise UsageError(
                f"Entry {entry.name} has no score {pattern}{did_you_mean(pattern, names)}. "
                f"It has: {excerpt(names, 30)}."
            )
        if set(found[-1]) != set(found[0]):
            raise ChallengeError(
                f"{pattern} means other keys, or belongs to another task, in {entry.name} than in {entries[0].name}."
            )
    return found[0]


def _stated_rule(entries: Sequence[Entry]) -> RankingRule:
    """Several tasks' rules are joined into one."""
    first, *others = [[task.ranking for task in entry.tasks.values() if task.ranking] for entry in entries]
    if not first and not any(others):
        raise UsageError("Name a metric to rank by, as --metric: these results' settings state no `ranking`.")
    if differing := [entry.name for entry, rules in zip(entries[1:], others, strict=True) if rules != first]:
        raise ChallengeError(
            f"{entries[0].name} and {excerpt(differing)} were scored under different ranking rules, or entered "
            "different tasks. Name the metrics to rank by, as --metric."
        )
    if len({(rule.method, rule.within) for rule in first}) > 1:
        raise UsageError("The tasks state different ranking methods. Rank one at a time, with --metric.")
    metrics = {name: weight for rule in first for name, weight in rule.metrics.items()}
    tie_break = [name for rule in first for name in rule.tie_break]
    return first[0].model_copy(update={"metrics": metrics, "tie_break": tie_break})


@dataclass(frozen=True)
class Standings:
    """`resamplings` has one for each ranked task. The overall keys leave out the `excluded` cases."""

    entries: Sequence[Entry]
    resamplings: Mapping[str, Resampling]
    choice: Choice
    judge: Judge
    baseline: int | None
    excluded: Collection[str] = ()
    _judged: dict[tuple[TaskKey, str, str], tuple[Resampled, Standing]] = field(default_factory=dict, init=False)
    _tested: dict[tuple[TaskKey, str, str], tuple[str, Array]] = field(default_factory=dict, init=False)

    def resampling(self, task: str, key: Key, group: Group | None = None) -> Resampling:
        resampling = self.resamplings[task]
        if self.excluded and group is None and key.part is None:
            cases = dict.fromkeys(resampling.reducers[0].evidence.cases)
            if not cases.keys().isdisjoint(self.excluded):
                group = Group("", "", [case for case in cases if case not in self.excluded])
        return resampling.of_group(group)

    def resampled(self, ranked: TaskKey, group: Group | None = None) -> Resampled:
        return self.resampling(ranked.task, ranked.key, group).resample(ranked.key)

    def judged(self, ranked: TaskKey, group: Group | None = None) -> tuple[Resampled, Standing]:
        place = (ranked, group.column, group.name) if group else (ranked, "", "")
        if place not in self._judged:
            score = self.resampled(ranked, group)
            self._judged[place] = score, self.judge.one(score, items=self._items(ranked, group))
        return self._judged[place]

    def _items(self, ranked: TaskKey, group: Group | None) -> Items | None:
        if self.judge.method != "learn2reg":
            return None
        return _items(self.resampling(ranked.task, ranked.key, group), ranked.key)

    def significance(self, ranked: TaskKey, group: Group | None = None) -> tuple[str, Array]:
        place = (ranked, group.column, group.name) if group else (ranked, "", "")
        if place not in self._tested:
            self._tested[place] = self.judge.significance(self.judged(ranked, group)[0])
        return self._tested[place]

    def overall(self) -> Standing:
        return self._combined(self._terms(None), None)

    def by_method(self, group: Group | None) -> dict[str, Array]:
        """The observed ranks under the method in use, and then under each that applies and could give others."""
        terms = self._terms(group)
        scores = [without_draws(self.judged(ranked, cases)[0]) for ranked, cases, _ in terms]
        breaking = [without_draws(score) for score in self._tie_breakers(group)]
        alike = _ALIKE_ON_ONE_KEY if len(terms) == 1 else {}
        has_cases = all(score.by_case for score in scores)
        tests = [self.significance(ranked, cases) if has_cases else ("", None) for ranked, cases, _ in terms]
        by_method: dict[str, Array] = {}
        others = [method for method in METHODS if method != "learn2reg"]  # its unpaired test is no general choice
        for method in list(dict.fromkeys([self.judge.method, *others]))[:_MOST_METHODS]:
            if alike.get(method) not in by_method and (has_cases or method in _OF_SCORES_ALONE):
                judge = replace(self.judge, method=method)
                of_terms = [
                    judge.one(score, p if test == WILCOXON else None, self._items(ranked, cases))
                    for (ranked, cases, _), score, (test, p) in zip(terms, scores, tests, strict=True)
                ]
                standing = judge.several(of_terms, [weight for _, _, weight in terms])
                by_method[method] = break_ties(standing, breaking).ranks[0]
        return by_method

    def failed_cases(self, group: Group | None = None) -> dict[str, int]:
        """How many each entry has in the ranked tasks, if any."""
        counts = {}
        for entry in self.entries:
            failed = [case for task in self.choice.tasks for case in entry.tasks[task].cases.failed]
            counts[entry.name] = len(set(failed).intersection(group.cases) if group else failed)
        return {name: number for name, number in counts.items() if number}

    def patients(self, task: str) -> int | None:
        """How many there are, if some have several cases. Those are then drawn and tested together."""
        patient_of = next((entry.tasks[task].patients for entry in self.entries if entry.tasks[task].patients), {})
        cases = set(self.resamplings[task].reducers[0].evidence.cases)
        named = {patient_of[case] for case in cases.intersection(patient_of)}
        patients = len(named) + len(cases.difference(patient_of))
        return patients if patients < len(cases) else None

    def _terms(self, of_group: Group | None) -> list[Term]:
        weights = self.choice.weights
        if of_group:
            return [(ranked, of_group, weights[ranked]) for ranked in weights if self._has_score(ranked, of_group)]
        terms: list[Term] = []
        for ranked, weight in weights.items():
            groups: Sequence[Group | None] = self._ranking_groups(ranked) if self.choice.within else [None]
            terms += [(ranked, group, weight / len(groups)) for group in groups]
        return terms

    def by_group(self) -> list[GroupRanking]:
        """Only where one task is ranked, and all entries have the same groups."""
        if len(self.choice.tasks) > 1:
            return []
        rankings = []
        for group in self.shared_groups(self.choice.tasks[0]):
            if terms := self._terms(group):
                standing = self._combined(terms, group)
                entries = self.ranked_entries(standing, [ranked for ranked, _, _ in terms], group)
                rankings.append(GroupRanking(group.column, group.name, len(group.cases), standing.title, entries))
        return rankings

    def ranked_entries(
        self, standing: Standing, keys: Sequence[TaskKey], group: Group | None = None
    ) -> list[RankedEntry]:
        observed, drawn = standing.observed_and_drawn()
        return [
            RankedEntry(
                name=self.entries[n].name,
                rank=int(observed[n]),
                score=float(standing.shown[0, n]),
                rank_interval=_rank_interval(int(observed[n]), drawn[:, n]) if len(drawn) else None,
                chance_first=_chance_first(drawn, n) if len(drawn) else None,
                rank_shares=(np.bincount(drawn[:, n] - 1, minlength=len(observed)) / max(len(drawn), 1)).tolist(),
                metrics={ranked.key.name: self._metric_result(ranked, group, n) for ranked in keys},
            )
            for n in standing.best_first()
        ]

    def _metric_result(self, ranked: TaskKey, group: Group | None, entry: int) -> MetricResult:
        score, standing = self.judged(ranked, group)
        is_count = ranked.key.metric == FAILED
        interval = None if is_count else score.interval(entry)
        return MetricResult(
            value=float(score.observed[entry]),
            interval=interval,
            why_no_interval=None if interval else "it is a count" if is_count else score.why_no_interval(entry),
            rank=int(standing.ranks[0, entry]),
            gain=None if self.baseline is None else Gain(*score.gain(entry, self.baseline)),
        )

    def _combined(self, terms: Sequence[Term], tie_group: Group | None) -> Standing:
        standings = [self.judged(ranked, group)[1] for ranked, group, _ in terms]
        standing = self.judge.several(standings, [weight for _, _, weight in terms])
        return break_ties(standing, self._tie_breakers(tie_group))

    def _tie_breakers(self, group: Group | None) -> list[Resampled]:
        keys = [key for key in self.choice.tie_break if group is None or self._has_score(key, group)]
        return [self.resampled(key, group) for key in keys]

    def _has_score(self, ranked: TaskKey, group: Group) -> bool:
        """A group may lack one in some entry, as a group of healthy cases lacks a Dice score."""
        return all(ranked.key.name in (entry.tasks[ranked.task].scores_in(group) or ()) for entry in self.entries)

    def shared_groups(self, task: str) -> list[Group]:
        first, *others = (
            {(group.column, group.name): set(group.cases) for group in entry.tasks[task].groups}
            for entry in self.entries
        )
        if any(groups != first for groups in others):
            return []
        return min((entry.tasks[task].compared_groups for entry in self.entries), key=len)

    def uncounted(self) -> Iterator[str]:
        """Notices of the cases that a ranking within groups passes over."""
        if not self.choice.within:
            return
        for ranked in self.choice.weights:
            counted = self._ranking_groups(ranked)
            cases = set(self.resamplings[ranked.task].reducers[0].evidence.cases)
            if left_out := cases.difference(*(group.cases for group in counted)):
                of_column = [group for group in self.shared_groups(ranked.task) if group.column == counted[0].column]
                names = excerpt(group.name for group in of_column if group not in counted)
                reason = f"some entry has no such score in {names}" if names else "they are in no group"
                yield (
                    f"Within {self.choice.within}, {len(left_out)} of {len(cases)} cases do not count for "
                    f"{ranked.key.name}: {reason}."
                )

    def _ranking_groups(self, ranked: TaskKey) -> list[Group]:
        task, column = ranked.task, str(self.choice.within)
        shared = self.shared_groups(task)
        if not shared and any(entry.tasks[task].compared_groups for entry in self.entries):
            raise ChallengeError(f"The entries were scored with different groups.csv files for task {task}.")
        groups = [group for group in shared if group.column.casefold() == column.casefold()]
        if not groups:
            known = excerpt(dict.fromkeys(group.column for group in shared)) or "none"
            raise UsageError(
                f"Ranking within {column} needs that column in the groups.csv of task {task}, "
                f"which had these groupings, apart from any patients: {known}. "
                "Add it and score again, or name the metrics, as --metric, to rank on all cases."
            )
        scored = [group for group in groups if self._has_score(ranked, group)]
        if not scored:
            raise UsageError(
                f"No group of {column} has {ranked.key.name} in every entry, so it cannot be ranked there."
            )
        return scored


def _items(resampling: Resampling, key: Key) -> Items | None:
    """If every entry has kept the values behind each case's."""
    kept = [result.extras.get(ITEMISED, {}).get(key.metric) for result in resampling.results]
    if key.part or not all(kept):
        return None
    cases = resampling.reducers[0].evidence.cases
    values = [[value for case in cases for value in of_entry[case]] for of_entry in kept]
    return Items(np.array(values), np.repeat(np.arange(len(cases)), [len(kept[0][case]) for case in cases]))


def _rank_interval(observed: int, drawn: Array) -> list[int]:
    low, high = np.quantile(drawn, 0.025, method="lower"), np.quantile(drawn, 0.975, method="higher")
    return [min(int(low), observed), max(int(high), observed)]


def _chance_first(drawn: Array, entry: int) -> float:
    """Entries that tie for the first place share it."""
    is_first = drawn == 1
    return float((is_first[:, entry] / is_first.sum(axis=1)).mean())
