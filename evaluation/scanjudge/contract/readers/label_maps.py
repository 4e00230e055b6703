"""Readers of a label map. They turn a file's values into the task's labels, and refuse whatever is not one."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from scanjudge.contract.readers.images import GridReader, as_image
from scanjudge.contract.rules import Expected, Files, Read, Value
from scanjudge.core.errors import BadFileError, Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.placement import Placement, ReferenceGrid, place
from scanjudge.io.source import Source
from scanjudge.metrics.geometry.runs import Runs, as_labels

_ROUNDING = 1e-3
_LARGEST_ID = 2**53
_NOT_WHOLE = Finding.general(
    "values are not whole labels; they look like probabilities",
    fix="Threshold or take the argmax first, and resample labels by nearest neighbour.",
)
_NOT_PROBABILITIES = Finding.general(
    "values are neither whole labels nor probabilities, which lie from 0 to 1",
    fix="If they are logits, apply the sigmoid first.",
)


class _LabelReader(GridReader[Value]):
    content: ClassVar[str] = "label map"
    reads_labels: ClassVar[bool] = True

    label_space: dict[int, str] | None = None  # the values allowed, with their names; None admits the ids of objects
    label_map: dict[int, int] = {}  # applied first
    threshold: float | None = None  # from which a probability is the one label
    ignore_label: int | None = None  # admitted too

    def check_header(self, header: Header, expected: Expected) -> None:
        super().check_header(header, expected)
        check_segment_names(header, self.label_space or {}, self.label_map)

    def runs(self, source: Source, reference: ReferenceGrid | None, limits: Limits) -> Read[Runs]:
        """In (k, j, i) order, or (j, i) in 2D. Without `reference` the image keeps its own grid."""
        with open_image(source, limits) as opened:
            image = opened.one_channel(self.content)
            header = image.header
            placement = place(header, reference) if reference else Placement(header.grid)
            # A writer that scales labels into a small integer type leaves each up to half a step off.
            step = abs(header.slope) if header.dtype.kind != "f" and header.slope != 1 else 0

            def scaled_labels(stored: Runs) -> Runs:
                scaled = replace(stored, values=image.scaled(stored.values, np.float64))
                return self.checked(scaled, min(_ROUNDING + step / 2, 0.25))

            labels = Runs.from_pieces(header.grid.shape[::-1], image.pieces(), scaled_labels)
        if not placement.keeps_file_order:
            labels = Runs.from_array(placement.apply(labels.to_array().T).T)
        shape = placement.grid.shape[: placement.grid.ndim][::-1]
        return Read(replace(labels, shape=shape), placement.notices)

    def checked(self, runs: Runs, rounding: float = _ROUNDING) -> Runs:
        """With the task's labels as values, in the smallest type that holds them."""
        if self.threshold is None:
            values = _mapped(_whole(runs, rounding, _NOT_WHOLE), self.label_map)
        else:
            values = self._cut(runs, rounding)
        allowed = None if self.label_space is None else sorted({0, *self.label_space})
        low, high = int(values.min()), int(values.max())
        if allowed is None:
            foreign = values[(values < 0) | (values > _LARGEST_ID)]
        elif high - low < len(allowed) and set(range(low, high + 1)) <= set(allowed):
            foreign = values[:0]
        else:
            foreign = values[~np.isin(values, [*allowed, self.ignore_label or 0])]
        if foreign.size:
            raise _foreign(np.unique(foreign)[:100].tolist(), allowed)
        return replace(runs, values=as_labels(values))

    def _cut(self, runs: Runs, rounding: float) -> Array:
        """Probabilities become the task's one label or 0. Any other value must be a label already."""
        with np.errstate(invalid="ignore", over="ignore"):
            values = runs.values.astype(np.float32)  # so that a stored 0.7 reaches a threshold of 0.7
        is_probability = (values >= -rounding) & (values <= 1 + rounding)
        cut: Array = np.where(values >= np.float32(self.threshold), max(self.label_space or [1]), 0)
        if is_probability.all():
            return cut
        others = replace(runs, values=np.where(is_probability, 0, runs.values))
        return np.where(is_probability, cut, _mapped(_whole(others, rounding, _NOT_PROBABILITIES), self.label_map))

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        if self.label_space is None:
            values = "0 for background and one positive whole number per object"
        else:
            values = ", ".join(f"{label} ({name})" for label, name in ({0: "background"} | self.label_space).items())
        content = f"Each file is one label map with these values only: {values}."
        if self.threshold is not None:
            content += f" It may instead hold probabilities from 0 to 1: a voxel counts from {self.threshold:g} upward."
        return [content, *super().instructions(grids)]


