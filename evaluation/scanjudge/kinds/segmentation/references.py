"""What the references themselves say: that they are label maps, their grids, and their labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.contract.readers.label_maps import check_segment_names, read_labels
from scanjudge.contract.readers.label_values import LabelRules
from scanjudge.core.axes import spanned_axes
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.rivals import holds_labels, require_one_reading
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid, size_text
from scanjudge.io.images import read_header
from scanjudge.io.names import split_name
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.metrics.geometry.runs import Runs

_MOST_INFERRED_LABELS = 1000
_MOST_ALIKE_CLASSES = 32  # teeth
_ANY_SIZE = Limits(max_voxels=1 << 62)  # for a second look at a header that has passed
_UNUSED_SPACING = Finding.general(
    "spacing_mm is ignored for references whose header states a spacing", fix="It is meant for pictures."
)


def recognises(folder: TaskFolder) -> bool:
    if {"eval_regions", "label_space"} & set(folder.raw_spec):
        return True
    if not folder.references:
        return False
    require_distinct_cases(folder)
    first = next(iter(folder.references.values()))
    with blame_ground_truth(first.name):
        return holds_labels(first, folder.limits)


def require_distinct_cases(folder: TaskFolder) -> None:
    """Before any file is taken for a label map, since a scan beside its mask would be blamed for its values."""
    if folder.layout_in_use is None:
        require_one_reading(folder, of_label_maps=True)


def reference_grid(
    file: Source, grid: Grid, mode: str | None, spec: SegmentationSpec, has_distances: bool, notices: list[Finding]
) -> Grid:
    with blame_ground_truth(file.name):
        if grid.ndim == 2:  # whatever its header has for a third axis, it counts as 1 mm thick
            grid = replace(grid, spacing_mm=(*grid.spacing_mm[:2], 1.0))
        elif mode and mode.startswith("2d") and grid.shape[2] == 1:
            grid = replace(grid, ndim=2)
        if mode and int(mode[0]) not in (grid.ndim, len(spanned_axes(grid.shape[: grid.ndim]))):
            raise BadFileError(f"image is {grid.ndim}D, but the task's mode is {mode}")
        if spec.spacing_mm:
            _check_spacing_setting(grid, spec.spacing_of(grid.ndim))
        if spec.label_space and split_name(file.name)[1].endswith(("nrrd", "nhdr")):
            check_segment_names(read_header(file, _ANY_SIZE), spec.label_space, spec.label_map)
    if grid.is_sheared:
        notices.append(Finding(file.name, "the grid is sheared, and distances ignore the shear"))
    if grid.known != "shape" and spec.spacing_mm and _UNUSED_SPACING not in notices:
        notices.append(_UNUSED_SPACING)
    if not grid.has_spacing and not spec.spacing_mm and has_distances:
        notices.append(
            Finding(file.name, "the reference states no spacing, so distances are in pixels", fix="Set spacing_mm.")
        )
    return grid


def _check_spacing_setting(grid: Grid, spacing: tuple[float, ...]) -> None:
    """`spacing_mm` holds for pictures, whatever a TIFF states. Any other header must not contradict it."""
    if grid.known == "shape":
        if len(spacing) != grid.ndim:
            raise BadFileError("spacing_mm has neither one value nor one per axis of this image")
        return
    stated = grid.spacing_mm[: grid.ndim]
    agrees = len(spacing) == grid.ndim and np.allclose(sorted(spacing), sorted(stated), rtol=RELATIVE_TOLERANCE)
    if not agrees and set(spacing) != {1}:  # which is the default, written out
        detail = f"the header has {size_text(stated)} mm, and spacing_mm {size_text(spacing)}"
        fix = "spacing_mm is for pictures. Remove it, or correct the header."
        raise BadFileError("spacing_mm contradicts the reference's header", detail, fix)


@dataclass(frozen=True)
class _Census:
    """One reference's labels other than 0, in order, with the voxels and the runs of each."""

    labels: Array
    voxels: Array
    runs: Array

    @classmethod
    def of(cls, label_map: Runs) -> _Census:
        edges, values = label_map.encoded()
        labels, which, runs = np.unique(values, return_inverse=True, return_counts=True)
        voxels, kept = np.bincount(which, np.diff(edges)), labels != 0
        return cls(labels[kept], voxels[kept], runs[kept])

    def has_stray_greys(self) -> bool:
        """JPEG and smooth resizing leave many values, most of them in single pixels, around a few true greys."""
        scattered = self.voxels < 2 * self.runs
        return bool(scattered.sum() >= 8 and scattered.mean() > 0.6 and self.labels[-1] >= 100 and not scattered.all())

    def has_many_alike(self) -> bool:
        """Organs differ in size a thousandfold, and cells do not."""
        if self.labels.size <= _MOST_ALIKE_CLASSES:
            return False
        small, large = np.percentile(self.voxels, [10, 90])
        return bool(large < 20 * small)


def _number_objects(references: Sequence[_Census]) -> bool:
    """Whether the values look like the ids of objects. Classes are the same from case to case, and ids are not."""
    label_sets = {tuple(census.labels.tolist()) for census in references}
    if len(label_sets) == 1 and len(references) > 2:
        return False
    counted_from_one = all(labels == tuple(range(1, len(labels) + 1)) for labels in label_sets)
    count_varies = len(label_sets) >= 4 and max(map(len, label_sets)) >= 8
    return (counted_from_one and count_varies) or any(census.has_many_alike() for census in references)


def labels_present(
    references: Mapping[str, Source], spec: SegmentationSpec, mode: str | None = None, limits: Limits = DEFAULT_LIMITS
) -> set[int]:
    """The classes of a task whose settings name none. Refuses values that are unlikely to be classes."""
    labels, counted = set[int](), []
    for file in references.values():
        with blame_ground_truth(file.name):
            counted.append(_Census.of(read_labels(file, None, LabelRules(None, spec.label_map), limits)[0]))
            labels.update(counted[-1].labels.tolist())
            if len(labels) > _MOST_INFERRED_LABELS:
                raise BadFileError("it has too many values for a label map; for instance maps, set the task's mode")
            if counted[-1].has_stray_greys():
                cause = "it has many stray grey values, as JPEG or smooth resizing leaves; threshold the masks"
                raise BadFileError(cause, fix="Or list the true labels as label_space, and the rest in label_map.")
    if not (mode or spec.eval_regions) and _number_objects(counted):
        raise ChallengeError(
            "The references' values look like the ids of objects, which cannot be scored as classes. In task.yaml, or "
            "with `scanjudge init DIR --mode MODE`, set the mode to 2d_instance or 3d_instance. If they are classes, "
            "set it to 2d or 3d_volumetric."
        )
    return labels
