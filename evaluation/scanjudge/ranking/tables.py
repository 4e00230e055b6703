"""The numbers for a paper: summary.csv and comparisons.csv, and one table as Markdown and as LaTeX."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.contract.offers import Cell
from scanjudge.core.errors import count
from scanjudge.ranking.model import Ranking, ends
from scanjudge.ranking.views import Column, View

_KEYS_ACROSS_A_PAGE = 3
_LONG_NAME = 22
_OF_LATEX = {
    **{character: f"\\{character}" for character in "&%$#{}"},
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": "{}`{}",
    "[": "{[}",
    "]": "{]}",
}
# LaTeX turns \@nodocument into \relax when a document begins.
_LATEX_OPENING = r"""% Use \input{table} in a paper, or compile this file alone. It needs no package.
\def\scanjudgeend{}
\expandafter\ifx\csname @nodocument\endcsname\relax\else
  \documentclass{article}\begin{document}\def\scanjudgeend{\end{document}}
\fi
"""


def summary(view: View) -> Iterator[Sequence[Cell]]:
    """The spread is over cases, so a score of the whole set has none."""
    yield "entry", "key", "n", "mean", "sd", "median", "q1", "q3", "low", "high"
    for (row, name), column in itertools.product(enumerate(view.names), view.columns):
        values = column.case_values[row] if column.case_values else np.empty(0)
        quartiles = np.quantile(values, [0.5, 0.25, 0.75]).tolist() if values.size else [None] * 3
        spread = [_standard_deviation(column, row), *quartiles]
        yield name, column.name, column.size(row), column.scores[row], *spread, *ends(column.intervals[row])


def _standard_deviation(column: Column, row: int) -> float | None:
    if column.case_values is None or len(column.case_values[row]) < 2:
        return None
    return float(column.case_values[row].std(ddof=1))


def comparisons(view: View) -> Iterator[Sequence[Cell]]:
    """Each pair in both directions: by how much the entry is better than the rival, and the p-value that it is."""
    yield "key", "entry", "rival", "gain", "low", "high", "p", "significant", "test", "correction"
    correction = "Holm" if view.standings.judge.holm else "none"
    for column in view.columns:
        for row, rival in itertools.permutations(range(len(view.names)), 2):
            gain, tests = column.gain(row, rival), column.significance
            outcome = tests.p[row][rival], int(column.beats(row, rival)), tests.test, correction
            yield column.name, view.names[row], view.names[rival], gain.gain, *ends(gain.interval), *outcome


@dataclass(frozen=True)
class Notation:
    """How Markdown or LaTeX writes each thing in a table."""

    text: Callable[[str], str]
    minus: str
    bold: str
    plus_minus: str
    mark: str
    arrows: dict[str, str]


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|&~$]", r"\\\g<0>", _one_line(text)).replace("<", "&lt;")


def _latex_text(text: str) -> str:
    escaped = _one_line(text).translate(str.maketrans(_OF_LATEX))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, they would join into another sign


_MARKDOWN = Notation(_markdown_text, "-", "**{}**", "±", r"\*", {"higher": "↑", "lower": "↓"})
_LATEX = Notation(
    _latex_text, "$-$", r"\textbf{{{}}}", r"$\pm$", "$^{*}$", {"higher": r"$\uparrow$", "lower": r"$\downarrow$"}
)


def markdown(ranking: Ranking, view: View) -> str:
    header, *rows = _rows(view, view.columns, _MARKDOWN)
    alignments = [":--" if heading == "Entry" else "--:" for heading in header]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, alignments, *rows)]
    return f"{''.join(lines)}\n{_caption(ranking, view, view.columns, _MARKDOWN)}\n"


def latex(ranking: Ranking, view: View) -> str:
    """More keys than fit across a page go into further tables."""
    tables = []
    for start in range(0, len(view.columns), _KEYS_ACROSS_A_PAGE):
        columns = view.columns[start : start + _KEYS_ACROSS_A_PAGE]
        header, *rows = _rows(view, columns, _LATEX)
        of_names = "p{11em}" if len(columns) > 1 and max(map(len, view.names)) > _LONG_NAME else "l"
        alignments = "".join(of_names if heading == "Entry" else "l" for heading in header)
        lines = [
            r"\begin{table}[htbp]",
            rf"\caption{{{_caption(ranking, view, columns, _LATEX)}}}",
            r"\smallskip\footnotesize",
            rf"\centerline{{\begin{{tabular}}{{{alignments}}}",
            r"\hline",
            rf"{' & '.join(header)} \\",
            r"\hline",
            *(rf"{' & '.join(cells)} \\" for cells in rows),
            r"\hline",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        tables.append("\n".join(lines))
    return "\n".join([_LATEX_OPENING, *tables, "\\scanjudgeend\n"])


def _rows(view: View, columns: Sequence[Column], notation: Notation) -> list[tuple[str, ...]]:
    """The header first. A lone entry has no rank."""
    table = [["Entry", *map(notation.text, view.names)]]
    if len(view.entries) > 1:
        table.insert(0, ["Rank", *(str(entry.rank) for entry in view.entries)])
        if view.score not in view.entries[0].metrics:
            table.append([view.score.capitalize(), *(f"{entry.score:.4g}" for entry in view.entries)])
    for column in columns:
        table.append([f"{notation.text(column.heading)} {notation.arrows[column.better]}", *_cells(column, notation)])
    return list(zip(*table, strict=True))


def _cells(column: Column, notation: Notation) -> Iterator[str]:
    decimals = _decimals(column)

    def number(value: float) -> str:
        return f"{value:z.{decimals}f}".replace("-", notation.minus)

    for row, (score, interval) in enumerate(zip(column.scores, column.intervals, strict=True)):
        is_bold = row in column.best and len(column.scores) > 1
        cell = notation.bold.format(number(score)) if is_bold else number(score)
        if (deviation := _standard_deviation(column, row)) is not None:
            cell += f" {notation.plus_minus} {number(deviation)}"
        elif interval:
            cell += f" ({number(interval[0])}, {number(interval[1])})"
        is_behind = row not in column.best and column.beats(column.best[0], row)
        yield cell + notation.mark * is_behind


def _decimals(column: Column) -> int:
    """For three digits of the highest and of the best score, and up to two more if only those set the best apart."""
    sizes = [size for size in (max(map(abs, column.scores)), abs(column.scores[column.best[0]])) if size]
    if column.is_count or not sizes:
        return 0
    of_highest, of_best = (max(1, 2 - math.floor(math.log10(size))) for size in (sizes[0], sizes[-1]))
    fewest = min(of_best, of_highest + 3)
    for decimals in range(fewest, fewest + 3):
        shown = [round(score, decimals) for score in column.scores]
        if shown.count(shown[column.best[0]]) <= len(column.best):
            break
    return decimals


def _caption(ranking: Ranking, view: View, columns: Sequence[Column], notation: Notation) -> str:
    def of(chosen: Sequence[Column]) -> str:
        return "" if len(chosen) == len(columns) else f" ({notation.text(', '.join(each.name for each in chosen))})"

    sentences = []
    if means := [column for column in columns if column.case_values]:
        sizes = sorted({column.size(row) for column in means for row in range(len(view.names))})
        cases = f"{sizes[0]} to " * (len(sizes) > 1) + count(sizes[-1], "case")
        sentences.append(f"Mean {notation.plus_minus} standard deviation over {cases}{of(means)}.")
    if others := [column for column in columns if not column.case_values and not column.is_count]:
        interval = notation.text("95% bootstrap interval")
        sentences.append(f"Score of the whole set, with its {interval} where the cases allow one{of(others)}.")
    if ranking.excluded_datasets:
        sentences.append(f"Overall means leave out {notation.text(', '.join(ranking.excluded_datasets))}.")
    directions = dict.fromkeys(column.better for column in columns)
    sentences += [f"{notation.arrows[better]} {better.capitalize()} is better." for better in directions]
    if len(view.names) > 1:
        tests = [
            f"one-sided {test} test{of([column for column in columns if column.significance.test == test])}"
            for test in dict.fromkeys(column.significance.test for column in columns)
        ]
        correction = (
            "Holm's correction over each key's ordered pairs" if ranking.holm else "no correction for multiple tests"
        )
        sentences += [
            "The best is in bold.",
            f"{notation.mark} Significantly worse than the best: {' or '.join(tests)} "
            f"at level {ranking.alpha:g}, with {correction}.",
            f"Ranks: {notation.text(ranking.rule)}.",
        ]
    if view.failed:
        failed = ", ".join(f"{name} {number}" for name, number in view.failed.items())
        sentences.append(f"Failed cases, which count against the entry: {notation.text(failed)}.")
    return " ".join(sentences)
