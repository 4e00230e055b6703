"""Boxes of voxels, packed into a given number of bytes in forms that a browser can unpack by itself."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from zlib_ng import zlib_ng

from scanjudge.core.types import Array

Box = tuple[slice, ...]
WHOLE_BOX: Box = (slice(0, None),) * 3
_MOST_CODES = 1 << 27  # what a phone can hold of one mask
_MOST_PIXELS = 12_000_000  # Safari on a phone has no larger canvas
_LONGEST_SIDE = 8192
_PIXELS_PER_BYTE = 12  # more than JPEG ever holds of a scan, which spares trying
_JPEG_QUALITY = 70


@dataclass(frozen=True)
class Patch:
    """Its cell (0, 0, 0) begins at the voxel `first`, and each cell spans `steps` voxels. x varies fastest."""

    first: Sequence[int]
    steps: Sequence[int]
    shape: Sequence[int]
    form: str  # deflate; or png or jpeg, with the slices as tiles, row by row
    data: str  # in base 64


def pooled(array: Array, steps: Sequence[int], combine: np.ufunc, dtype: type | None = None) -> Array:
    """Each block of `steps` voxels as one. The last block of an axis may be smaller."""
    for axis in np.argsort(-np.abs(array.strides)).tolist():
        along = np.moveaxis(array, axis, 0)
        blocks = along[:: steps[axis]].astype(dtype or array.dtype, order="K")
        for offset in range(1, steps[axis]):
            further = along[offset :: steps[axis]]
            combine(blocks[: len(further)], further, out=blocks[: len(further)])
        array = np.moveaxis(blocks, 0, axis)
    return array


def means(values: Array, steps: Sequence[int]) -> Array:
    sums = pooled(values, steps, np.add, np.float32)
    for sizes in np.ix_(*(np.bincount(np.arange(n) // step) for n, step in zip(values.shape, steps, strict=True))):
        sums /= sizes
    return sums


def extremes(values: Array, steps: Sequence[int]) -> Array:
    """Of each block, the value that is farthest from 0."""
    low, high = pooled(values, steps, np.minimum), pooled(values, steps, np.maximum)
    return np.where(high >= -low, high, low)


def box_around(*masks: Array) -> Box:
    """Of the voxels that are not 0 in any of them, or of the first voxel if there are none."""
    box = list(WHOLE_BOX)
    for axis in np.argsort(-np.abs(masks[0].strides)).tolist():
        others = tuple({0, 1, 2} - {axis})
        found = np.flatnonzero(np.any([mask[tuple(box)].any(axis=others) for mask in masks], axis=0))
        box[axis] = slice(int(found[0]), int(found[-1]) + 1) if found.size else slice(0, 1)
    return tuple(box)


def _coarser(shape: Sequence[int], spacing: Sequence[float]) -> Iterator[tuple[list[int], list[int]]]:
    """Ever larger steps, the finest axes first, each with the shape that it leaves."""
    steps = [1, 1, 1]
    while True:
        cells = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
        yield list(steps), cells
        edges = {axis: steps[axis] * spacing[axis] for axis in range(3) if cells[axis] > 1}
        if not edges:
            return
        for axis, edge in edges.items():
            if edge < 1.1 * min(edges.values()):
                steps[axis] += 1 + steps[axis] // 6


def _patch(box: Box, steps: Sequence[int], shape: Sequence[int], form: str, data: bytes) -> Patch:
    return Patch([int(side.start) for side in box], steps, shape, form, base64.b64encode(data).decode())


def of_codes(inside: Array, box: Box, spacing: Sequence[float], most_bytes: int) -> Patch:
    """`inside` has a code of flags for each voxel of the box. A larger cell has the flags of all its voxels."""
    for steps, shape in _coarser(inside.shape, spacing):
        if math.prod(shape) * inside.itemsize <= _MOST_CODES:
            data = zlib_ng.compress(pooled(inside, steps, np.bitwise_or).T.tobytes(), 6)
            if len(data) <= most_bytes:
                break
    return _patch(box, steps, shape, "deflate", data)


def of_values(
    values: Array,
    box: Box,
    window: Sequence[float],
    spacing: Sequence[float],
    most_bytes: int,
    join: Callable[[Array, Sequence[int]], Array] = means,
) -> Patch:
    """As levels from 0 to 255 across the window: as a PNG if that fits, or else as a JPEG. `extremes` are never one."""
    inside = values[box]
    for steps, shape in _coarser(inside.shape, spacing):
        if math.prod(shape) > min(_MOST_PIXELS, _PIXELS_PER_BYTE * max(most_bytes, 1)) or max(shape) > _LONGEST_SIDE:
            continue
        shares = (join(inside, steps) - window[0]) / (window[1] - window[0])
        tiles = _tiled((255 * np.clip(np.nan_to_num(shares), 0, 1)).round().astype(np.uint8))
        form, data = "jpeg", _picture(tiles, "jpeg")
        if join is extremes or len(data) < most_bytes / 2:
            exact = _picture(tiles, "png")
            if join is extremes or len(exact) <= most_bytes:
                form, data = "png", exact
        if len(data) <= most_bytes:
            break
    return _patch(box, steps, shape, form, data)


def _tiled(levels: Array) -> Array:
    width, height, slices = levels.shape
    across = min(math.ceil(math.sqrt(slices * height / width)), slices)
    down = -(-slices // across)
    padded = np.pad(levels.T, ((0, across * down - slices), (0, 0), (0, 0)))
    return padded.reshape(down, across, height, width).swapaxes(1, 2).reshape(down * height, across * width)


def _picture(pixels: Array, form: str) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form, quality=_JPEG_QUALITY, compress_level=4)
    return file.getvalue()
