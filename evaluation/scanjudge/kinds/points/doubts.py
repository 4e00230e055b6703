"""What the ground truth may say of its points in ways that no setting reads."""

import re

import numpy as np

from scanjudge.contract.readers.points import USUAL_NAMES, PointRows
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.names import words
from scanjudge.io.point_files import Labels, labels
from scanjudge.io.tables import patient_columns, plain

_THIRD_AXIS = {"z", "slice", "frame", "plane", "layer", "depth"}
_OF_CLASSES = {"type", *USUAL_NAMES["class"]}
TRUTHS = {"": 0, "0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def _unused(rows: PointRows) -> dict[str, Labels]:
    columns = zip(rows.sheet.names, rows.sheet.cells, strict=True)
    return {name: labels(cells) for name, cells in columns if name in rows.unused}


def _words(name: str) -> set[str]:
    """Also those of `SliceNumber`."""
    return words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def possible_axes(rows: PointRows) -> list[str]:
    return [name for name in rows.unused if _words(name) & _THIRD_AXIS and len(_filled(_unused(rows)[name])) > 1]


def possible_classes(rows: PointRows, cases: Labels) -> list[str]:
    """The column with the fewest values comes first, so that an id of each point does not."""
    columns = sorted(_unused(rows).items(), key=lambda named: len(named[1].distinct))
    return [name for name, column in columns if _may_be_classes(name, column, cases)]


def _filled(column: Labels) -> list[str]:
    return sorted(set(column.distinct) - {""})


def _may_be_classes(name: str, column: Labels, cases: Labels) -> bool:
    """A `name` or a `type`, or text or codes that vary within a case. Not a measurement, or a numbering of points."""
    texts = _filled(column)
    if len(texts) < 2:
        return False
    if plain(name) == "type":
        return True
    is_filled = column.mapped([bool(text) for text in column.distinct]).astype(bool)
    case, code = cases.codes[is_filled], column.codes[is_filled]
    combinations = len(np.unique(case * len(column.distinct) + code))
    varies_within_a_case = combinations > len(np.unique(case))
    repeats_within_a_case = combinations < len(code)
    if plain(name) != "name":
        if not varies_within_a_case or texts[0].startswith(("[", "{")):
            return False
        if patient_columns([name]):
            return True
        if np.isfinite(numbers_or_nan(texts[:100])).any():
            return _are_codes(texts) and (repeats_within_a_case or bool(_words(name) & _OF_CLASSES))
    return repeats_within_a_case or len({re.sub(r"\d+", "", text) for text in texts}) > 1


def _are_codes(texts: list[str]) -> bool:
    """Whole numbers that run from -1, 0 or 1 without a gap."""
    numbers = np.unique(numbers_or_nan(texts))
    numbers = numbers[~np.isnan(numbers)]
    return len(numbers) > 1 and numbers[0] in (-1, 0, 1) and bool((np.diff(numbers) == 1).all())


def placeholders(rows: PointRows) -> Array:
    """Rows of absent points: -1, -999 or the like where nothing else is negative, or 0 where a flag is off."""
    x = rows.coordinates[:, 0]
    is_code = (rows.coordinates == x[:, None]).all(axis=1) & (x < 0) & (x == np.round(x))
    if is_code.any() and not (rows.coordinates[~is_code] < 0).any():
        return np.flatnonzero(is_code)
    at_origin = (rows.coordinates == 0).all(axis=1)
    if at_origin.any() and not at_origin.all():
        for column in _unused(rows).values():
            flag = column.mapped([TRUTHS.get(plain(text), -1) for text in column.distinct])
            if np.array_equal(flag[rows.is_point], ~at_origin[rows.is_point]):
                return np.flatnonzero(at_origin)
    return np.zeros(0, int)
