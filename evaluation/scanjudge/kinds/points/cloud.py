"""The points of many cases as flat arrays, and what both sides share in turning files into them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from scanjudge.contract.readers.points import PointRows
from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.tables import plain

IGNORED = -1  # in place of a class or a case
_UNKNOWN = -2


@dataclass(frozen=True)
class Cloud:
    """Each array has a row for each point. `case` and `label` are places among the cases and the classes or landmarks.

    `value` is a prediction's confidence, or a reference's radius.
    """

    case: Array
    label: Array
    value: Array
    coordinates: Array

    @classmethod
    def joined(cls, clouds: Sequence[Self], axes: int) -> Self:
        """Sorted by case, and otherwise in the order of the files."""
        nothing = cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros((0, axes)))
        filled = [nothing, *(cloud for cloud in clouds if cloud.case.size)]
        cloud = cls(*(np.concatenate([getattr(each, part.name) for each in filled]) for part in fields(cls)))
        return cloud[np.argsort(cloud.case, kind="stable")]

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.case[rows], self.label[rows], self.value[rows], self.coordinates[rows])

    def among(self, picks: Array) -> Self:
        rows, case = rows_of_cases(self.case, picks)
        return replace(self[rows], case=case)

    def counts(self, cases: int, labels: int) -> Array:
        """As (case, label)."""
        return np.bincount(self.case * labels + self.label, minlength=cases * labels).reshape(cases, labels)


def rows_of_cases(case: Array, picks: Array) -> tuple[Array, Array]:
    """The rows of the picked cases in the sorted `case`, and for each row its case's place among the picks."""
    starts, ends = (np.searchsorted(case, picks, side=side) for side in ("left", "right"))
    sizes = ends - starts
    rows = np.arange(sizes.sum()) + np.repeat(ends - sizes.cumsum(), sizes)
    return rows, np.repeat(np.arange(len(picks)), sizes)


def label_of_rows(rows: PointRows, role: str, names: Mapping[str, str], ignored: Sequence[str] = ()) -> Array:
    """Each row's place in `names`, which go from a value in the files to its name. Either may be written."""
    places = {plain(text): place for texts in (names.values(), names) for place, text in enumerate(texts)}
    places |= dict.fromkeys(map(plain, ignored), IGNORED)
    if len(names) < 2:
        places[""] = 0
    column = rows.texts.get(role)
    if column is None:
        if len(names) > 1 and rows.is_point.any():
            raise BadFileError(f"points have no {role}", fix=f"Add the column `{role}`, with: {excerpt(names, 20)}.")
        return np.zeros(len(rows.coordinates), int)
    otherwise = _UNKNOWN if names else 0
    label = column.mapped([places.get(plain(text), otherwise) for text in column.distinct])
    if (faulty := np.flatnonzero((label == _UNKNOWN) & rows.is_point)).size:
        text = column.distinct[column.codes[faulty[0]]][:40]
        detail = f"{rows.sheet.where(faulty[0])}: {text!r}{did_you_mean(text, names)}"
        raise BadFileError(f"a point's {role} is empty or unknown", detail, f"Use one of: {excerpt(names, 20)}.")
    return label


def split_class(name: str, classes: Mapping[str, str]) -> tuple[str, int]:
    """What stands before the class that ends a file's name, and that class's place; `IGNORED` if none does."""
    stem = name.rpartition(".")[0]
    spellings = [(text, place) for texts in (classes, classes.values()) for place, text in enumerate(texts)]
    for text, place in sorted(spellings, key=lambda spelling: -len(spelling[0])):
        words = "[-_ ]".join(map(re.escape, re.split("[-_ ]", text)))
        if found := re.search(rf"(^|[-_ ./]){words}$", stem, re.IGNORECASE):
            return stem[: found.start()], place
    return stem, IGNORED
