"""The four blurs. Like the official ones they truncate their result, but for the Gaussian blur, which rounds."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from scanjudge.core.types import Array
from scanjudge.corruptions.levels import SIDE
from scanjudge.corruptions.tones import UNIT, looked_up
from scanjudge.metrics.compiled import kernel

_DISK_REACH = 8
_NEGLIGIBLE = 1e-15  # a weight
_AT_ONCE = 4  # taps in one pass over a row


@kernel
def _sum_of_shifts(source: Array, width: int, starts: Array, weights: Array, total: Array) -> None:
    """Row r of `total` is the weighted sum of the runs of the flat `source` that lie r rows below each start."""
    length = total.shape[1]
    for row in range(len(total)):
        sums = total[row]
        for n in range(length):
            sums[n] = 0
        below = source[row * width :]
        for group in range(len(weights) // _AT_ONCE):
            tap = group * _AT_ONCE
            a = below[starts[tap] :]
            b = below[starts[tap + 1] :]
            c = below[starts[tap + 2] :]
            d = below[starts[tap + 3] :]
            of_a, of_b, of_c, of_d = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
            for n in range(length):
                sums[n] = sums[n] + of_a * a[n] + of_b * b[n] + of_c * c[n] + of_d * d[n]


def _correlated(padded: Array, rows: Array, columns: Array, weights: Array, shape: tuple[int, ...]) -> Array:
    """The sum of `weight * padded[row:, column:]` over the taps, cut to `shape`, in float64."""
    channels = padded.shape[2]
    source = padded.reshape(len(padded), -1).astype(np.float64, copy=False)
    spare = np.zeros(-len(weights) % _AT_ONCE, int)
    starts = np.append(rows * source.shape[1] + columns * channels, spare)
    total = np.empty((shape[0], shape[1] * channels))
    _sum_of_shifts(source.ravel(), source.shape[1], starts, np.append(weights, spare), total)
    return total.reshape(shape)


def _padded(image: Array, reach: int, *, mirror: bool) -> Array:
    margins = ((reach, reach), (reach, reach), (0, 0))
    return np.pad(image, margins, "reflect" if mirror else "edge")


def _bell(offsets: Array, sigma: float) -> Array:
    weights = np.exp(-(offsets**2) / (2 * sigma**2))
    return np.asarray(weights / weights.sum())


def gaussian_blur(image: Array, size: int) -> Array:
    taps = np.arange(size)
    weights = _bell(taps - size // 2, 0.15 * size + 0.35)
    padded = _padded(image, size // 2, mirror=True)
    along_rows = _correlated(padded, 0 * taps, taps, weights, (len(padded), *image.shape[1:]))
    blurred = _correlated(along_rows, taps, 0 * taps, weights, image.shape)
    return np.asarray(np.rint(blurred, out=blurred), np.uint8)


@kernel
def _through_16_bits(values: Array, levels: Array) -> None:
    """As ImageMagick (Q16) stores a result: rounded to 16 bits, and then cut to 8."""
    for n in range(len(values)):
        levels[n] = np.uint32(257 * values[n] + 0.5) // np.uint32(257)


def motion_blur(image: Array, angle_degrees: float, radius: float, sigma: float) -> Array:
    """A one-sided trail, which also shifts the picture."""
    reach = 2 * math.ceil(radius)
    taps = np.arange(reach + 1)
    angle = math.radians(angle_degrees)
    rows = reach + np.ceil(taps * math.sin(angle) - 0.5).astype(int)
    columns = reach + np.ceil(taps * math.cos(angle) - 0.5).astype(int)
    padded = _padded(image, reach, mirror=False)
    trail = _correlated(padded, rows, columns, _bell(taps, sigma), image.shape)
    blurred = np.empty(image.shape, np.uint8)
    _through_16_bits(trail.ravel(), blurred.ravel())
    return blurred


def _fused(weight: np.float32, values: Array, addend: Array) -> Array:
    """`weight * values + addend` in float32, without rounding the product."""
    return np.asarray(np.float64(weight) * values.astype(np.float64) + addend, np.float32)


def _neighbour_sums(values: Array, reach: int) -> list[Array]:
    """For each distance from 1, the sum of the two values that far along the row."""
    padded = np.pad(values, ((0, 0), (reach, reach)), "reflect")
    shifted = [padded[:, start : start + values.shape[1]] for start in range(2 * reach + 1)]
    return [shifted[reach - step] + shifted[reach + step] for step in range(1, reach + 1)]


def _smoothed(values: Array, taps: Array) -> Array:
    """Along the rows and then the columns. Each rounds as OpenCV's does on a CPU with fused multiply-add."""
    centre, *sides = taps[len(taps) // 2 :]
    neighbours = np.zeros_like(values)
    for weight, sums in zip(sides, _neighbour_sums(values, len(sides)), strict=True):
        neighbours += weight * sums
    columns = _fused(centre, values, neighbours).T
    smoothed = centre * columns
    for weight, sums in zip(sides, _neighbour_sums(columns, len(sides)), strict=True):
        smoothed = _fused(weight, sums, smoothed)
    return np.asarray(smoothed.T)


@lru_cache(maxsize=8)
def _disk(radius: float, alias: float) -> Array:
    """In float32, whose rounding decides whether flat areas fall by a level. It is not normalised after smoothing."""
    is_wide = radius > _DISK_REACH
    grid = np.arange(-radius, radius + 1) if is_wide else np.arange(-_DISK_REACH, _DISK_REACH + 1)
    disk = (grid[:, None] ** 2 + grid**2 <= radius**2).astype(np.float32)
    taps = _bell(np.arange(-2, 3) if is_wide else np.arange(-1, 2), alias).astype(np.float32)
    return _smoothed(disk / disk.sum(), taps)


@kernel
def _sums_to_the_left(image: Array, sums: Array) -> None:
    rows, columns, channels = image.shape
    for row in range(rows):
        for channel in range(channels):
            total = 0
            sums[row, 0, channel] = 0
            for column in range(columns):
                total += image[row, column, channel]
                sums[row, column + 1, channel] = total


def defocus_blur(image: Array, radius: float, alias: float) -> Array:
    """On running sums, only the places where a row of the disk changes cost anything."""
    disk = _disk(radius, alias).astype(np.float64)
    steps = -np.diff(disk, axis=1, prepend=0, append=0)
    rows, columns = np.nonzero(np.abs(steps) > _NEGLIGIBLE)
    padded = _padded(image, len(disk) // 2, mirror=True)
    sums = np.empty((len(padded), len(padded) + 1, image.shape[2]))
    _sums_to_the_left(padded, sums)
    blurred = _correlated(sums, rows, columns, steps[rows, columns], image.shape)
    return np.asarray(blurred.clip(0, 255, out=blurred), np.uint8)


@kernel
def _add_zoomed(columns: Array, before: Array, shares: Array, widened: Array, total: Array) -> None:
    """Output index n lies `shares[n]` of the way from input index `before[n]` to the next, on both axes.

    `columns` is one channel, transposed. `widened` is scratch space.
    """
    side = len(total)
    first = np.int64(before[0])
    rows = np.int64(before[side - 1]) + 2 - first
    for n in range(side):
        left = columns[before[n], first:]
        right = columns[before[n] + 1, first:]
        for row in range(rows):
            widened[row, n] = (1 - shares[n]) * left[row] + shares[n] * right[row]
    for row in range(side):
        upper = widened[before[row] - first]
        lower = widened[before[row] - first + 1]
        share = shares[row]
        sums = total[row]
        for n in range(side):
            sums[n] += np.float32((1 - share) * upper[n] + share * lower[n])


@lru_cache(maxsize=64)
def _zoom_grid(factor: float) -> tuple[Array, Array]:
    """Where the central square is read, to enlarge it bilinearly: the index before each position, and the rest."""
    crop = math.ceil(SIDE / factor)
    positions = np.arange(SIDE) * ((crop - 1) / (round(crop * factor) - 1))
    before = np.minimum(positions.astype(int), crop - 2)
    return before + (SIDE - crop) // 2, positions - before


def zoom_blur(image: Array, factors: Sequence[float]) -> Array:
    blurred = np.empty(image.shape, np.uint8)
    widened = np.empty((SIDE, SIDE))
    for channel in range(image.shape[2]):
        plane = looked_up(UNIT.astype(np.float32), image[..., channel])
        columns = plane.T.astype(np.float64, order="C")
        total = np.zeros_like(plane)
        for factor in factors:
            _add_zoomed(columns, *_zoom_grid(factor), widened, total)
        mean = (plane + total) / np.float32(len(factors) + 1)
        blurred[..., channel] = 255 * mean.clip(0, 1)
    return blurred
