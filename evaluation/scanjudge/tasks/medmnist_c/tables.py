"""A table of scores: whether it has an index column, and its rows in the test set's order."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.tables import NumericTable, numeric_table


class ScoreTable(NamedTuple):
    scores: Array
    indexed: bool


def score_table(data: bytes, rows: int, classes: int) -> ScoreTable:
    """`rows` and `classes` are what the table should have. They only serve to recognise a header and an index."""
    table = numeric_table(data)
    numbers = table.numbers
    if len(numbers) == rows + 1 and np.array_equal(numbers[0], np.arange(numbers.shape[1])):
        numbers = numbers[1:]  # the header 0, 1, 2, ... that pandas writes
    indexed = numbers.shape[1] > 1 and _is_index(numbers[:, 0], classes)
    scores = numbers[_row_order(numbers[:, 0]), 1:] if indexed else numbers
    _check_header(table, scores.shape[1])
    return ScoreTable(scores, indexed)


def _is_index(column: Array, classes: int) -> bool:
    """Whole numbers that cannot be class labels, even if they do not number the rows rightly."""
    if not np.all(column == np.floor(column)):
        return False
    return bool(column.max() >= classes) or np.array_equal(np.sort(column), np.arange(len(column)))


def _row_order(index: Array) -> Array:
    order = np.argsort(index, kind="stable")
    if (wrong := np.flatnonzero(index[order] != np.arange(len(index)))).size:
        at, found = int(wrong[0]), index[order[wrong[0]]]
        detail = (
            f"row {at - 1} is given twice" if found == at - 1 and at else f"row {at} is missing; the next is {found:g}"
        )
        fix = "The first column must number the rows from 0, each once."
        raise BadFileError("table's row index is skipped, repeated or absent", detail, fix)
    return order


def _check_header(table: NumericTable, columns: int) -> None:
    numbered = [int(match[1]) for name in table.names[-columns:] if (match := re.search(r"(\d{1,9})$", name))]
    if len(numbered) == columns and numbered != sorted(numbered):
        raise BadFileError("table's score columns are not in class order", fix="Put class 0 first.")
    if columns > 1:
        return
    if [name[-1] for name in table.names[-2:]] == ["0", "1"]:  # class 0 would pass for the positive class
        raise BadFileError("table has an empty cell in every row", "the header names two classes", "Fill both columns.")
    if table.open_ended:  # likewise, but it may be a stray separator
        fix = "Fill both classes' columns, or end each row with the positive class's score."
        raise BadFileError("table's rows hold one score and an empty cell", fix=fix)
