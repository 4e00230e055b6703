"""From a participant's table to one probability per column and case, with every fault named by its case."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, count, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.names import split_name
from scanjudge.io.tables import Columns, numbers_or_nan
from scanjudge.tasks.classification.json_rows import SINGLE_VALUE
from scanjudge.tasks.classification.labels import YES_OR_NO, Scheme, case_column, class_numbers, plain

_PROBABILITY_COLUMNS = ("probability", "prob", "score", "likelihood")
_CLASS_COLUMNS = (SINGLE_VALUE, "predicted", "pred", "class")
_PREFIX = re.compile(r"^(p|prob|probability|score|class) ")


def case_key(name: str) -> str:
    """An id without folders, file ending and letter case."""
    return split_name(name.replace("\\", "/"))[0].casefold()


def match_rows(ids: Sequence[str], cases: Sequence[str]) -> Array:
    """Each row's place among the cases, or -1. Ids are text, so 007 is not 7."""
    places = {case: n for n, case in enumerate(cases)}
    found = np.array([places.get(name, -1) for name in ids], int)
    if (found < 0).any():
        alike = defaultdict(list)
        for n, case in enumerate(cases):
            alike[case_key(case)].append(n)
        for row in np.flatnonzero(found < 0).tolist():
            if len(candidates := alike.get(case_key(ids[row]), [])) == 1:
                found[row] = candidates[0]
    return found


@dataclass(frozen=True)
class Values:
    """`probability[column, row]` was read from the table's columns `used`. It has NaN for a cell that is at fault."""

    probability: Array
    used: list[int]
    of_classes: bool = False


def _probabilities(cells: Sequence[str]) -> Array:
    numbers = numbers_or_nan(cells)
    for row in np.flatnonzero(np.isnan(numbers)).tolist():
        numbers[row] = float(YES_OR_NO.get(cells[row].lower(), "nan"))
    return np.where((numbers >= 0) & (numbers <= 1), numbers, np.nan)


def read_values(table: Columns, scheme: Scheme) -> Values:
    """Columns are found by name. Probabilities win where a table has the classes as well."""
    places = {plain(name): n for n, name in enumerate(table.names) if n != case_column(table.names)}
    of_column = {plain(_PREFIX.sub("", name)): n for name, n in places.items()} | places

    for names in (scheme.classes or scheme.labels, scheme.columns):
        used = [of_column.get(plain(name), -1) for name in names]
        if min(used) >= 0:
            return Values(np.array([_probabilities(table.cells[n]) for n in used]), used)
    label, decided = plain(scheme.labels[0]), [places[name] for name in _CLASS_COLUMNS if name in places]
    if len(scheme.columns) == 1:
        for name, n in places.items():
            if name in _PROBABILITY_COLUMNS or (name != label and _PREFIX.sub("", name) == label):
                probability = _probabilities(table.cells[n])
                for column in decided:
                    _require_agreement(probability, class_numbers(table.cells[column], scheme.classes), scheme)
                return Values(probability[None], [n])
    decided += [places[name] for name in (label, "label") if name in places]
    if decided and len(scheme.labels) == 1 and not (scheme.one_of_several and max(used) >= 0):
        return _classes_or_probabilities(table.cells[decided[0]], decided[0], scheme)

    others = [table.names[n] for n in places.values() if n not in used]
    lacking = [name + did_you_mean(name, others) for name, n in zip(scheme.columns, used, strict=True) if n < 0]
    raise BadFileError("a label has no column, or its name is misspelt", excerpt(lacking), columns_instruction(scheme))


def _require_agreement(probability: Array, classes: Array, scheme: Scheme) -> None:
    """Beside a class, a probability may be that class's, which would be scored as the positive one's."""
    if probability[classes == 0].max(initial=0) > probability[classes == 1].min(initial=1):
        cause = "the probabilities contradict the predicted classes, so they may not be those of the positive class"
        raise BadFileError(cause, fix=columns_instruction(scheme))


def _classes_or_probabilities(cells: Sequence[str], column: int, scheme: Scheme) -> Values:
    if len(scheme.columns) == 1:
        probability = _probabilities(cells)
        if not scheme.classes or ((probability > 0) & (probability < 1)).any():
            return Values(probability[None], [column])
    numbers = class_numbers(cells, scheme.classes)
    return Values(np.where(numbers < 0, np.nan, scheme.marks(numbers)), [column], of_classes=True)


def columns_instruction(scheme: Scheme) -> str:
    names = ", ".join(f"`{name}`" for name in scheme.classes or scheme.labels)
    if scheme.mode == "multi_label":
        return f"Beside `case`, give a column of probabilities for each label: {names}."
    if scheme.mode == "binary":
        return (
            f"Beside `case`, give a column `probability`, that of `{scheme.classes[1]}`, or a column `class`: {names}."
        )
    return f"Beside `case`, give a column of probabilities for each class, or one column `class`: {names}."


def bad_rows(values: Values, scheme: Scheme) -> Array:
    bad = np.isnan(values.probability).any(axis=0)
    if len(values.used) == len(scheme.classes):  # each may have been rounded to two decimals
        bad |= np.abs(values.probability.sum(axis=0) - 1) > min(0.0051 * len(values.used), 0.1)
    return np.asarray(bad)


def row_fault(case: str, row: int, table: Columns, values: Values, scheme: Scheme) -> Finding:
    columns = np.flatnonzero(np.isnan(values.probability[:, row]))
    if not columns.size:
        total = f"they add up to {values.probability[:, row].sum():.4g}"
        return Finding(case, "the classes' probabilities do not add up to 1", total, "Apply a softmax.")
    column = values.used[columns[0]]
    cell = table.cells[column][row][:40]
    if values.of_classes:
        detail = f"{cell!r}{did_you_mean(cell, scheme.classes)}"
        return Finding(case, "class is unknown", detail, f"The classes are {excerpt(scheme.classes, 20)}.")
    detail = f"{table.names[column]} is {repr(cell) if cell else 'empty'}"
    return Finding(case, "probability is missing, NaN or not from 0 to 1", detail, "Send probabilities, not logits.")


def unused(table: Columns, values: Values, strays: Sequence[str]) -> list[Finding]:
    """Notices about the rows and columns that played no part."""
    used = {case_column(table.names), *values.used}
    notices = []
    if columns := [name for n, name in enumerate(table.names) if name and n not in used]:
        notices.append(Finding("", f"{count(len(columns), 'column')} went unused", excerpt(columns)))
    if strays:
        notices.append(Finding("", f"{count(len(strays), 'row')} matched no case and went unscored", excerpt(strays)))
    return notices
