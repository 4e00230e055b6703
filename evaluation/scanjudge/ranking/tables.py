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
from scanjudge.ranking.views import Column, View, penalty_note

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
    worse: str  # the marks of a significant difference from the best
    better: str
    tie: str  # the space between a sign and its meaning
    arrows: dict[str, str]
    with_interval: Callable[[str, str, str], str] = "{} {}{}".format  # from the score, the interval and the mark


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|&~$]", r"\\\g<0>", _one_line(text)).replace("<", "&lt;")


def _latex_text(text: str) -> str:
    return tex.escaped(_one_line(text))


_MARKDOWN = Notation(_markdown_text, "-", "**{}**", "±", r"\*", "†", " ", {"higher": "↑", "lower": "↓"})
_LATEX = Notation(
    text=_latex_text,
    minus="$-$",
    bold=r"\textbf{{{}}}",
    plus_minus=r"$\pm$",
    worse="$^{*}$",
    better=r"$^{\dagger}$",
    tie="~",
    arrows={"higher": r"$\uparrow$", "lower": r"$\downarrow$"},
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
        mark = _mark(column, row, notation)
        if (deviation := _standard_deviation(column, row)) is not None:
            yield f"{cell} {notation.plus_minus} {number(deviation, row)}{mark}"
        elif interval:
            yield notation.with_interval(cell, f"({number(interval[0], row)}, {number(interval[1], row)})", mark)
        else:
            yield cell + mark


def _mark(column: Column, row: int, notation: Notation) -> str:
    """A test of ranks may favour an entry whose mean a few bad cases have spoilt."""
    if row in column.best:
        return ""
    if column.beats(row, column.best[0]):
        return notation.better
    return notation.worse if column.beats(column.best[0], row) else ""


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _decimals(column: Column) -> list[int]:
    """For each row: three digits of the best score, and up to two more if those set it apart or show its spread.

    A far larger score has fewer decimals, and so at most one digit more.
    """
    highest, best = max(map(abs, column.scores)), column.scores[column.best[0]]
    if column.is_count or not highest:
        return [0] * len(column.scores)
    power = max(_power(best or highest), min(_power(highest), 1) - 3)
    fewest = max(1, 2 - power)
    decimals = max(range(fewest, fewest + 3), key=lambda n: (_sets_best_apart(column, n), _shows_spread(column, n)))
    excess = [max(_power(score) - power - 1, 0) if score else 0 for score in column.scores]
    return [max(decimals - digits, 0) for digits in excess]


def _sets_best_apart(column: Column, decimals: int) -> bool:
    shown = [round(score, decimals) for score in column.scores]
    return shown.count(shown[column.best[0]]) <= len(column.best)


def _shows_spread(column: Column, decimals: int) -> bool:
    """Of the best score."""
    best = column.best[0]
    if (deviation := _standard_deviation(column, best)) is not None:
        return round(deviation, decimals) > 0
    return len({round(end, decimals) for end in column.intervals[best] or ()}) > 1


def _caption(ranking: Ranking, view: View, columns: Sequence[Column], notation: Notation) -> str:
    sentences = list(_about_cells(ranking, view, columns, notation))
    for better in dict.fromkeys(column.better for column in columns):
        sentences.append(f"{notation.arrows[better]}{notation.tie}{better.capitalize()} is better.")
    if len(view.names) > 1:
        sentences += _about_comparisons(ranking, view, columns, notation)
    if view.failed:
        failed = ", ".join(f"{name} ({number})" for name, number in view.failed.items())
        sentences.append(f"Failed cases, which count against the entry: {notation.text(failed)}.")
    return " ".join(sentences)


def _naming(chosen: Sequence[Column], columns: Sequence[Column], notation: Notation) -> str:
    """The keys that a sentence is about, unless it is about all."""
    return "" if len(chosen) == len(columns) else f" ({notation.text(', '.join(each.name for each in chosen))})"


def _sizes(columns: Sequence[Column]) -> tuple[str, int]:
    """The start of the range of their numbers of cases, in words, and its end."""
    sizes = {column.size(row) for column in columns for row in range(len(column.scores))}
    return f"{min(sizes)} to " if len(sizes) > 1 else "", max(sizes)


def _about_cells(ranking: Ranking, view: View, columns: Sequence[Column], notation: Notation) -> Iterator[str]:
    if means := [column for column in columns if column.case_values]:
        start, most = _sizes(means)
        keys = _naming(means, columns, notation)
        yield f"Mean {notation.plus_minus} standard deviation over {start}{count(most, 'case')}{keys}."
    if others := [column for column in columns if not column.case_values and not column.is_count]:
        start, most = _sizes(others)
        keys = _naming(others, columns, notation)
        interval = notation.text("95% bootstrap interval")
        yield f"Score of the whole set, n = {start}{most}, with its {interval} where the cases allow one{keys}."
    for task in dict.fromkeys(column.ranked.task for column in columns):
        if patients := view.standings.patients(task):
            keys = _naming([column for column in columns if column.ranked.task == task], columns, notation)
            yield f"The cases are of {count(patients, 'patient')}, who are the unit of intervals and tests{keys}."
    if penalties := penalty_note(columns):
        yield notation.text(penalties)
    yield from map(notation.text, ranking.captions)
    if any(ranking.seed_sd.get(column.name) for column in columns):
        yield "Seed SD is the standard deviation over seeds of the score to its left."
    if ranking.excluded_datasets:
        yield f"Overall means leave out {notation.text(', '.join(ranking.excluded_datasets))}."


def _about_comparisons(ranking: Ranking, view: View, columns: Sequence[Column], notation: Notation) -> Iterator[str]:
    is_apart = all(_sets_best_apart(column, _decimals(column)[column.best[0]]) for column in columns)
    yield "The best is in bold." if is_apart else "The best is in bold, by digits beyond those shown."
    tests = []
    for test in dict.fromkeys(column.significance.test for column in columns):
        tested = [column for column in columns if column.significance.test == test]
        tests.append(f"one-sided {test} test{_naming(tested, columns, notation)}")
    correction = (
        "Holm's correction over each key's ordered pairs" if ranking.holm else "no correction for multiple tests"
    )
    yield (
        f"{notation.worse}{notation.tie}Significantly worse than the best: {' or '.join(tests)} "
        f"at level {ranking.alpha:g}, with {correction}."
    )
    marks = {_mark(column, row, notation) for column in columns for row in range(len(view.names))}
    if notation.better in marks:
        yield f"{notation.better}{notation.tie}Significantly better than the best case by case, despite a worse mean."
    yield f"Ranks: {notation.text(ranking.rule)}."
