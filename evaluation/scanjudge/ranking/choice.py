"""Which keys to rank by, and how: from the caller's options, or else from the rule that the results carry."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key, matching
from scanjudge.results.ranking_rule import METHODS, RankingRule, method_name

Metrics = str | Sequence[str] | Mapping[str, float] | None


@dataclass(frozen=True)
class TaskKey:
    task: str
    key: Key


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
    if method is not None:
        method = method_name(method)
        if method not in METHODS:
            hint = did_you_mean(method, METHODS)
            raise UsageError(f"Unknown method {method!r}{hint}; choose from {excerpt(METHODS)}.")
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
    joined = {
        "metrics": {name: weight for rule in first for name, weight in rule.metrics.items()},
        "tie_break": [name for rule in first for name in rule.tie_break],
    }
    return first[0].model_copy(update=joined)
