"""What the references themselves say: that they are label maps, their grids, and their labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, blame_ground_truth
from scanjudge.core.limits import DEFAULT_LIMITS
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.io.images import open_image
from scanjudge.io.source import Source
from scanjudge.tasks.segmentation.labels import read_labels
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.values import LabelRules

_MOST_LABELS = 200  # more distinct values than any label set in use: an image, or instance ids


def recognises(folder: TaskFolder) -> bool:
    if {"eval_regions", "label_space"} & set(folder.raw_spec):
        return True
    if not folder.references:
        return False
    first, seen = next(iter(folder.references.values())), np.empty(0)
    with blame_ground_truth(first.name), open_image(first) as image:
        for piece in image.pieces():
            changes = piece[np.flatnonzero(piece[1:] != piece[:-1])]
            seen = np.union1d(seen, image.scaled(np.append(changes, piece[-1]), np.float64))
            if seen.size > _MOST_LABELS or seen[0] <= -0.5:
                return False
    return bool(np.all(np.abs(seen - np.rint(seen)) < 0.25))


def reference_grid(
    file: Source, grid: Grid, mode: str | None, spec: SegmentationSpec, has_distances: bool, notices: list[Finding]
) -> Grid:
    with blame_ground_truth(file.name):
        if mode and mode.startswith("2d") and grid.shape[2] == 1:
            grid = replace(grid, ndim=2)
        if mode and grid.ndim != int(mode[0]):
            raise BadFileError(f"image is {grid.ndim}D, but the task's mode is {mode}")
        if grid.known == "shape" and spec.spacing_mm and len(spec.spacing_mm) != grid.ndim:
            raise BadFileError("spacing_mm does not have one value per axis of this image")
    if grid.known == "shape" and not spec.spacing_mm and has_distances:
        notices.append(
            Finding(file.name, "the reference states no spacing, so distances are in pixels", fix="Set spacing_mm.")
        )
    return grid


def labels_present(references: Mapping[str, Source], spec: SegmentationSpec) -> set[int]:
    labels: set[int] = set()
    for file in references.values():
        with blame_ground_truth(file.name):
            runs, _ = read_labels(file, None, LabelRules(None, spec.label_map, True), DEFAULT_LIMITS)
            labels.update(np.unique(runs.values).tolist())
            if len(labels) > 1000:
                raise BadFileError("it has too many values for a label map; for instance maps, set the task's mode")
    return labels
