"""Which columns of a participant's table are the prediction.

Names propose the columns to score. Every other column is then judged by its content: if it could be the prediction
too, it must say the same. Only the table and the public rules are consulted, never the answers.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from scanjudge.contract.readers.rows import CaseRows, is_blank, shows_numbers
from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.tables import plain
from scanjudge.kinds.classification.spec import YES_OR_NO, Scheme, class_numbers, plain_class
from scanjudge.metrics.curves import ratio

_PROBABILITY = "p|prob|probs|proba|probability|probabilities|score|likelihood"
_WORD = f"(?:{_PROBABILITY}|class|pred|predict|predicted|prediction|predictions)"
_ANY_PREDICTION = re.compile(rf"(y )?({_WORD} )*({_WORD}|label)")
_PREFIX = re.compile(rf"^((y )?({_WORD} )+|(p|prob|x)(?=\d))")
_SUFFIX = re.compile(rf" ({_PROBABILITY}|pred|prediction)$")
_PYCARET = ("prediction label", "prediction score")  # the called class, and the probability of that class
_LONE_NAMES = ("x", "0")  # what R and pandas call the values of a vector
_AGE = re.compile(r"\bages?\b")  # it goes with most diseases, and is no model's output
_BY_CHANCE = 0.05
ROUNDING = 0.0051  # of a probability with two decimals


class Values(NamedTuple):
    """`probability[column, row]` was read from the table's columns `used`. It has NaN for a cell that is at fault."""

    probability: Array
    used: list[int]
    of_classes: bool = False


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


def _could_be_output(cells: Sequence[str], marks: Array, classes: int) -> bool:
    """In another unit, beside the submitted classes `marks[column, row]`. What merely gives them again is no rival."""
    spellings = set(cells)
    if len(spellings) == classes < len(cells) and "" not in spellings:
        pairs = set(zip(cells, map(tuple, marks.T.tolist()), strict=True))
        return len(pairs) > classes  # other names for the classes, and other calls
    numbers = numbers_or_nan([cell.removesuffix("%") for cell in cells])
    known = ~np.isnan(numbers) & ~np.isnan(marks[0])
    if 2 * known.sum() <= len(cells):
        return not np.isfinite(numbers).any() and shows_numbers(cells)  # such as tensor(0.3)
    numbers = numbers[known]
    positive = marks[:, known] == 1
    if classes <= 2 and any(0 < each.mean() < 1 and numbers[~each].max() < numbers[each].min() for each in positive):
        return False  # a threshold gives the classes
    looks_like_logits = numbers.min() < 0 < numbers.max()
    return bool(looks_like_logits) or _separates(numbers, positive)


def _separates(numbers: Array, positive: Array) -> bool:
    """A two-sided rank-sum test of each row of `positive`, with Bonferroni's correction."""
    _, places, ties = np.unique(numbers, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - ties / 2)[places] - len(numbers) / 2  # centred
    pairs = positive.sum(axis=1) * (~positive).sum(axis=1)
    variance = pairs * ranks.var() / max(len(ranks) - 1, 1)
    z = ratio(np.abs(positive @ ranks), np.sqrt(variance), undefined=0.0)
    return bool(z.max() > NormalDist().inv_cdf(1 - _BY_CHANCE / (2 * len(positive))))


