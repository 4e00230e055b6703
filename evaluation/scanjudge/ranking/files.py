"""What `rank --output` writes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scanjudge.core.digits import digits
from scanjudge.io.folders import write_json, write_text
from scanjudge.ranking import figures, tables
from scanjudge.ranking.model import Ranking
from scanjudge.ranking.views import View, penalty_note
from scanjudge.report.canvas import Chart
from scanjudge.report.page import render
from scanjudge.report.pdf import write_pdfs
from scanjudge.results.folder import FIGURES, Written, locked, staging, write_csv, writing_to

_MOST_ROWS = 2700  # of all figures together, which keeps them to a few seconds
_ROWS_OF_A_FRAME = 15  # an empty figure takes as long as this many rows


@dataclass(frozen=True)
class Figures:
    """Of one view. The first two go by key. A figure that would show nothing is None."""

    scores: dict[str, Chart] = field(default_factory=dict)
    significance: dict[str, Chart | None] = field(default_factory=dict)
    stability: Chart | None = None
    methods: Chart | None = None


def write_ranking(folder: Path, ranking: Ranking, views: Sequence[View]) -> None:
    """The figures and tables of an earlier ranking go, also where this one has none of their name."""
    whole = views[0]
    drawn = list(_figures(views))
    with locked(folder), writing_to(folder), staging(folder, Written.read(folder).of_ranking()) as stage:
        panels = list(zip(views, drawn, strict=True))
        wording = {"labels": figures.METHOD_LABELS, "digits": digits, "penalty_note": penalty_note}
        render(stage / "ranking.html", "ranking.html", ranking=ranking, panels=panels, **wording)
        write_csv(stage / "ranking.csv", ranking.rows())
        write_csv(stage / "summary.csv", tables.summary(whole))
        write_csv(stage / "comparisons.csv", tables.comparisons(whole))
        write_text(stage / "table.md", tables.markdown(ranking, whole))
        write_text(stage / "table.tex", tables.latex(ranking, whole))
        for table in ranking.tables:
            write_csv(stage / f"{table.name}.csv", [table.columns, *table.rows])
        write_json(stage / "ranking.json", ranking.as_json())
        write_pdfs(stage / FIGURES, _by_file_name(drawn[0]))


def _figures(views: Sequence[View]) -> Iterator[Figures]:
    """All cases always get theirs, and groups do until the rows are used up."""
    rows = 0
    for view in views:
        drawings = (2 + 2 * len(view.columns)) * (1 if view.group else 2)  # those of all cases are PDFs too
        rows += drawings * (len(view.entries) + _ROWS_OF_A_FRAME)
        if view.group and rows > _MOST_ROWS:
            yield Figures()
            continue
        yield Figures(
            {column.name: figures.scores(column) for column in view.columns},
            {column.name: figures.significance(column) for column in view.columns},
            figures.stability(view),
            figures.methods(view),
        )


def _by_file_name(drawn: Figures) -> dict[str, Chart]:
    charts = {"stability": drawn.stability, "methods": drawn.methods}
    for key, name in _file_names(list(drawn.scores)).items():
        charts |= {f"scores-{name}": drawn.scores[key], f"significance-{name}": drawn.significance[key]}
    return {name: chart for name, chart in charts.items() if chart}


def _file_names(keys: Sequence[str]) -> dict[str, str]:
    """Safe in any file system and in LaTeX, and distinct also where letter case does not count."""
    names: dict[str, str] = {}
    for key in keys:
        name = re.sub(r"\W", "_", key)[:60]
        is_taken = name.casefold() in map(str.casefold, names.values())
        names[key] = f"{name}-{len(names) + 1}" if is_taken else name
    return names
