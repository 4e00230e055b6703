"""Which cases of a task are the worst, and in which parts."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from scanjudge.contract.evidence import OVERALL, Evidence, Part
from scanjudge.contract.metric import Metric
from scanjudge.contract.task import AnyScoring, Gathered
from scanjudge.contract.views import Viewer
from scanjudge.core.errors import PluginError
from scanjudge.results.cases import WHOLE
from scanjudge.results.model import ScoredTask

_MOST_CASES, _MOST_PARTS, _MOST_METRICS = 10, 5, 4
CaseScores = Mapping[str, Mapping[Part, float]]  # metric -> part -> value


@dataclass(frozen=True)
class WorstCase:
    """`values` go by column. `parts` has the worst first, each with its values by key."""

    name: str
    values: Mapping[str, float]
    parts: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class WorstCases:
    """`flawed` counts all cases that were sent and are not perfect."""

    by: str
    flawed: int
    cases: Sequence[WorstCase]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case.values))


def worst_cases(viewer: Viewer, task: ScoredTask, scoring: AnyScoring, gathered: Gathered) -> WorstCases:
    if viewer.worst:
        listed = [WorstCase(*row) for row in viewer.worst(scoring, gathered).items() if row[0] in scoring.files]
        return WorstCases(viewer.worst_by, len(listed), listed[:_MOST_CASES])
    metrics = [metric for metric in scoring.task.metrics if metric.name not in gathered.left_out]
    if not metrics:
        return WorstCases("", len(scoring.files), [])
    scores = {
        case: {metric.name: _scores_alone(metric, case, scoring, gathered) for metric in metrics}
        for case in scoring.files
    }
    flawed_parts = {
        case: [part for part in gathered.table.values[case] if not _is_perfect(metrics, scores[case], part or OVERALL)]
        for case in scores
    }
    flawed = [case for case, parts in flawed_parts.items() if parts]
    shown = metrics[:_MOST_METRICS]
    key_names = {(key.metric, key.part): key.name for key in task.keys}

    def row(case: str, part: Part) -> dict[str, float]:
        known = [metric.name for metric in shown if part in scores[case][metric.name]]
        return {key_names[name, part]: scores[case][name][part] for name in known if (name, part) in key_names}

    def described(case: str) -> WorstCase:
        named = [part for part in flawed_parts[case] if part != WHOLE]
        parts = _worst(named, shown, lambda part, metric: scores[case][metric].get(part), _MOST_PARTS)
        return WorstCase(case, row(case, OVERALL), {part: row(case, part) for part in parts})

    cases = _worst(flawed, shown, lambda case, metric: scores[case][metric].get(OVERALL), _MOST_CASES)
    by = task.metrics[shown[0].name].key
    if len(flawed) > len(cases) and len(shown) > 1:
        by += ", with the worst by each other column"
    return WorstCases(by, len(flawed), [described(case) for case in cases])


def _worst(
    names: Sequence[str], metrics: Sequence[Metric], value: Callable[[str, str], float | None], most: int
) -> list[str]:
    """In the order of the first metric. The worst by each other one is among them, such as a distant blob's case."""

    def ordered(metric: Metric) -> list[str]:
        values = {name: value(name, metric.name) for name in names}
        merits = {name: math.inf if known is None else metric.score_key.sign * known for name, known in values.items()}
        return sorted(names, key=merits.__getitem__)

    orders = [ordered(metric) for metric in metrics]
    by_claim = dict.fromkeys([*(order[0] for order in orders if order), *orders[0]])
    chosen = list(by_claim)[:most]
    return [name for name in orders[0] if name in chosen]


def _scores_alone(metric: Metric, case: str, scoring: AnyScoring, gathered: Gathered) -> dict[Part, float]:
    """As if there were no other case, which also gives a value for a metric of the whole set."""
    table = gathered.table
    if metric.whole_set and metric.measure:
        with suppress(PluginError):  # a plug-in's `reduce` may need several cases
            settings = scoring.task.selection.settings_of(metric, WHOLE)
            scores = metric.scores(Evidence([case], table), np.ones((1, 1)), settings)
            return {part: float(score.draws[0]) for part, score in scores.items() if not np.isnan(score.draws[0])}
    values = {part: table.column_of(metric.name, part, [case])[0] for part in (OVERALL, *table.named_parts([case]))}
    return {part: value for part, value in values.items() if value is not None}


def _is_perfect(metrics: Sequence[Metric], scores: CaseScores, part: Part) -> bool:
    """By the metrics that have a best value. Without any, nothing is known to be perfect."""
    known = [metric for metric in metrics if metric.best is not None and part in scores[metric.name]]
    return bool(known) and all(scores[metric.name][part] == metric.best for metric in known)
