"""Resamples any key of any task: through its kind, as a weighted sum, or from draws that were stored with it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scanjudge.core.types import Record
from scanjudge.io.records import fingerprint
from scanjudge.results.entries import Entry
from scanjudge.results.keys import WEIGHTED, Key, MetricFacts
from scanjudge.results.model import Group
from scanjudge.tasks.kind import Definition, Kind
from scanjudge.tasks.registry import BUILT_IN, Registry
from scanjudge.tasks.resampling import Resampled, Resampling, resample_cases

RESAMPLES = 1000
STORED_DRAWS, STORED_SEED = "plugin-draws", 0


@dataclass(frozen=True)
class Resampler:
    """`definitions` has the tasks whose plug-ins are loaded, which they are only while an entry is being scored."""

    entries: Sequence[Entry]
    resamples: int
    seed: int = 0
    excluded_parts: Collection[str] = ()
    definitions: Mapping[str, Definition] = field(default_factory=dict)
    _resamplings: dict[tuple[str, ...], Resampling] = field(default_factory=dict)

    @cached_property
    def _registry(self) -> Registry:
        """Installed plug-ins are imported only for a kind that is not built in."""
        kinds = {task.kind for task in self.entries[0].tasks.values()}
        return Registry(()) if kinds <= set(BUILT_IN) else Registry.with_files()

    def kind(self, task: str) -> Kind | None:
        """None for a kind from a plug-in file, which `rank` does not have."""
        if task in self.definitions:
            return self.definitions[task].kind
        name = self.entries[0].tasks[task].kind
        return self._registry.kind(name) if name in self._registry.kind_names() else None

    def of(self, task: str, group: Group | None = None) -> Resampling:
        place = (task, group.column, group.name) if group else (task,)
        if place not in self._resamplings:
            if task in self.definitions:
                metrics = self.definitions[task].available
            else:
                metrics = self._registry.metrics(kind.name) if (kind := self.kind(task)) else {}
            self._resamplings[place] = Resampling(
                self.entries, task, self.resamples, self.seed, metrics, group, self.excluded_parts
            )
        return self._resamplings[place]

    def facts(self, task: str, key: Key) -> list[MetricFacts]:
        """Of the key's metric, or of each one in a weighted key."""
        result = self.entries[0].tasks[task]
        keys = map(result.key, result.weighted[key.name].weights) if key.metric == WEIGHTED else [key]
        return [self.of(task).facts(own) for own in keys]

    def resample(self, task: str, key: Key, group: Group | None = None) -> Resampled:
        resampling = self.of(task, group)
        if key.metric == WEIGHTED:
            return self._weighted(task, key, group)
        if is_stored(resampling.facts(key)) and task not in self.definitions:
            stored = [entry.resampling(task, STORED_DRAWS, " with --details") for entry in self.entries]
            draws = np.stack([record[_draws_name(key, group)][: self.resamples] for record in stored], axis=1)
            return Resampled(key, resampling.observed(key), draws, stored[0]["cases"][_draws_name(key, group)])
        kind = self.kind(task)
        return kind.resample(resampling, key) if kind else resample_cases(resampling, key)

    def _weighted(self, task: str, key: Key, group: Group | None) -> Resampled:
        result = self.entries[0].tasks[task]
        rule = result.weighted[key.name]
        parts = [self.resample(task, result.key(name), group) for name in rule.weights]

        def total(arrays: Sequence[object]) -> np.ndarray:
            return rule.offset + np.tensordot(list(rule.weights.values()), np.array(arrays), axes=1)

        by_case = [part.per_case for part in parts]
        per_case = None if any(values is None for values in by_case) else total(by_case)
        observed, draws = total([part.observed for part in parts]), total([part.draws for part in parts])
        return Resampled(key, observed, draws, parts[0].cases, per_case, parts[0].counts)


def is_stored(facts: MetricFacts) -> bool:
    """A plug-in's `reduce` is not at hand in `rank`, so its resamples are computed when the entry is scored."""
    return facts.whole_set and bool(facts.plugin)


def draws_to_store(entry: Entry, task: str, definition: Definition) -> dict[str, Record]:
    """The resampling records that stand in for a plug-in's code."""
    result = entry.tasks[task]
    keys = [key for key in result.keys if key.metric in result.metrics and is_stored(result.metrics[key.metric])]
    if not keys:
        return {}
    resamples = min(result.metrics[key.metric].resamples for key in keys)
    resampler = Resampler([entry], resamples, STORED_SEED, definitions={task: definition})
    scores = {
        _draws_name(key, group): resampler.resample(task, key, group)
        for key in keys
        for group in [None, *result.groups]
    }
    record: Record = {name: score.draws[:, 0] for name, score in scores.items()}
    return {STORED_DRAWS: record | {"cases": {name: score.cases for name, score in scores.items()}}}


def _draws_name(key: Key, group: Group | None) -> str:
    return fingerprint(key.name, group and (group.column, group.name))[:16]
