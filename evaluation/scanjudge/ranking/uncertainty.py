"""How sure one entry's scores are: for its report, and for what metrics.json holds on request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from scanjudge.ranking.resampler import Resampler
from scanjudge.results.entries import Entry, NotStoredError
from scanjudge.results.keys import FAILED, Key
from scanjudge.results.model import Group
from scanjudge.tasks.kind import Definition
from scanjudge.tasks.resampling import Resampled


@dataclass(frozen=True)
class Uncertainty:
    entry: Entry
    definitions: Mapping[str, Definition]
    _resamplers: dict[int, Resampler] = field(default_factory=dict)

    def _resampler(self, resamples: int) -> Resampler:
        return self._resamplers.setdefault(resamples, Resampler([self.entry], resamples, definitions=self.definitions))

    def of(self, task: str, key: Key, group: Group | None = None) -> Resampled | None:
        """None if what it takes was not kept."""
        resamples = min(facts.resamples for facts in self._resampler(1).facts(task, key))
        try:
            return self._resampler(resamples).resample(task, key, group)
        except NotStoredError:
            return None

    def spread(self, task: str) -> dict[str, float]:
        """Each key's standard deviation: over the cases for a mean, and over resamples for a score of the whole set."""
        result, spread = self.entry.tasks[task], {}
        for key in (key for key in result.keys if key.metric != FAILED):
            if key.metric in result.metrics and not result.metrics[key.metric].whole_set:
                values = [value for value in result.cases.column(key, list(result.cases.values)) if value is not None]
            elif resampled := self.of(task, key):
                values = (resampled.draws[:, 0] if resampled.per_case is None else resampled.per_case[0]).tolist()
            else:
                continue
            spread[key.name] = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
        return spread

    def per_case(self, task: str) -> dict[str, dict[str, float]]:
        """Case -> key -> value, for the keys that are means over cases."""
        result = self.entry.tasks[task]
        cases = list(result.cases.values)
        by_case: dict[str, dict[str, float]] = {}
        for key in result.keys:
            if key.metric in result.metrics and not result.metrics[key.metric].whole_set:
                for case, value in zip(cases, result.cases.column(key, cases), strict=True):
                    if value is not None:
                        by_case.setdefault(case, {})[key.name] = value
        return by_case
