"""A task's settings, the names of its classes or labels, and the organiser's table of them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from scanjudge.core.errors import BadFileError, ChallengeError, count, excerpt
from scanjudge.core.schema import Lower, Number, OneOrMore, did_you_mean
from scanjudge.core.types import Array
from scanjudge.ground_truth.task_files import CommonSpec, Names
from scanjudge.io.tables import Columns, read_table

Mode = Literal["binary", "multi_class", "ordinal", "multi_label"]
MAX_CLASSES = 1000
YES_OR_NO = {"false": "0", "true": "1", "no": "0", "yes": "1", "negative": "0", "positive": "1"}
_CASE_COLUMNS = (
    "case",
    "case id",
    "accessionno",
    "input image name",
    "volumename",
    "image",
    "image id",
    "filename",
    "id",
)


class ClassificationSpec(CommonSpec):
    metrics: Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore] | None = None
    labels: Annotated[Names, Field(min_length=1)] | None = None  # the columns of the ground truth that count
    classes: Annotated[Names, Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    threshold: Annotated[Number, Field(gt=0, le=1)] = 0.5
    without_probabilities: Annotated[Literal["leave_out", "refuse", "score"], Lower] = "leave_out"


@lru_cache(maxsize=4096)  # a JSON list repeats its names in every entry
def plain(name: str) -> str:
    """A name without what spreadsheets and people change: letter case, `_` for a space, and `1.0` for `1`."""
    name = " ".join(name.casefold().replace("_", " ").split())
    with suppress(ValueError):
        if (number := float(name.replace(",", "."))).is_integer():
            return str(int(number))
    return name


def plain_class(name: str) -> str:
    return YES_OR_NO.get(plain(name), plain(name))


def case_column(names: Sequence[str]) -> int | None:
    found = [plain(name) for name in names]
    return next((found.index(name) for name in _CASE_COLUMNS if name in found), None)


def read_columns(data: bytes) -> Columns:
    """A table whose header names a column of case ids."""
    columns = read_table(data).under(lambda cells: len(cells) > 1 and case_column(cells) is not None)
    if columns is None:
        raise BadFileError("table has no header with a column of case ids", fix="Call that column `case`.")
    if twice := [name for name, times in Counter(map(plain, columns.names)).items() if name and times > 1]:
        raise BadFileError("table has two columns of one name", twice[0], "Keep one.")
    return columns


def class_numbers(cells: Sequence[str], classes: Sequence[str]) -> Array:
    """Each cell's place among the classes, or -1."""
    places = {plain_class(name): n for n, name in enumerate(classes)}
    known = {cell: places.get(plain_class(cell), -1) for cell in set(cells)}
    return np.array([known[cell] for cell in cells], int)


@dataclass(frozen=True)
class Scheme:
    """`labels` are the ground truth's columns: several that hold 0 or 1, or one that holds `classes`."""

    mode: Mode
    labels: tuple[str, ...]
    classes: tuple[str, ...] = ()  # a binary task's second class is the positive one

    @property
    def one_of_several(self) -> bool:
        return self.mode in ("multi_class", "ordinal")

    @property
    def columns(self) -> tuple[str, ...]:
        """What a case has a probability for."""
        return {"binary": self.classes[1:], "multi_label": self.labels}.get(self.mode, self.classes)

    def marks(self, numbers: Array) -> Array:
        """Class numbers as `[column, case]`."""
        marks: Array = numbers == np.arange(len(self.classes))[-len(self.columns) :, None]
        return marks


@dataclass(frozen=True)
class References:
    scheme: Scheme
    cases: list[str]
    positive: Array  # [column, case]

    def only(self, listed: Sequence[str]) -> References:
        if absent := set(listed).difference(self.cases):
            raise BadFileError(f"it lacks {count(len(absent), 'case')} of the manifest", excerpt(sorted(absent)))
        places = {case: n for n, case in enumerate(self.cases)}
        return References(self.scheme, list(listed), self.positive[:, [places[case] for case in listed]])


def read_references(data: bytes, spec: ClassificationSpec, mode: str | None, guess: bool) -> References:
    """`guess` lets `init` put named classes in an order, for the organiser to correct."""
    table = read_columns(data)
    cells = dict(zip(table.names, table.cells, strict=True))
    cases = cells.pop(table.names[case_column(table.names) or 0])
    if wrong := [case for case, times in Counter(cases).items() if times > 1 or not case]:
        raise BadFileError("a case id is empty or given twice", wrong[0], "Keep one row for each case.")
    by_name = {plain(name): column for name, column in cells.items()}
    labels = tuple(spec.labels or filter(None, cells))
    for label in labels or [""]:
        if plain(label) not in by_name or not label:
            raise BadFileError("a column of labels is missing", label + did_you_mean(label, cells))
    scheme = scheme_of(labels, spec.classes or _classes_in(by_name[plain(labels[0])], labels, mode, guess), mode)

    allowed = scheme.classes or ("0", "1")
    numbers = np.array([class_numbers(by_name[plain(label)], allowed) for label in labels])
    for column, row in np.argwhere(numbers < 0)[:1]:
        detail = f"{cases[row]} has {by_name[plain(labels[column])][row]!r} under {labels[column]}"
        fix = "Correct it, or set `labels` (the columns that count) or `classes` in eval_spec.yaml."
        raise BadFileError(f"a label is not {'one of the classes' if scheme.classes else '0 or 1'}", detail, fix)
    return References(scheme, cases, scheme.marks(numbers[0]) if scheme.classes else numbers == 1)


def scheme_of(labels: Sequence[str], classes: Sequence[str], mode: str | None) -> Scheme:
    mode = mode and plain(mode.replace("-", " ")).replace(" ", "").replace("multi", "multi_")
    fitting: tuple[Mode, ...] = ("multi_label",)
    if classes:
        fitting = ("binary",) if len(classes) == 2 else ("multi_class", "ordinal")
    if mode not in (None, *fitting) or (classes and len(labels) > 1):
        raise ChallengeError(
            f"The task's mode ({mode or 'not set'}) does not fit its labels. binary has one column of two classes, "
            "multi_class and ordinal one column of more, and multi_label a 0/1 column per label and no `classes`."
        )
    if any(len(set(map(plain_class, names))) < len(names) for names in (labels, classes)):
        raise ChallengeError("eval_spec.yaml lists a label or a class twice.")
    return Scheme(next((own for own in fitting if own == mode), fitting[0]), tuple(labels), tuple(classes))


def _classes_in(cells: Sequence[str], labels: Sequence[str], mode: str | None, guess: bool) -> list[str]:
    if len(labels) > 1 or "label" in (mode or ""):
        return []
    found = {plain_class(cell): cell for cell in sorted(set(cells) - {""})}
    if found.keys() <= {"0", "1"}:
        return ["0", "1"]
    if not 2 <= len(found) <= MAX_CLASSES:
        raise BadFileError(f"its column of classes should hold from 2 to {MAX_CLASSES} different values")
    if not guess and (len(found) == 2 or mode == "ordinal"):
        raise ChallengeError(
            "The order of the classes matters here, so list them under `classes` in eval_spec.yaml: "
            "the negative class first, or the lowest grade. `scanjudge init DIR` writes that line."
        )
    if all(re.fullmatch(r"-?\d+", name) for name in found):
        return sorted(found, key=int)
    return [found[name] for name in sorted(found)]
