"""Slices through the worst cases, for the report."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from scanjudge.core.limits import Limits
from scanjudge.core.types import Array, Record
from scanjudge.io.planes import LPS, orthogonal_planes
from scanjudge.io.source import Source
from scanjudge.results.cases import CaseTable
from scanjudge.results.keys import Key
from scanjudge.tasks.segmentation.measure import CaseReader

_SHOWN = 3


def _telling_slice(code: Array, axis: int) -> int:
    """The slice with the most wrong voxels, among those that show both outlines if there are any."""
    missed, extra, shared = ((code == value).sum(axis=tuple({0, 1, 2} - {axis})) for value in (1, 2, 3))
    return int(np.lexsort([shared, missed + extra, extra + shared > 0, missed + shared > 0])[-1])


def worst_cases(
    key: Key,
    table: CaseTable,
    files: Mapping[str, tuple[Source, Source]],
    reader_of: Callable[[str], CaseReader],
    limits: Limits,
) -> list[Record]:
    """For the worst cases by `key`: their worst region, cut where it has the most wrong voxels."""
    column = zip(files, table.column(key, list(files)), strict=True)
    merit = {case: key.sign * value for case, value in column if value is not None}
    shown = []
    for case in sorted(merit, key=merit.__getitem__)[:_SHOWN]:
        reader = reader_of(case)
        scores = {region: values for region, values in table.values[case].items() if key.metric in values}
        region = min(scores, key=lambda name: key.sign * scores[name][key.metric])
        both = reader.read_reference(files[case][0], limits), reader.read_prediction(files[case][1], limits)[0]
        code = np.zeros(both[0].shape, np.uint8)  # bit 0: in the reference; bit 1: in the prediction
        for bit, runs in enumerate(both):
            inside = (
                runs.values > 0
                if reader.labels.allowed is None
                else np.isin(runs.values, reader.spec.regions()[region])
            )
            code |= np.repeat(inside.astype(np.uint8) << bit, np.diff(runs.edges)).reshape(runs.shape)
        if code.ndim == 2:
            planes = [("image", code, reader.spacing_kji_mm)]
        else:
            order = reader.grid.nearest_order(LPS)
            placed = reader.grid.known == "position"
            volume = order.apply(code.T) if placed else code.T
            spacing = reader.grid.reordered(order).spacing_mm if placed else reader.spacing_kji_mm[::-1]
            planes = orthogonal_planes(volume, spacing, [_telling_slice(volume, axis) for axis in range(3)])
        shown.append({"case": case, "region": region, "scores": scores[region], "planes": planes})
    return shown
