"""Slices through the worst cases, for the report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from scanjudge.core.limits import Limits
from scanjudge.core.types import Array, Record
from scanjudge.io.planes import LPS, orthogonal_planes
from scanjudge.results.model import TaskResult
from scanjudge.tasks.rules import Files
from scanjudge.tasks.segmentation.spec import case_values

if TYPE_CHECKING:
    from scanjudge.tasks.segmentation.task import SegmentationTask

_SHOWN = 3


def _telling_slice(code: Array, axis: int) -> int:
    """The slice with the most wrong voxels, among those that show both outlines if there are any."""
    missed, extra, shared = ((code == value).sum(axis=tuple({0, 1, 2} - {axis})) for value in (1, 2, 3))
    return int(np.lexsort([shared, missed + extra, extra + shared > 0, missed + shared > 0])[-1])


def worst_cases(task: SegmentationTask, result: TaskResult, cases: Mapping[str, Files], limits: Limits) -> Record:
    """For the worst cases by the first metric: their worst region, cut where it has the most wrong voxels."""
    key = task.score_keys()[0]
    sign = 1 if key.higher_is_better else -1
    values = dict(zip(result.per_case, case_values(result.per_case, key), strict=True))
    shown = []
    for case in sorted((c for c in cases if result.per_case[c]), key=lambda c: sign * (values[c] or 0))[:_SHOWN]:
        plan, scores = task.plan(case), result.per_case[case]
        region = min(scores, key=lambda name: sign * scores[name][key.metric])
        both = plan.read_reference(task.references[case], limits), plan.read_prediction(cases[case][0], limits)[0]
        code = np.zeros(both[0].shape, np.uint8)  # bit 0: in the reference; bit 1: in the prediction
        for bit, runs in enumerate(both):
            inside = (
                runs.values > 0 if plan.labels.allowed is None else np.isin(runs.values, task.spec.regions()[region])
            )
            code |= np.repeat(inside.astype(np.uint8) << bit, np.diff(runs.edges)).reshape(runs.shape)
        if code.ndim == 2:
            planes = [("image", code, plan.spacing_mm)]
        else:
            order = plan.grid.nearest_order(LPS)
            placed = plan.grid.known == "position"
            volume = order.apply(code.T) if placed else code.T
            spacing = plan.grid.reordered(order).spacing_mm if placed else plan.spacing_mm[::-1]
            planes = orthogonal_planes(volume, spacing, [_telling_slice(volume, axis) for axis in range(3)])
        shown.append({"case": case, "region": region, "scores": scores[region], "planes": planes})
    return {"worst": shown}
