"""Which columns of a participant's table are the prediction.

Only its name makes a column the prediction. Any other that could be one too, however faulty, must say the same.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from scanjudge.contract.readers.rows import CaseRows, is_blank, shows_numbers
from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.tables import UNIT_NAMES, plain
from scanjudge.kinds.regression.references import EVENT_WORDS, OPPOSITE_WORDS, TIME_WORDS
from scanjudge.kinds.regression.spec import Direction
from scanjudge.kinds.regression.tables import words_of

MEANINGS = {"later_event": "a later event", "higher_risk": "a higher risk, and so an earlier event"}
_PREDICTION_WORDS = {"pred", "predict", "predicted", "prediction", "predictions", "estimate", "estimated", "output"}
_EMPTY_WORDS = _PREDICTION_WORDS | {"model", "result", "score", "value", "x", "y", "0"}  # they name no quantity
_RISK_WORDS = {"risk", "hazard"}


class Likeness(IntEnum):
    """How much a column looks like a prediction."""

    NOTE = 0
    IDLE = 1  # a constant or a blank, as a lazy or a broken model gives
    LIKELY = 2


@dataclass(frozen=True)
class Naming:
    """What the columns may be called. In a survival task, the one target is the time of follow-up."""

    targets: Sequence[str]
    unit: str
    larger_means: Direction | None

    def says_prediction(self, name: str) -> bool:
        """`cardiac_output` does not, where that is a target."""
        return not self._prediction_words.isdisjoint(words_of(name))

    @cached_property
    def _prediction_words(self) -> set[str]:
        return _PREDICTION_WORDS.difference(*self._places)

    @cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        return {tuple(words_of(target)): place for place, target in enumerate(self.targets)}

    def target_of(self, name: str) -> int | None:
        words = words_of(name)
        if tuple(words) in self._places:
            return self._places[tuple(words)]
        fitting = [place for place, target in enumerate(self.targets) if self._spells(words, target)]
        if len(fitting) == 1:
            return fitting[0]
        states_direction = self.larger_means and _direction_in(set(words))
        return 0 if len(self.targets) == 1 and (states_direction or _EMPTY_WORDS.issuperset(words)) else None

    def _spells(self, words: list[str], target: str) -> bool:
        """The unit may be added or left out, but not replaced."""
        spare = (_EMPTY_WORDS | set(words_of(self.unit))) - set(words_of(target))
        without_unit = [word for word in words_of(target) if word not in words_of(self.unit)]
        spellings = (words_of(target), without_unit, words_of(re.sub(r"[(\[].*", "", target)))
        return "".join(word for word in words if word not in spare) in {"".join(each) for each in spellings if each}

    def require_direction(self, name: str) -> None:
        """Scored the other way round, a good model would get a plausible poor score."""
        words = words_of(name)
        is_the_time = self._spells(words, self.targets[0]) and not _EMPTY_WORDS.issuperset(words)
        suggested = "later_event" if is_the_time else _direction_in(set(words))
        if self.larger_means and suggested not in (None, self.larger_means):
            cause = f"a larger number must mean {MEANINGS[self.larger_means]}, but the column's name says otherwise"
            raise BadFileError(cause, repr(name), "Negate the numbers if need be, and call the column `prediction`.")


def _spelling(unit: str) -> str:
    return plain(unit).removesuffix("s")


def _direction_in(words: set[str]) -> Direction | None:
    """None for a name that says neither, or both."""
    is_risk = bool(words & _RISK_WORDS or (words & EVENT_WORDS and "to" not in words))
    is_time = bool(words & TIME_WORDS)
    if is_risk == is_time or words & OPPOSITE_WORDS:
        return None
    return "higher_risk" if is_risk else "later_event"


class Sheet:
    """`named[target]` are the columns with that target's name, and those that say "prediction" come first."""

    def __init__(self, rows: CaseRows, naming: Naming) -> None:
        self.rows = rows
        self.naming = naming
        names = rows.table.names
        columns = [column for column in range(len(names)) if rows.holds_data(column)]
        self._marked = {column for column in columns if naming.says_prediction(names[column])}
        self.named: list[list[int]] = [[] for _ in naming.targets]
        for column in sorted(columns, key=lambda column: column not in self._marked):
            is_margin = not names[column] and not shows_numbers(rows.table.cells[column])
            if not is_margin and (target := naming.target_of(names[column])) is not None:
                self.named[target].append(column)
        self.likeness = {column: self._likeness(column) for column in columns}

    def _likeness(self, column: int) -> Likeness:
        name, cells = self.rows.table.names[column], self.rows.table.cells[column]
        is_named = any(column in columns for columns in self.named)
        if column in self._marked or (is_named and any(cells)):
            return Likeness.LIKELY
        if words_of(name) == ["age"] and not any("age" in words_of(target) for target in self.naming.targets):
            return Likeness.NOTE
        if shows_numbers(cells):
            return Likeness.LIKELY if len(set(cells)) > 1 else Likeness.IDLE
        return Likeness.IDLE if name and is_blank(cells) else Likeness.NOTE

    def columns(self, instruction: str) -> list[int]:
        """One for each target."""
        if not all(self.named):
            raise BadFileError("a column of numbers is missing, or has another name", self._lacking(), instruction)
        used = [columns[0] for columns in self.named]
        may_be_references = not self._marked.issuperset(used)
        least = Likeness.IDLE if may_be_references else Likeness.LIKELY
        others = [column for column, likeness in self.likeness.items() if likeness >= least and column not in used]
        if rivals := [column for column in others if not self._is_harmless(column, used)]:
            detail = f"{self._listed(used)} against {self._listed(rivals)}"
            fix = f"Keep only the model's prediction. {instruction}"
            raise BadFileError("other columns could be the prediction too", detail, fix)
        self.naming.require_direction(self.rows.table.names[used[0]])
        self._require_unit()
        return used

    def _require_unit(self) -> None:
        """Nothing is converted, so years beside a task in months would get a plausible error."""
        table, unit = self.rows.table, self.naming.unit
        columns = [cells for name, cells in zip(table.names, table.cells, strict=True) if plain(name) in UNIT_NAMES]
        stated = {cell for cells in columns for cell in cells if cell}
        if unit and (others := sorted(cell for cell in stated if _spelling(cell) != _spelling(unit))):
            fix = f"Give the numbers in {unit}, and write that or remove the column."
            raise BadFileError("the table states another unit than the task's", excerpt(others), fix)

    def _is_harmless(self, column: int, used: Sequence[int]) -> bool:
        """It repeats the prediction, or is a flag such as the sex beside numbers of another size."""
        cells = self.rows.table.cells
        numbers = numbers_or_nan(cells[column])
        of_its_target = [columns[0] for columns in self.named if column in columns]
        scored = [numbers_or_nan(cells[other]) for other in of_its_target or used]
        if any(np.array_equal(numbers, other, equal_nan=True) for other in scored):
            return True
        if of_its_target or column in self._marked or self.naming.larger_means:  # 0 and 1 may be risks
            return False
        return np.array_equal(np.unique(numbers), (0, 1)) and all((np.abs(other) > 1).any() for other in scored)

    def _lacking(self) -> str:
        taken = {column for columns in self.named for column in columns}
        others = [self.rows.table.names[column] for column in self.likeness if column not in taken]
        if len(self.named) == 1:
            return f"the table has {excerpt(map(repr, others)) or 'only ids'}"
        lacking = [target for target, columns in zip(self.naming.targets, self.named, strict=True) if not columns]
        return excerpt(target + did_you_mean(target, others) for target in lacking)

    def _listed(self, columns: Sequence[int]) -> str:
        return excerpt(repr(self.rows.table.names[column]) for column in columns)
