"""The rows of lesions.csv. They are kept as arrays, since a set of nuclei has millions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scanjudge.core.types import Array


class Lesion(NamedTuple):
    """One object of one side. Its centre is given as a voxel index of the reference, and in RAS millimetres."""

    task: str
    case: str
    region: str
    matching: str
    side: str
    id: int
    outcome: str
    volume_mm3: float
    match: int | None
    iou: float
    confidence: float | None
    i: float
    j: float
    k: float
    x_mm: float | None
    y_mm: float | None
    z_mm: float | None


@dataclass(frozen=True)
class MatchedRegion:
    """`table` is one of `metrics.object_table`. Its centres lie along `axes`. A picture has no `affine`."""

    case: str
    region: str
    matching: str
    axes: Sequence[int]
    affine: Sequence[Sequence[float]] | None
    table: Array

    def rows(self, task: str) -> Iterator[Lesion]:
        table = self.table
        indices = np.zeros((table.size, 3))
        indices[:, self.axes] = table["centre"]
        affine = np.full((4, 4), np.nan) if self.affine is None else np.array(self.affine)
        points_mm = indices @ affine[:3, :3].T + affine[:3, 3]
        is_prediction = table["is_prediction"]
        outcomes = np.select(
            [table["match"] != 0, table["is_ignored"], is_prediction], ["found", "ignored", "spurious"], "missed"
        )
        columns = [
            np.where(is_prediction, "prediction", "reference").tolist(),
            table["id"].tolist(),
            outcomes.tolist(),
            _cells(table["volume_mm3"], 9),
            [match or None for match in table["match"].tolist()],
            table["iou"].tolist(),
            _cells(table["confidence"], 6),
            *(_cells(axis, 2) for axis in (*indices.T, *points_mm.T)),
        ]
        for cells in zip(*columns, strict=True):
            yield Lesion(task, self.case, self.region, self.matching, *cells)


def _cells(values: Array, decimals: int) -> list[float | None]:
    rounded = values.astype(float).round(decimals) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return [None if math.isnan(value) else value for value in rounded.tolist()]