class LabelMap(_LabelReader[Array]):
    """Whole labels, with the axes of a `Volume`. Their type is signed and wide, so that arithmetic does not wrap."""

    def read(self, files: Files, expected: Expected) -> Read[Array]:
        runs, notices = self.runs(files[0], self.grid(expected), expected.limits)
        labels_ijk = runs.to_array().T.reshape(self.grid(expected).grid.shape)
        return Read(as_image(labels_ijk.astype(np.promote_types(labels_ijk.dtype, np.int32))), notices)

    def empty(self, expected: Expected) -> Array:
        return self.zeros(expected, np.int32)


class LabelRuns(_LabelReader[Runs]):
    """A label map as runs of equal values, which is far smaller than its array."""

    def read(self, files: Files, expected: Expected) -> Read[Runs]:
        return self.runs(files[0], self.grid(expected), expected.limits)

    def empty(self, expected: Expected) -> Runs:
        grid = self.grid(expected).grid
        shape = grid.shape[: grid.ndim][::-1]
        return Runs(shape, np.array([0, math.prod(shape)]), np.zeros(1, np.uint8))


def check_segment_names(header: Header, label_space: Mapping[int, str], label_map: Mapping[int, int]) -> None:
    """Slicer numbers segments in the order of drawing, so a name from the task must have the task's value."""
    for segment in header.segments:
        named = [label for label, name in label_space.items() if _plain(name) == _plain(segment.name)]
        if named and label_map.get(segment.value, segment.value) not in named:
            detail = f"segment {segment.name!r} has the value {segment.value}; the task's is {named[0]}"
            fix = "In Slicer, export the segmentation to a labelmap with a colour table that has the task's values."
            raise BadFileError("a segment's name and value disagree with the task's labels", detail, fix)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _mapped(values: Array, mapping: Mapping[int, int]) -> Array:
    if not mapping:
        return values
    if values.itemsize <= 2 and values.size > 1 << 16:  # cheaper to map every value that the type can hold
        possible = np.arange(1 << 8 * values.itemsize).astype(f"u{values.itemsize}")
        return _mapped(possible.view(values.dtype), mapping).take(values.view(possible.dtype))
    old, new = np.array(sorted(mapping.items())).T
    place = old.searchsorted(values).clip(max=old.size - 1)
    return np.where(old[place] == values, new[place], values.astype(np.int64))


def _whole(runs: Runs, rounding: float, if_fractions: Finding) -> Array:
    if runs.values.dtype.kind != "f":
        return runs.values
    with np.errstate(invalid="ignore"):
        values = runs.values.astype(np.float64)
    if not (finite := np.isfinite(values)).all():
        voxels = count(runs.count(~finite), "voxel")
        # Noise is checked a flat part at a time, and the first part with a fault ends the reading.
        detail = voxels if len(runs.shape) > 1 else f"at least {voxels}"
        raise BadFileError("file holds NaN or infinite values", detail, "Write a label in every voxel.")
    rounded = np.rint(values)
    if (off := np.abs(values - rounded) > rounding).any():
        raise BadFileError(if_fractions.cause, f"for example {values[off][0]:.4g}", if_fractions.fix)
    whole: Array = np.clip(rounded, -2 * _LARGEST_ID, 2 * _LARGEST_ID).astype(np.int64)
    return whole


def _foreign(found: list[int], allowed: list[int] | None) -> BadFileError:
    expected = "0 and positive ids" if allowed is None else excerpt(allowed, 20)
    detail = f"found {excerpt(found)}; allowed are {expected}"
    fix = "Use the task's labels only."
    if allowed and found == [4] and 3 in allowed:
        fix = "If 4 is enhancing tumour, as in BraTS up to 2021, map 4 to 3."
    elif allowed and found == [255]:
        fix = "If this is a mask of 0 and 255, map 255 to its label."
    return BadFileError("file holds labels outside the task", detail, fix)
