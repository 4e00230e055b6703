"""Gathers what report.html shows of each task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from scanjudge.core.errors import blame_plugin
from scanjudge.pages.render import fragment, render
from scanjudge.ranking.uncertainty import Uncertainty
from scanjudge.results.entries import Entry
from scanjudge.results.keys import FAILED, WEIGHTED, Key
from scanjudge.results.model import Group, ScoredTask
from scanjudge.tasks.kind import Definition

_MOST_CASE_COLUMNS = 40  # beyond that, the table of cases has the overall keys only


@dataclass(frozen=True)
class ScoreRow:
    """`why` says why there is no interval."""

    key: Key
    value: float
    unit: str
    interval: list[float] | None
    why: str


@dataclass(frozen=True)
class TaskSection:
    task: ScoredTask
    title: str
    part_title: str
    scores: list[ScoreRow]
    groups: list[tuple[Group, dict[str, ScoreRow]]]
    columns: dict[str, dict[str, float | None]]  # key -> case -> value
    distributions: dict[str, dict[str, dict[str, float]]]  # metric's key -> part -> case -> value
    own: Markup


def write_report(
    path: Path,
    entry: Entry,
    definitions: Mapping[str, Definition],
    pictures: Mapping[str, Mapping[str, Any]],
    notices: Sequence[str],
) -> None:
    uncertainty = Uncertainty(entry, definitions)
    sections = [
        _section(task, definitions[name], pictures.get(name, {}), uncertainty) for name, task in entry.tasks.items()
    ]
    caveats = dict.fromkeys(facts.caveat for task in entry.tasks.values() for facts in task.metrics.values())
    render(path, "report.html", sections=sections, notices=notices, caveats=[text for text in caveats if text])


def _section(
    task: ScoredTask, definition: Definition, pictures: Mapping[str, Any], uncertainty: Uncertainty
) -> TaskSection:
    kind, overall = definition.kind, [key for key in task.keys if key.part is None]

    def row(key: Key, group: Group | None = None) -> ScoreRow:
        resampled, facts = uncertainty.of(task.id, key, group), task.metrics.get(key.metric)
        interval = resampled.interval(0) if resampled and resampled.cases > 1 else None
        why = "" if interval else "one case only" if resampled else "features not kept"
        return ScoreRow(key, (group or task).scores[key.name], facts.unit if facts else "", interval, why)

    is_plugin = any(metric.plugin for metric in task.metrics.values())
    with blame_plugin(task.id, "the kind's section of the report") if is_plugin else nullcontext():
        own = fragment(kind.section, task=task, pictures=pictures) if task.entered else Markup()
    columns = _columns(task)
    shown = list(columns) if len(columns) <= _MOST_CASE_COLUMNS else [key for key in columns if key.part is None]
    return TaskSection(
        task=task,
        title=kind.title or kind.name,
        part_title=kind.part_title,
        scores=[row(key) for key in task.keys],
        groups=[
            (group, {key.name: row(key, group) for key in overall if key.name in group.scores}) for group in task.groups
        ],
        columns={key.name: columns[key] for key in shown},
        distributions=_distributions(task, columns),
        own=own,
    )


def _columns(task: ScoredTask) -> dict[Key, dict[str, float | None]]:
    cases = list(task.cases.values)
    keys = [key for key in task.keys if key.metric not in (FAILED, WEIGHTED) and not task.metrics[key.metric].whole_set]
    return {key: dict(zip(cases, task.cases.column(key, cases), strict=True)) for key in keys if cases}


def _distributions(
    task: ScoredTask, columns: Mapping[Key, Mapping[str, float | None]]
) -> dict[str, dict[str, dict[str, float]]]:
    """A chart for each metric, with a row for each part where it has any."""
    with_parts = {key.metric for key in columns if key.part is not None}
    charts: dict[str, dict[str, dict[str, float]]] = {}
    for key, column in columns.items():
        if key.part is not None or key.metric not in with_parts:
            known = {case: value for case, value in column.items() if value is not None}
            charts.setdefault(task.metrics[key.metric].key, {})[key.part or "all cases"] = known
    return charts
