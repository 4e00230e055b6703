"""Which columns of a participant's table are the prediction.

Names propose the columns to score. Every other column is then judged by its content: if it could be the prediction
too, it must say the same. Only the table and the public rules are consulted, never the answers.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.case_tables import INDEX_NAMES, named_id_columns, plain
from scanjudge.io.tables import Columns, numbers_or_nan
from scanjudge.tasks.classification.labels import YES_OR_NO, Scheme, class_numbers, plain_class

_PROBABILITY = "p|prob|probs|proba|probability|probabilities|score|likelihood"
_WORD = f"(?:{_PROBABILITY}|class|pred|predict|predicted|prediction|predictions)"
_ANY_PREDICTION = re.compile(rf"(y )?({_WORD} )*({_WORD}|label)")
_PREFIX = re.compile(rf"^((y )?({_WORD} )+|(p|prob)(?=\d))")
_SUFFIX = re.compile(rf" ({_PROBABILITY}|pred|prediction)$")
_PYCARET = ("prediction label", "prediction score")  # the called class, and the probability of that class
ROUNDING = 0.0051  # of a probability with two decimals


@dataclass(frozen=True)
class Values:
    """`probability[column, row]` was read from the table's columns `used`. It has NaN for a cell that is at fault."""

    probability: Array
    used: list[int]
    of_classes: bool = False

    @property
    def is_hard(self) -> bool:
        return not _is_soft(self.probability)


def read_values(table: Columns, id_column: int, scheme: Scheme) -> Values:
    """Probabilities win over classes that agree with them."""
    reader = _Reader(table, id_column, scheme)
    values = min(reader.named_readings(), key=lambda reading: reading.is_hard, default=None)
    if values is None:
        raise BadFileError(
            "a label has no column, or its name is misspelt", reader.lacking(), columns_instruction(scheme)
        )
    if rivals := reader.rivals(values):
        cause = "other columns could be the prediction too"
        if not values.is_hard and reader.single(rivals[0]).is_hard and len(scheme.columns) == 1:
            cause = "the probabilities contradict the predicted classes, or another column holds the true ones"
        scored, others = (excerpt(repr(table.names[n]) for n in columns) for columns in (values.used, rivals))
        fix = f"Keep only the model's prediction. {columns_instruction(scheme)}"
        raise BadFileError(cause, f"{scored} against {others}", fix)
    return values


def could_predict(table: Columns, id_column: int, scheme: Scheme) -> bool:
    """Whether any column could be a prediction, by its name or by its content."""
    reader = _Reader(table, id_column, scheme)
    return bool(reader.named_readings()) or any(
        reader.holds_classes(n) or reader.holds_probabilities(n) for n in reader.names
    )


def columns_instruction(scheme: Scheme) -> str:
    names = ", ".join(f"`{name}`" for name in scheme.classes or scheme.labels)
    if scheme.mode == "multi_label":
        return f"Beside `case`, give a column of probabilities for each label: {names}."
    if scheme.mode == "binary":
        return (
            f"Beside `case`, give a column `probability`, that of `{scheme.classes[1]}`, or a column `class`: {names}."
        )
    return f"Beside `case`, give a column of probabilities for each class, or one column `class`: {names}."


def _words(name: str) -> str:
    """R writes a dot for a space."""
    return plain(re.sub(r"(?i)(?<=[^\W\d])\.|\.(?=[^\W\d])", " ", name))


def _is_soft(probability: Array) -> bool:
    return bool(((probability > 0) & (probability < 1)).any())


def _probabilities(cells: Sequence[str]) -> Array:
    numbers = numbers_or_nan(cells)
    for row in np.flatnonzero(np.isnan(numbers)).tolist():
        numbers[row] = float(YES_OR_NO.get(cells[row].lower(), "nan"))
    return np.where((numbers >= 0) & (numbers <= 1), numbers, np.nan)


def _says_the_same(scored: Array, other: Array) -> bool:
    """Whether `other` repeats one column's probabilities, or holds the calls that a threshold makes of them."""
    if _is_soft(other) or not _is_soft(scored):
        return np.array_equal(scored, other, equal_nan=True)
    highest_negative = np.nanmax(scored[other == 0], initial=-1)
    lowest_positive = np.nanmin(scored[other == 1], initial=2)
    if highest_negative <= 0.5 <= lowest_positive:
        return True
    may_be_of_the_called_class = np.nanmin(scored) >= 0.5
    return bool(0 <= highest_negative < lowest_positive <= 1 and not may_be_of_the_called_class)