class Sheet:
    """A table's rows for the cases."""

    def __init__(self, rows: CaseRows, scheme: Scheme) -> None:
        self.rows = rows
        self.table = table = rows.table
        self.scheme = scheme
        self.names = {n: _words(name) for n, name in enumerate(table.names) if rows.holds_data(n)}
        self._probability = cache(lambda column: _probabilities(table.cells[column]))
        places = {plain_class(_words(name)): place for place, name in enumerate(scheme.targets)}
        self.target_of: dict[int, int] = {}  # a column -> the class or label that it is named after
        self.general: list[int] = []  # named as the whole prediction is
        for n, name in self.names.items():
            cores = [name, _PREFIX.sub("", name), _SUFFIX.sub("", name)]
            is_lone = len(self.names) == 1 and name in _LONE_NAMES
            found = [places[core] for core in map(plain_class, cores) if core in places]
            is_prediction = _ANY_PREDICTION.fullmatch(name) and name != _PYCARET[1]
            if found and not (is_lone and scheme.one_of_several):
                self.target_of[n] = found[0]
            elif is_lone or is_prediction or _words(scheme.labels[0]) in cores:
                self.general.append(n)

    def values(self) -> Values:
        """Probabilities win over classes that agree with them."""
        values = max(self._named_readings(), key=lambda reading: _is_soft(reading.probability), default=None)
        if values is None:
            cause = "a label has no column, or its name is misspelt"
            raise BadFileError(cause, self._lacking(), self.scheme.instruction)
        if rivals := self._rivals(values):
            cause = "other columns could be the prediction too"
            is_beside_classes = not _is_soft(self._single(rivals[0]).probability)
            if is_beside_classes and _is_soft(values.probability) and len(self.scheme.columns) == 1:
                cause = "the probabilities contradict the predicted classes, or another column holds the true ones"
            detail = f"{self._listed(values.used)} against {self._listed(rivals)}"
            raise BadFileError(cause, detail, f"Keep only the model's prediction. {self.scheme.instruction}")
        return values

    @property
    def could_predict(self) -> bool:
        """Whether any column could be a prediction, by its name or by its content."""
        by_content = (self._holds_classes(n) or self._holds_probabilities(n) for n in self.names)
        return bool(self.table.row_numbers) and (bool(self._named_readings()) or any(by_content))

    @property
    def is_constant(self) -> bool:
        return not any(map(self._varies, self.names))

    def rivals_in_other_units(self, scored: Array) -> bool:
        """Whether it could hold the model's output, where another table gives `scored[column, row]`."""
        return any(self._in_other_unit(n, scored) for n in self.names if self._varies(n))

    def _in_other_unit(self, column: int, scored: Array) -> bool:
        """Only mere classes are in doubt: they may be the true ones."""
        is_hard = [not _is_soft(probability) for probability in scored]
        if not (all(is_hard) if self.scheme.one_of_several else any(is_hard)) or _AGE.search(self.names[column]):
            return False
        return _could_be_output(self.table.cells[column], scored[is_hard], len(self.scheme.classes))

    def _listed(self, columns: Iterable[int]) -> str:
        return excerpt(repr(self.table.names[n]) for n in columns)

    def _varies(self, column: int) -> bool:
        return len(set(self.table.cells[column])) > 1

    def _names_a_probability(self, column: int) -> bool:
        return re.search(rf"\b({_PROBABILITY})\b", self.names[column]) is not None

    def _mostly(self, usable: Array, column: int) -> bool:
        """A few faulty cells do not make a note of a prediction."""
        return bool(2 * usable.sum() > sum(map(bool, self.table.cells[column])))

    def _holds_classes(self, column: int) -> bool:
        values = self._single(column)
        return values.of_classes and self._mostly(~np.isnan(values.probability[0]), column)

    def _holds_probabilities(self, column: int) -> bool:
        return self._mostly(~np.isnan(self._probability(column)), column)

    def _single(self, column: int) -> Values:
        """One column as the whole prediction: classes, or the probabilities of a task's only column."""
        classes = self.scheme.classes
        if not self.scheme.one_of_several:
            probability = self._probability(column)
            is_named_so = column in self.general and self._names_a_probability(column)
            if not classes or is_named_so or _is_soft(probability[~np.isin(probability, numbers_or_nan(classes))]):
                return Values(probability[None], [column])
        numbers = class_numbers(self.table.cells[column], classes)
        return Values(np.where(numbers < 0, np.nan, self.scheme.marks(numbers)), [column], of_classes=True)

    def _named_readings(self) -> list[Values]:
        readings = []
        softest_last = sorted(self.target_of, key=lambda n: _is_soft(self._probability(n)))
        column_of = {self.target_of[n]: n for n in softest_last}
        places = range(len(self.scheme.targets))
        for wanted in dict.fromkeys((places, places[-len(self.scheme.columns) :])):
            if all(place in column_of for place in wanted):
                used = [column_of[place] for place in wanted]
                readings.append(Values(np.array([self._probability(n) for n in used]), used))
        if len(self.scheme.columns) == 1:
            readings += self._of_pycaret()
            readings += map(self._single, self.general)
        elif self.scheme.one_of_several:
            readings += [self._single(n) for n in self.general if not self._names_a_probability(n)]
        return readings

    def _of_pycaret(self) -> list[Values]:
        columns = {name: n for n, name in self.names.items() if name in _PYCARET}
        if len(columns) < len(_PYCARET):
            return []
        label, score = (columns[name] for name in _PYCARET)
        called = self._single(label).probability[0]
        confidence = self._probability(score)
        if not (np.isin(called, (0, 1)).all() and (confidence >= 0.5).all()):
            return []
        # Rounded, so that 1 - 0.7 lies on the edge of the bin that 0.3 lies on.
        return [Values(np.where(called, confidence, (1 - confidence).round(12))[None], [score, label])]

    def _lacking(self) -> str:
        found = {self.scheme.targets[place] for place in self.target_of.values()}
        lacking = [name for name in self.scheme.columns if name not in found]
        if all(map(str.isdigit, lacking)):  # V1 may be the first class, and so 0
            return f"class {excerpt(lacking)} is not named by {self._listed(self.names)}"
        others = [self.table.names[n] for n in self.names if n not in self.target_of]
        return excerpt(name + did_you_mean(name, others) for name in lacking)

    def _rivals(self, values: Values) -> list[int]:
        """The unused columns that could be the prediction, or part of it, and say something else."""
        scored = values.probability[-len(self.scheme.columns) :]
        has_their_names = {self.names[n] for n in values.used} <= set(map(_words, self.scheme.labels))
        may_be_references = has_their_names and not _is_soft(values.probability)
        rivals = []
        spare = []
        for n in self.names:
            is_named = n in self.general or n in self.target_of
            if n in values.used:
                continue
            if not (is_named or self._varies(n)):
                if may_be_references and self._could_be_idle_output(n):
                    rivals.append(n)
            elif n not in self.target_of and self._holds_classes(n):
                if not self._classes_agree(scored, self._single(n).probability):
                    rivals.append(n)
            elif self._holds_probabilities(n):
                if not self._probabilities_agree(scored, n):
                    spare.append(n)
            elif (is_named and not _is_soft(values.probability)) or self._in_other_unit(n, scored):
                rivals.append(n)
        # Too few columns for a second prediction may still replace some labels, unless they are plainly other labels.
        is_whole = len(spare) >= len(scored)
        may_hide_truth = self.scheme.mode == "multi_label" and not all(map(_is_soft, scored))
        if not (is_whole or may_hide_truth):
            targets = [f" {_words(name)} " for name in self.scheme.targets]
            spare = [n for n in spare if any(target in f" {self.names[n]} " for target in targets)]
        return sorted(rivals + spare)

    def _could_be_idle_output(self, column: int) -> bool:
        """A constant or a blank, as a lazy or a broken model gives."""
        cells = self.table.cells[column]
        if len(cells) < 2 or not self.names[column] or _AGE.search(self.names[column]):
            return False
        return is_blank(cells) or shows_numbers(cells) or self._holds_classes(column)

    def _classes_agree(self, scored: Array, marks: Array) -> bool:
        if len(scored) == 1:
            return _says_the_same(scored[0], marks[0])
        if not _is_soft(scored):
            return np.array_equal(scored, marks, equal_nan=True)
        return not ((scored * marks).sum(axis=0) < scored.max(axis=0)).any()

    def _probabilities_agree(self, scored: Array, column: int) -> bool:
        other = self._probability(column)
        target = self.target_of.get(column)
        if self.scheme.mode == "binary" and target == 0:
            return bool(np.allclose(scored[0], 1 - other, rtol=0, atol=2 * ROUNDING, equal_nan=True))
        if target is not None and len(scored) > 1:
            return _says_the_same(scored[target], other)
        return len(scored) == 1 and _says_the_same(scored[0], other)
