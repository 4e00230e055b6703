"""The organiser's table of labels. Where it does not say what its classes are, the organiser is asked."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.contract.places import OneFile
from scanjudge.contract.readers.rows import TABLE_SUFFIXES
from scanjudge.contract.rules import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, ChallengeError
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.records import fingerprint
from scanjudge.io.tables import distinct_ids, id_columns, plain, read_case_table
from scanjudge.kinds.classification.spec import MAX_CLASSES, ClassificationSpec, Scheme, class_numbers, plain_class

_NO_VALUE = {"na", "nan", "null", "missing", "unknown", ""}  # by their letters alone: also N/A, <NA> and ?
_FEW_CLASSES = 5  # up to so many numbers in a row are classes; more may be counts
_CORRECT = "Correct it, or set `labels` (the columns that count) or `classes` in eval_spec.yaml."
_AS_NUMBERS = "To score numbers, run `scanjudge init DIR --kind regression`."
LABELS_FILE = OneFile(names=("labels", "ground_truth"), suffixes=TABLE_SUFFIXES)


@dataclass(frozen=True)
class References:
    scheme: Scheme
    cases: list[str]
    positive: Array  # [column, case]

    def only(self, cases: Collection[str] | None) -> Self:
        """Those cases, or all, sorted by id: the order of a table's rows may give its labels away."""
        places = [place for place, case in enumerate(self.cases) if cases is None or case in cases]
        places.sort(key=self.cases.__getitem__)
        return type(self)(self.scheme, [self.cases[place] for place in places], self.positive.take(places, axis=1))

    def digest(self) -> str:
        labels = hashlib.sha256(np.packbits(self.positive).tobytes()).hexdigest()
        return fingerprint(self.cases, self.scheme.columns, labels)


class LabelTable(Reader[References]):
    """A task `is_new` while no task file says that it is a classification, or `init` is about to write one."""

    spec: ClassificationSpec
    mode: str | None
    is_new: bool

    def read(self, files: Files, expected: Expected) -> Read[References]:
        table = read_case_table(files[0].read_bytes(1 << 31))
        id_column = id_columns(table)[0]
        cases = distinct_ids(table.cells[id_column])
        cells = {name: table.cells[place] for place, name in enumerate(table.names) if name and place != id_column}
        by_name = {plain(name): column for name, column in cells.items()}
        labels = self.spec.labels or list(cells)
        for label in labels or [""]:
            if plain(label) not in by_name:
                raise BadFileError("a column of labels is missing", label + did_you_mean(label, cells))

        def numbers_under(label: str, allowed: Sequence[str]) -> Array:
            column = by_name[plain(label)]
            numbers = class_numbers(column, allowed or ("0", "1"))
            if (unknown := np.flatnonzero(numbers < 0)).size:
                detail = f"{cases[unknown[0]]} has {column[unknown[0]]!r} under {label}"
                fix = f"{_CORRECT} {_AS_NUMBERS}" if self.is_new and not allowed else _CORRECT
                raise BadFileError(f"a label is not {'one of the classes' if allowed else '0 or 1'}", detail, fix)
            return numbers

        if len(labels) == 1 and self.mode != "multi_label":
            classes = self.spec.classes or _classes_in(by_name[plain(labels[0])], self.mode, self.is_new)
            scheme = Scheme.of(labels, classes, self.mode)
            return Read(References(scheme, cases, scheme.marks(numbers_under(labels[0], scheme.classes))))

        scheme = Scheme.of(labels, self.spec.classes or (), self.mode)
        positive = np.array([numbers_under(label, ()) for label in scheme.classes or labels]) == 1
        unclear = np.flatnonzero(positive.sum(axis=0) != 1)
        if scheme.classes and unclear.size:
            fix = "Correct it, or set `mode: multi_label` in task.yaml."
            raise BadFileError("a case has no class or several", cases[unclear[0]], fix)
        if cases and not (self.mode or scheme.classes or unclear.size):
            raise ChallengeError(
                "Every case has exactly one label, so the columns may be classes or separate labels. Set `mode` in "
                "task.yaml, or give `scanjudge init` its --mode: multi_class or multi_label."
            )
        return Read(References(scheme, cases, positive[-len(scheme.columns) :]))

    def unmounted(self) -> References:
        """Without cases, for labels that will be mounted later."""
        labels = self.spec.labels or ["label"]
        if len(labels) > 1 or self.spec.classes:
            scheme = Scheme.of(labels, self.spec.classes or (), self.mode)
        else:
            scheme = Scheme.of(labels, ["0", "1"], None)
        return References(scheme, [], np.zeros((len(scheme.columns), 0), bool))


def _classes_in(cells: Sequence[str], mode: str | None, is_new: bool) -> list[str]:
    """In an order that the rows' order has no part in."""
    spellings = {plain_class(cell): cell for cell in sorted(set(cells))}
    for name, cell in spellings.items():
        if "".join(filter(str.isalpha, name)) in _NO_VALUE and not any(map(str.isdigit, name)):
            fix = "Give every case a class. If that is one, list it under `classes` in eval_spec.yaml."
            raise BadFileError("a label is empty or marked as missing", repr(cell), fix)
    if spellings.keys() <= {"0", "1"}:
        return ["0", "1"]
    if not 2 <= len(spellings) <= MAX_CLASSES:
        cause = f"its column of classes should hold from 2 to {MAX_CLASSES} different values"
        raise BadFileError(cause, fix=_AS_NUMBERS if len(spellings) > 2 else "")
    classes = [spellings[name] for name in sorted(spellings)]
    if len(classes) == 2:
        raise _question(f"Either of {' and '.join(classes)} may be the positive class", ", the positive one second")
    numbers = numbers_or_nan(classes)
    if np.isnan(numbers).all():
        if mode == "ordinal":
            raise _question("The order of the classes matters here", ", from the lowest grade up")
        return classes
    if np.isnan(numbers).any():
        raise _question("The labels mix numbers and words, which may mark a missing label")
    numbers = np.sort(numbers)
    has_gaps = not (numbers % 1).any() and not (numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())
    is_short_scale = not (numbers % 1).any() and len(numbers) <= _FEW_CLASSES
    if has_gaps and mode != "multi_class":
        raise _question(
            "The labels may be counts, or a scale with steps that no case has, or mark a missing label",
            otherwise=_AS_NUMBERS,
        )
    if is_new and not (mode or is_short_scale):
        raise _question(
            "The labels may be classes, or counts and measurements, which this kind does not score",
            otherwise=_AS_NUMBERS,
        )
    return sorted(map(plain, classes), key=float)


def _question(doubt: str, order: str = "", otherwise: str = "") -> ChallengeError:
    advice = f"For a classification, list them under `classes` in eval_spec.yaml{order}. {otherwise}"
    return ChallengeError(f"{doubt}. {advice.strip()}")