class _Reader:
    def __init__(self, table: Columns, id_column: int, scheme: Scheme) -> None:
        self.table, self.scheme = table, scheme
        self.targets = scheme.classes or scheme.labels
        self.names = {n: _words(name) for n, name in enumerate(table.names) if n != id_column and self._holds_data(n)}
        self._read: dict[int, Array] = {}
        places = {plain_class(_words(name)): place for place, name in enumerate(self.targets)}
        self.target_of: dict[int, int] = {}  # a column -> the class or label that it is named after
        self.general: list[int] = []  # named as the whole prediction is
        for n, name in self.names.items():
            cores = [name, _PREFIX.sub("", name), _SUFFIX.sub("", name)]
            if found := [places[core] for core in map(plain_class, cores) if core in places]:
                self.target_of[n] = found[0]
            elif _words(scheme.labels[0]) in cores or (_ANY_PREDICTION.fullmatch(name) and name != _PYCARET[1]):
                self.general.append(n)

    def _holds_data(self, column: int) -> bool:
        """Row numbers do not, though the first few look like classes."""
        name, cells = self.table.names[column], self.table.cells[column]
        may_number_rows = plain(name) in INDEX_NAMES or named_id_columns([name])
        return not (may_number_rows and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells))

    def _probability(self, column: int) -> Array:
        if column not in self._read:
            self._read[column] = _probabilities(self.table.cells[column])
        return self._read[column]

    def _names_a_probability(self, column: int) -> bool:
        return re.search(rf"\b({_PROBABILITY})\b", self.names[column]) is not None

    def _mostly(self, usable: Array, column: int) -> bool:
        """A few faulty cells do not make a note of a prediction."""
        return bool(2 * usable.sum() > sum(map(bool, self.table.cells[column])))

    def holds_classes(self, column: int) -> bool:
        values = self.single(column)
        return values.of_classes and self._mostly(~np.isnan(values.probability[0]), column)

    def holds_probabilities(self, column: int) -> bool:
        return self._mostly(~np.isnan(self._probability(column)), column)

    def single(self, column: int) -> Values:
        """One column as the whole prediction: classes, or the probabilities of a task's only column."""
        if not self.scheme.one_of_several and self._is_probability(column):
            return Values(self._probability(column)[None], [column])
        numbers = class_numbers(self.table.cells[column], self.scheme.classes)
        return Values(np.where(numbers < 0, np.nan, self.scheme.marks(numbers)), [column], of_classes=True)

    def _is_probability(self, column: int) -> bool:
        if not self.scheme.classes or (column in self.general and self._names_a_probability(column)):
            return True
        probability = self._probability(column)
        return _is_soft(probability[~np.isin(probability, numbers_or_nan(self.scheme.classes))])

    def named_readings(self) -> list[Values]:
        readings = []
        softest_last = sorted(self.target_of, key=lambda n: _is_soft(self._probability(n)))
        column_of = {self.target_of[n]: n for n in softest_last}
        places = range(len(self.targets))
        for wanted in dict.fromkeys((places, places[-len(self.scheme.columns) :])):
            if all(place in column_of for place in wanted):
                used = [column_of[place] for place in wanted]
                readings.append(Values(np.array([self._probability(n) for n in used]), used))
        if len(self.scheme.columns) == 1:
            readings += self._of_pycaret()
            readings += map(self.single, self.general)
        elif self.scheme.one_of_several:
            readings += [self.single(n) for n in self.general if not self._names_a_probability(n)]
        return readings

    def _of_pycaret(self) -> list[Values]:
        columns = {name: n for n, name in self.names.items() if name in _PYCARET}
        if len(columns) < len(_PYCARET):
            return []
        label, score = (columns[name] for name in _PYCARET)
        called, confidence = self.single(label).probability[0], self._probability(score)
        if not (np.isin(called, (0, 1)).all() and (confidence >= 0.5).all()):
            return []
        # Rounded, so that 1 - 0.7 lies on the edge of the bin that 0.3 lies on.
        return [Values(np.where(called, confidence, (1 - confidence).round(12))[None], [score, label])]

    def lacking(self) -> str:
        others = [self.table.names[n] for n in self.names if n not in self.target_of]
        found = {self.targets[place] for place in self.target_of.values()}
        return excerpt(name + did_you_mean(name, others) for name in self.scheme.columns if name not in found)

    def rivals(self, values: Values) -> list[int]:
        """The unused columns that could be the prediction, or part of it, and say something else."""
        scored = values.probability[-len(self.scheme.columns) :]
        rivals, spare = [], []
        for n in self.names:
            if n in values.used or not any(self.table.cells[n]):
                continue
            if n not in self.target_of and self.holds_classes(n):
                if not self._classes_agree(scored, self.single(n).probability):
                    rivals.append(n)
            elif self.holds_probabilities(n):
                if not self._probabilities_agree(scored, n):
                    spare.append(n)
            elif values.is_hard and (n in self.general or n in self.target_of):
                rivals.append(n)  # such as logits beside the true labels
        # Too few columns for a second prediction may still replace some labels, unless they are plainly other labels.
        is_whole = len(spare) >= len(scored)
        may_hide_truth = self.scheme.mode == "multi_label" and not all(map(_is_soft, scored))
        return sorted(rivals + [n for n in spare if is_whole or may_hide_truth or self._mentions_a_target(n)])

    def _mentions_a_target(self, column: int) -> bool:
        return any(f" {_words(name)} " in f" {self.names[column]} " for name in self.targets)

    def _classes_agree(self, scored: Array, marks: Array) -> bool:
        if len(scored) == 1:
            return _says_the_same(scored[0], marks[0])
        if not _is_soft(scored):
            return np.array_equal(scored, marks, equal_nan=True)
        return not ((scored * marks).sum(axis=0) < scored.max(axis=0)).any()

    def _probabilities_agree(self, scored: Array, column: int) -> bool:
        other, target = self._probability(column), self.target_of.get(column)
        if self.scheme.mode == "binary" and target == 0:
            return bool(np.allclose(scored[0], 1 - other, rtol=0, atol=2 * ROUNDING, equal_nan=True))
        if target is not None and len(scored) > 1:
            return _says_the_same(scored[target], other)
        return len(scored) == 1 and _says_the_same(scored[0], other)
