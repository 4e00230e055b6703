"""The one reduction behind a score, a group's score and a resample."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from scanjudge.contract.evidence import Evidence, Part, Scores
from scanjudge.contract.metric import Metric
from scanjudge.contract.reductions import mean
from scanjudge.core.schema import Settings
from scanjudge.core.types import Array
from scanjudge.engine.registry import Registry, built_in_kinds
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key
from scanjudge.stats.bootstrap import blocks


@dataclass(frozen=True)
class Reducer:
    """One entry's evidence, with the metrics whose code is at hand. A mean over cases needs no code."""

    evidence: Evidence
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    settings: Mapping[str, Settings | None] = field(default_factory=dict)  # by metric
    _unweighted: dict[str, Scores] = field(default_factory=dict, init=False)

    @classmethod
    def restored(cls, entry: Entry, task: str) -> Reducer:
        """From a stored result. No plug-in is imported."""
        result = entry.tasks[task]
        if result.kind not in built_in_kinds():
            return cls(Evidence.of(result.cases))
        kind = Registry(()).kind(result.kind)
        in_use = {name for name, facts in result.metrics.items() if not facts.plugin}
        metrics = {metric.name: metric for metric in kind.metrics if metric.name in in_use}
        settings = {name: _stored_settings(metric, result.provenance.settings) for name, metric in metrics.items()}
        evidence = kind.sharing.restore(entry, task) if kind.sharing else Evidence.of(result.cases)
        return cls(evidence, metrics, settings)

    def among(self, cases: Iterable[str]) -> Reducer:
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

    def draws(self, metric: str, counts: Array) -> dict[Part, Array]:
        """Each part's score under each row of counts."""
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
    return metric.settings.model_validate(
        {name: stored[name] for name in metric.settings.model_fields if name in stored}
    )
