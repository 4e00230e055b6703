"""A table of scores: whether it has an index column, and its rows in the test set's order."""

import re

import numpy as np

from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.types import Array
from scanjudge.io.tables import NumericTable, numeric_table

_CLASS_0 = re.compile(r"(p|prob[a-z]*|(.*[ _])?class)[ _]?0", re.IGNORECASE)


def score_table(data: bytes, rows: int, classes: int) -> tuple[Array, bool]:
    """The scores, and whether they had an index. The expected `rows` and `classes` tell a header and an index."""
    table = numeric_table(data)
    numbers = table.numbers
    if len(numbers) == rows + 1 and np.array_equal(numbers[0], np.arange(numbers.shape[1])):
        numbers = numbers[1:]  # the header 0, 1, 2, ... that pandas writes
    indexed = numbers.shape[1] > 1 and _is_index(numbers[:, 0], classes)
    scores = numbers[_row_order(numbers[:, 0]), 1:] if indexed else numbers
    if not indexed:
        _check_unindexed(scores, table.names, rows)
    _check_header(table, scores.shape[1])
    if scores.shape[1] == 2:
        _require_two_classes(scores, table.names[-2:])
    return scores, indexed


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


def _check_unindexed(scores: Array, names: list[str], rows: int) -> None:
    if names and len(scores) == rows - 1:
        detail = f"it is {excerpt(repr(name[:20]) for name in names)}"
        fix = "Write a number in every cell, and a row for every image."
        raise BadFileError(
            "table lacks a row, or its first row is not all numbers and passed for a header", detail, fix
        )
    if scores.shape[1] == 2 and np.all(scores == np.floor(scores)) and scores[:, 1].max() > 1:
        fix = "Use decimal points, or put the row index and a semicolon before each score."
        raise BadFileError("table holds pairs of whole numbers, which may be one score with a decimal comma", fix=fix)


def _require_two_classes(scores: Array, names: list[str]) -> None:
    """Columns that are not numbered by class may be two predictions, or a prediction beside the true label."""
    if len(names) < 2 or [name[-1:] for name in names] == ["0", "1"]:
        return
    are_classes = np.isin(scores, (0, 1)).all(axis=0)
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    sum_to_one = np.allclose(scores.sum(axis=1), 1, atol=0.02)
    if (are_classes.all() and sum_to_one) or (are_probabilities and not are_classes.any() and not sum_to_one):
        fix = "Send one of them or, if they are the two classes', name them p0 and p1."
        raise BadFileError("two columns could each be the prediction", excerpt(names), fix)


def _check_header(table: NumericTable, columns: int) -> None:
    numbered = [int(match[1]) for name in table.names[-columns:] if (match := re.search(r"(\d{1,9})$", name))]
    if len(numbered) == columns and numbered != sorted(numbered):
        raise BadFileError("table's score columns are not in class order", fix="Put class 0 first.")
    if columns > 1:
        return
    if [name[-1] for name in table.names[-2:]] == ["0", "1"]:  # class 0 would pass for the positive class
        raise BadFileError("table has an empty cell in every row", "the header names two classes", "Fill both columns.")
    if table.names and _CLASS_0.fullmatch(table.names[-1]):
        fix = "Send class 1's score, alone or after class 0's. If this is class 1's, rename the column."
        raise BadFileError("table's only score column is named after class 0", table.names[-1], fix)
    if table.open_ended:  # likewise, but it may be a stray separator
        fix = "Fill both classes' columns, or end each row with the positive class's score."
        raise BadFileError("table's rows hold one score and an empty cell", fix=fix)
