"""Which cases of a task are the worst, and in which parts."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from scanjudge.contract.evidence import OVERALL, Evidence
from scanjudge.contract.metric import Metric
from scanjudge.contract.task import AnyScoring, Gathered
from scanjudge.contract.views import Viewer
from scanjudge.core.errors import PluginError
from scanjudge.results.cases import WHOLE
from scanjudge.results.model import ScoredTask

_MOST_PARTS, _MOST_METRICS = 4, 4


@dataclass(frozen=True)
class WorstCase:
    """`parts` has the worst first. `values` go by column, and `part_values` by part and key."""

    name: str
    values: dict[str, float]
    parts: list[str]
    part_values: dict[str, dict[str, float]]


def worst_cases(
    viewer: Viewer, task: ScoredTask, scoring: AnyScoring, gathered: Gathered
) -> tuple[str, list[WorstCase]]:
    """What they are ordered by, and all cases that were sent and are not perfect."""
    if viewer.worst:
        listed = viewer.worst(scoring, gathered).items()
        return viewer.worst_by, [WorstCase(case, dict(row), [], {}) for case, row in listed if case in scoring.files]
    metrics = [metric for metric in scoring.task.metrics if metric.name not in gathered.left_out]
    if not metrics:
        return "", []
    names = {(key.metric, key.part): key.name for key in task.keys}
    ranked = []
    for case in scoring.files:
        of_first = _scores_alone(metrics[0], case, scoring, gathered)
        scores = {metric.name: _stored_scores(metric, case, gathered) for metric in metrics} | {
            metrics[0].name: of_first
        }
        sign = metrics[0].score_key.sign
        flawed = [part for part in gathered.table.values[case] if not _is_perfect(metrics, scores, part or OVERALL)]
        if flawed:
            parts = sorted(filter(None, flawed), key=lambda part: sign * of_first.get(part, sign * np.inf))
            rows = {
                part: {
                    names[metric, part]: of_parts[part]
                    for metric, of_parts in list(scores.items())[:_MOST_METRICS]
                    if part in of_parts and (metric, part) in names
                }
                for part in (OVERALL, *parts[:_MOST_PARTS])
            }
            of_parts = {part: row for part, row in rows.items() if part}
            merit = sign * of_first.get(OVERALL, sign * np.inf)
            ranked.append((merit, WorstCase(case, rows[OVERALL], list(of_parts), of_parts)))
    return task.metrics[metrics[0].name].key, [case for _, case in sorted(ranked, key=lambda pair: pair[0])]


def _scores_alone(metric: Metric, case: str, scoring: AnyScoring, gathered: Gathered) -> dict[str | None, float]:
    """As if there were no other case, which also gives a value for a metric of the whole set."""
    if metric.whole_set and metric.measure:
        with suppress(PluginError):  # a plug-in's `reduce` may need several cases
            settings = scoring.task.selection.settings_of(metric, WHOLE)
            scores = metric.scores(Evidence([case], gathered.table), np.ones((1, 1)), settings)
            return {part: float(score.draws[0]) for part, score in scores.items() if not np.isnan(score.draws[0])}
    return _stored_scores(metric, case, gathered)


def _stored_scores(metric: Metric, case: str, gathered: Gathered) -> dict[str | None, float]:
    table = gathered.table
    values = {part: table.column_of(metric.name, part, [case])[0] for part in (OVERALL, *table.named_parts([case]))}
    return {part: value for part, value in values.items() if value is not None}


def _is_perfect(metrics: list[Metric], scores: dict[str, dict[str | None, float]], part: str | None) -> bool:
    """By the metrics that have a best value. Without any, nothing is known to be perfect."""
    known = [metric for metric in metrics if metric.best is not None and part in scores[metric.name]]
    return bool(known) and all(scores[metric.name][part] == metric.best for metric in known)
