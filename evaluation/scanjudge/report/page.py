"""Renders the pages, and gathers what report.html shows of each task. The templates escape every value."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from scanjudge.contract.offers import Report
from scanjudge.contract.views import Viewer
from scanjudge.core.digits import digits
from scanjudge.core.errors import blame_plugin
from scanjudge.core.version import __version__
from scanjudge.engine.registry import is_built_in
from scanjudge.engine.score import Uncertainty
from scanjudge.io.folders import write_text
from scanjudge.report import charts
from scanjudge.report.viewer import BUDGET_BYTES, PackedCase, packed_cases
from scanjudge.report.worst import WorstCases, worst_cases
from scanjudge.results.keys import FAILED, Key
from scanjudge.results.model import Group, ScoredTask

_MOST_CASE_COLUMNS = 40  # beyond that, each metric's parts have a separate table
_LONGEST_UNBROKEN_KEY = 20


def _breakable(key: str) -> Markup:
    """A long key may go on in the next line after an underscore."""
    return Markup("<wbr>").join(re.split("(?<=_)", key) if len(key) > _LONGEST_UNBROKEN_KEY else [key])


def _in_natural_order(names: Iterable[str]) -> list[str]:
    """case_2 comes before case_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name.casefold()))


def _brief(value: float) -> str:
    if 0 < abs(value) < 0.01:
        return digits(value)
    decimals = 0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 3
    return f"{value + 0.0:.{decimals}f}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": digits,
        "brief": _brief,
        "breakable": _breakable,
        "natural": _in_natural_order,
        "as_typed": lambda value: json.dumps(value, ensure_ascii=False),
        "fields": asdict,
    }
    environment.globals |= {"charts": charts, "version": __version__}
    return environment


def render(path: Path, template: str, **values: object) -> None:
    write_text(path, _environment().get_template(template).render(values))


def fragment(template: Path | str, **values: object) -> Markup:
    """Part of a page, from a template's file or text."""
    text = template.read_text(encoding="utf-8") if isinstance(template, Path) else template
    return Markup(_environment().from_string(text).render(values))


@dataclass(frozen=True)
class ScoreRow:
    """`why` says why there is no interval."""

    key: Key
    value: float
    unit: str
    interval: list[float] | None
    why: str
    penalty: str = ""  # in how many cases


@dataclass(frozen=True)
class TaskSection:
    task: ScoredTask
    title: str
    part_title: str = ""
    scores: Sequence[ScoreRow] = ()
    groups: Sequence[tuple[Group, dict[str, ScoreRow]]] = ()
    columns: dict[str, dict[str, float | None]] = field(default_factory=dict)  # key -> case -> value
    part_columns: dict[str, dict[str, dict[str, float | None]]] = field(default_factory=dict)  # the rest, by metric
    worst: WorstCases | None = None
    packed: dict[str, PackedCase] = field(default_factory=dict)  # those cases, for the viewer
    distributions: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # key -> part -> case -> value
    of_kind: str = ""

    @property
    def group_keys(self) -> list[Key]:
        """Those that some group has."""
        return [key for key in self.task.keys if any(key.name in rows for _, rows in self.groups)]


def write_report(
    path: Path, tasks: Sequence[ScoredTask], uncertainties: Mapping[str, Uncertainty], notices: Sequence[str]
) -> None:
    """`uncertainties` has the tasks that were entered."""
    viewers = [uncertainty.scored.loaded.kind.offer(Viewer) for uncertainty in uncertainties.values()]
    viewer_bytes = BUDGET_BYTES // max(sum(bool(viewer.views) for viewer in viewers), 1)
    sections = [
        _section(task, uncertainties[task.id], viewer_bytes) if task.entered else TaskSection(task, task.kind)
        for task in tasks
    ]
    caveats = dict.fromkeys(facts.caveat for task in tasks for facts in task.metrics.values())
    render(path, "report.html", sections=sections, notices=notices, caveats=[text for text in caveats if text])


def _section(task: ScoredTask, uncertainty: Uncertainty, viewer_bytes: int) -> TaskSection:
    scored = uncertainty.scored
    kind, offer = scored.loaded.kind, scored.loaded.kind.offer(Report)

    def row(key: Key, group: Group | None = None) -> ScoreRow:
        value, unit = (group or task).scores[key.name], task.facts(key).unit
        if key.metric == FAILED:
            return ScoreRow(key, value, unit, None, "a count")
        resampled = uncertainty.of(key, group)
        if resampled is None:
            return ScoreRow(key, value, unit, None, "features not kept")
        why = f"none: {resampled.why_no_interval(0)}"
        return ScoreRow(key, value, unit, resampled.interval(0), why, "" if group else task.penalty_note(key))

    is_plugin = not is_built_in(kind)
    with blame_plugin(task.id, "the kind's section of the report") if is_plugin else nullcontext():
        of_kind = fragment(offer.section, task=task, pictures=offer.pictures(scored.scoring, scored.gathered))
        viewer = kind.offer(Viewer)
        worst = worst_cases(viewer, task, scored.scoring, scored.gathered) if viewer.views else None
        packed = packed_cases(viewer, worst.cases, scored.scoring, viewer_bytes) if worst else {}
    columns = task.columns() if task.cases.values else {}
    shown = list(columns) if len(columns) <= _MOST_CASE_COLUMNS else [key for key in columns if key.part is None]
    part_columns: dict[str, dict[str, dict[str, float | None]]] = {}
    for key, column in columns.items():
        if key not in shown:
            part_columns.setdefault(task.metrics[key.metric].key, {})[key.name] = column
    overall = [key for key in task.keys if key.part is None]
    return TaskSection(
        task=task,
        title=kind.title or kind.name,
        part_title=offer.part_title,
        scores=[row(key) for key in task.keys],
        groups=[
            (group, {key.name: row(key, group) for key in overall if key.name in group.scores})
            for group in task.compared_groups
        ],
        columns={key.name: columns[key] for key in shown},
        part_columns=part_columns,
        worst=worst,
        packed=packed,
        distributions=_distributions(task, columns),
        of_kind=of_kind,
    )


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
