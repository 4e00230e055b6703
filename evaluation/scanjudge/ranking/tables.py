"""The numbers for a paper: summary.csv and comparisons.csv, and one table as Markdown and as LaTeX."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.contract.offers import Cell
from scanjudge.core.errors import count
from scanjudge.ranking import latex as tex
from scanjudge.ranking.model import Ranking, ends
from scanjudge.ranking.views import Column, View

_MOST_ENTRIES_ON_TWO_LINES = 18  # that a page has room for
_ENTRY = "Entry"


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
    with_interval: Callable[[str, str, str], str] = "{} {}{}".format  # from the score, the interval and the mark


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|&~$]", r"\\\g<0>", _one_line(text)).replace("<", "&lt;")


def _latex_text(text: str) -> str:
    return tex.escaped(_one_line(text))


_MARKDOWN = Notation(_markdown_text, "-", "**{}**", "±", r"\*", {"higher": "↑", "lower": "↓"})
_LATEX = Notation(
    _latex_text, "$-$", r"\textbf{{{}}}", r"$\pm$", "$^{*}$", {"higher": r"$\uparrow$", "lower": r"$\downarrow$"}
)
_LATEX_ON_TWO_LINES = replace(_LATEX, with_interval=lambda score, interval, mark: tex.stacked(score + mark, interval))


def markdown(ranking: Ranking, view: View) -> str:
    header, *rows = _rows(ranking, view, view.columns, _MARKDOWN)
    alignments = [":--" if heading == _ENTRY else "--:" for heading in header]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, alignments, *rows)]
    return f"{''.join(lines)}\n{_caption(ranking, view, view.columns, _MARKDOWN)}\n"


def latex(ranking: Ranking, view: View) -> str:
    """If the keys do not fit across a page, intervals go below their scores, and further keys into further tables."""
    names = _rows(ranking, view, [], _LATEX)[0].index(_ENTRY)

    def fit(columns: Sequence[Column], notation: Notation) -> bool:
        return tex.least_width_pt(_rows(ranking, view, columns, notation), names) <= tex.PAGE_WIDTH_PT

    is_long = len(view.entries) > _MOST_ENTRIES_ON_TWO_LINES
    notation = _LATEX if is_long or fit(view.columns, _LATEX) else _LATEX_ON_TWO_LINES
    by_table: list[list[Column]] = []
    for column in view.columns:
        if not by_table or not fit([*by_table[-1], column], notation):
            by_table.append([])
        by_table[-1].append(column)
    tables = [
        tex.table(_rows(ranking, view, columns, notation), names, _caption(ranking, view, columns, notation))
        for columns in by_table
    ]
    return tex.document(tables)


def _rows(ranking: Ranking, view: View, columns: Sequence[Column], notation: Notation) -> list[tuple[str, ...]]:
    """The header first. A lone entry has no rank."""
    table = [[_ENTRY, *map(notation.text, view.names)]]
    if len(view.entries) > 1:
        table.insert(0, ["Rank", *(str(entry.rank) for entry in view.entries)])
        if view.score not in view.entries[0].metrics:
            table.append([view.score.capitalize(), *(f"{entry.score:.4g}" for entry in view.entries)])
    for column in columns:
        table.append([f"{notation.text(column.heading)} {notation.arrows[column.better]}", *_cells(column, notation)])
        if by_entry := ranking.seed_sd.get(column.name):
            decimals = dict(zip(view.names, _decimals(column), strict=True))
            cells = [f"{by_entry[name]:.{decimals[name]}f}" if name in by_entry else "n/a" for name in view.names]
            table.append(["Seed SD", *cells])
    return list(zip(*table, strict=True))


def _cells(column: Column, notation: Notation) -> Iterator[str]:
    decimals = _decimals(column)

    def number(value: float, row: int) -> str:
        return f"{value:z.{decimals[row]}f}".replace("-", notation.minus)

    for row, (score, interval) in enumerate(zip(column.scores, column.intervals, strict=True)):
        is_bold = row in column.best and len(column.scores) > 1
        cell = notation.bold.format(number(score, row)) if is_bold else number(score, row)
        mark = notation.mark * (row not in column.best and column.beats(column.best[0], row))
        if (deviation := _standard_deviation(column, row)) is not None:
            yield f"{cell} {notation.plus_minus} {number(deviation, row)}{mark}"
        elif interval:
            yield notation.with_interval(cell, f"({number(interval[0], row)}, {number(interval[1], row)})", mark)
        else:
            yield cell + mark


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _decimals(column: Column) -> list[int]:
    """For each row: three digits of the best score, and up to two more if those set it apart.

    A far larger score has fewer decimals, and so at most one digit more.
    """
    highest, best = max(map(abs, column.scores)), column.scores[column.best[0]]
    if column.is_count or not highest:
        return [0] * len(column.scores)
    power = max(_power(best or highest), min(_power(highest), 1) - 3)
    fewest = max(1, 2 - power)
    decimals = next((n for n in range(fewest, fewest + 3) if _sets_best_apart(column, n)), fewest)
    excess = [max(_power(score) - power - 1, 0) if score else 0 for score in column.scores]
    return [max(decimals - digits, 0) for digits in excess]


def _sets_best_apart(column: Column, decimals: int) -> bool:
    shown = [round(score, decimals) for score in column.scores]
    return shown.count(shown[column.best[0]]) <= len(column.best)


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
    sentences += map(notation.text, ranking.captions)
    if any(ranking.seed_sd.get(column.name) for column in columns):
        sentences.append("Seed SD is the standard deviation over seeds of the score to its left.")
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
        is_apart = all(_sets_best_apart(column, _decimals(column)[column.best[0]]) for column in columns)
        sentences += [
            "The best is in bold." if is_apart else "The best is in bold, by digits beyond those shown.",
            f"{notation.mark} Significantly worse than the best: {' or '.join(tests)} "
            f"at level {ranking.alpha:g}, with {correction}.",
            f"Ranks: {notation.text(ranking.rule)}.",
        ]
    if view.failed:
        failed = ", ".join(f"{name} {number}" for name, number in view.failed.items())
        sentences.append(f"Failed cases, which count against the entry: {notation.text(failed)}.")
    return " ".join(sentences)
