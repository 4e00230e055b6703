"""Columns of the ground truth that no setting reads, but that may tell its points apart."""

import re

import numpy as np

from scanjudge.contract.readers.points import PointRows
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.names import words
from scanjudge.io.point_files import Labels, labels
from scanjudge.io.tables import plain

_THIRD_AXIS = {"z", "slice", "frame", "plane", "layer", "depth"}


def _unused(rows: PointRows) -> dict[str, Labels]:
    columns = zip(rows.sheet.names, rows.sheet.cells, strict=True)
    return {name: labels(cells) for name, cells in columns if name in rows.unused}


def possible_axes(rows: PointRows) -> list[str]:
    return [name for name in rows.unused if words(name) & _THIRD_AXIS and len(_filled(_unused(rows)[name])) > 1]


def possible_classes(rows: PointRows, cases: Labels) -> list[str]:
    return [name for name, column in _unused(rows).items() if _may_be_classes(name, column, cases)]


def _filled(column: Labels) -> list[str]:
    return sorted(set(column.distinct) - {""})


def _may_be_classes(name: str, column: Labels, cases: Labels) -> bool:
    """A `name` or a `type`, or other text that varies within a case. Not a numbering such as `Point 1`."""
    texts = _filled(column)
    if len(texts) < 2:
        return False
    if plain(name) == "type":
        return True
    if plain(name) != "name" and np.isfinite(numbers_or_nan(texts[:100])).any():
        return False
    is_filled = column.mapped([bool(text) for text in column.distinct]).astype(bool)
    case, code = cases.codes[is_filled], column.codes[is_filled]
    combinations = len(np.unique(case * len(column.distinct) + code))
    if plain(name) != "name" and (combinations == len(np.unique(case)) or texts[0].startswith(("[", "{"))):
        return False
    return combinations < len(code) or len({re.sub(r"\d+", "", text) for text in texts}) > 1
