"""How close two images of intensities are, voxel by voxel: MAE, MSE, PSNR, SSIM and MS-SSIM, as in SynthRAD.

Images are 2D or 3D, in any axis order, and one with an axis of length 1 is 2D. `roi` is a mask of the same shape, and
without it every voxel counts. The work goes plane by plane in float64, so it needs little memory beyond the images.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel

_K1, _K2 = 0.01, 0.03
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_Planes = Iterator[tuple[Array, Array, Array]]  # of the reference, the prediction and the region
_CLIPPED_PER_KEPT = 10  # a soft-tissue window of a CT scan clips fewer


class OutOfRangeError(ValueError):
    """Clipping would leave so little of the reference that unrelated images look alike."""


class NoWindowError(ValueError):
    """No voxel of the region lies far enough from the image's faces to be the centre of a window."""


@dataclass(frozen=True)
class _Stack:
    """The arguments, checked, as (plane, row, column) with the reference's planes contiguous."""

    reference: Array
    prediction: Array
    roi: Array
    ndim: int

    @classmethod
    def of(cls, reference: ArrayLike, prediction: ArrayLike, roi: ArrayLike | None) -> Self:
        reference, prediction = np.asarray(reference), np.asarray(prediction)
        inside = np.broadcast_to(True, reference.shape) if roi is None else np.asarray(roi, bool)
        if reference.ndim not in (2, 3) or not reference.shape == prediction.shape == inside.shape:
            shapes = f"reference {reference.shape}, prediction {prediction.shape}, roi {inside.shape}"
            raise ValueError(f"expected 2D or 3D arrays of one shape, got {shapes}")
        if not inside.any():
            raise ValueError("there is no voxel to score: the images or roi are empty")
        if reference.ndim == 3 and 1 in reference.shape:
            flat = reference.shape.index(1)
            reference, prediction, inside = (each.squeeze(flat) for each in (reference, prediction, inside))
        axes = np.argsort(-np.abs(reference.strides))
        x, y, inside = (np.array(each.transpose(axes), ndmin=3, copy=None) for each in (reference, prediction, inside))
        return cls(x, y, inside, reference.ndim)

    def planes(self) -> _Planes:
        for x, y, inside in zip(self.reference, self.prediction, self.roi, strict=True):
            if not (np.isfinite(x).all() and np.isfinite(y).all()):
                raise ValueError("reference and prediction must be finite")
            yield x.astype(np.float64, order="C"), y.astype(np.float64, order="C"), inside.copy(order="C")


def _checked_width(stack: _Stack, value_range: tuple[float, float]) -> float:
    """Voxels at an end of the range, such as a background of 0, count for neither side."""
    low, high = value_range
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"value_range must be finite and rising, got {value_range}")
    kept = clipped = 0
    for plane, inside in zip(stack.reference, stack.roi, strict=True):
        values = plane[inside]
        kept += int(np.count_nonzero((values > low) & (values < high)))
        clipped += int(np.count_nonzero((values < low) | (values > high)))
        if kept * _CLIPPED_PER_KEPT >= stack.reference.size:
            break
    if clipped > kept * _CLIPPED_PER_KEPT:
        raise OutOfRangeError(
            f"the reference lies almost wholly outside value_range {value_range}; give it in its unit"
        )
    return float(high) - float(low)


def _mean_error(stack: _Stack, power: int, value_range: tuple[float, float] | None = None) -> float:
    total = 0.0
    for x, y, inside in stack.planes():
        difference = x - y if value_range is None else x.clip(*value_range) - y.clip(*value_range)
        total += float((np.abs(difference[inside]) ** power).sum())
    return total / np.count_nonzero(stack.roi)


def mae(reference: ArrayLike, prediction: ArrayLike, *, roi: ArrayLike | None = None) -> float:
    """The mean absolute difference, unclipped, in the images' unit; lower is better."""
    return _mean_error(_Stack.of(reference, prediction, roi), 1)


def mse(reference: ArrayLike, prediction: ArrayLike, *, roi: ArrayLike | None = None) -> float:
    """The mean squared difference, unclipped; lower is better."""
    return _mean_error(_Stack.of(reference, prediction, roi), 2)


def psnr(
    reference: ArrayLike,
    prediction: ArrayLike,
    value_range: tuple[float, float],
    *,
    roi: ArrayLike | None = None,
    max_db: float = 100.0,
) -> float:
    """10 log10(width of the range² / MSE) in dB, with both images clipped to the range; higher is better.

    The result is at most `max_db`, which is what an exact match gets. A reference that lies almost wholly outside the
    range is refused.
    """
    stack = _Stack.of(reference, prediction, roi)
    width = _checked_width(stack, value_range)
    error = _mean_error(stack, 2, value_range)
    return min(10 * math.log10(width**2 / error), max_db) if error else max_db


@kernel
def _add_moments(sums: Array, x: Array, y: Array, sign: float) -> None:
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            a, b = x[row, column], y[row, column]
            sums[row, 0, column] += sign * a
            sums[row, 1, column] += sign * b
            sums[row, 2, column] += sign * (a * a + b * b)
            sums[row, 3, column] += sign * (a * b)


@kernel
def _add_ssim(
    sums: Array, inside: Array, window: int, voxels: int, power: float, strip: Array, box: Array, total: Array
) -> None:
    """To each column's `total`. `strip` sums the moments over the window's rows, and `box` over its columns too.

    Under a `power` other than 1, a negative similarity counts as 0.
    """
    rows, _, columns = sums.shape
    half, centres = window // 2, columns - window + 1
    share, unbiased = 1 / voxels, voxels / (voxels - 1)
    for row in range(rows):
        for moment in range(4):
            for column in range(columns):
                strip[moment, column] += sums[row, moment, column]
            if row >= window:
                for column in range(columns):
                    strip[moment, column] -= sums[row - window, moment, column]
        if row < window - 1:
            continue
        box[:] = 0
        for moment in range(4):
            for offset in range(window):
                shifted = strip[moment, offset:]
                for n in range(centres):
                    box[moment, n] += shifted[n]
        counted = inside[row - half, half:]
        for n in range(centres):
            mean_x, mean_y = box[0, n] * share, box[1, n] * share
            squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
            variances, covariance = (box[2, n] * share - squares) * unbiased, (box[3, n] * share - product) * unbiased
            similarity = (2 * product + _K1**2) * (2 * covariance + _K2**2)
            box[0, n] = counted[n] * similarity / ((squares + _K1**2) * (variances + _K2**2))
        if power != 1:
            for n in range(centres):
                box[0, n] = box[0, n] ** power if box[0, n] > 0 else 0.0
        for n in range(centres):
            total[n] += box[0, n]


def _plane_ssim(sums: Array, inside: Array, window: int, voxels: int, power: float) -> float:
    """The sum of SSIM over one plane. `sums[row, moment, column]` is already summed across the window's planes."""
    columns = sums.shape[2]
    centres = columns - window + 1
    total = np.zeros(centres)
    _add_ssim(sums, inside, window, voxels, power, np.zeros((4, columns)), np.empty((4, centres)), total)
    return float(total.sum())


def ssim(
    reference: ArrayLike,
    prediction: ArrayLike,
    value_range: tuple[float, float],
    *,
    roi: ArrayLike | None = None,
    window: int = 7,
) -> float:
    """Mean structural similarity (Wang et al. 2004), from -1 to 1; higher is better.

    Both images are clipped to the range, lowered so that it starts at 0, and set to 0 outside `roi`. The rest is
    scikit-image's default: a uniform window (a cube in 3D), sample covariance, K1 0.01 and K2 0.03. The mean is over
    the voxels of `roi` whose window lies within the image. A reference almost wholly outside the range is refused.
    """
    stack = _Stack.of(reference, prediction, roi)
    centres = _window_centres(stack, window)
    return _summed_ssim(_unit_planes(stack, value_range), stack, window, 1.0) / centres


def multiscale_ssim(
    reference: ArrayLike,
    prediction: ArrayLike,
    value_range: tuple[float, float],
    *,
    roi: ArrayLike | None = None,
    window: int = 7,
) -> float:
    """Multi-scale SSIM (Wang et al. 2003) in SynthRAD2025's variant, from 0 to 1; higher is better.

    It is a product over five scales, each half the size of the last. At each, the map of `ssim` is floored at 0, raised
    to the scale's weight and then averaged. Unlike Wang's, luminance counts at every scale. An axis too short for a
    window at the last scale is first padded with its edge.
    """
    stack = _padded(_Stack.of(reference, prediction, roi), (window - 1) * 2 ** (len(_SCALE_WEIGHTS) - 1) + 1)
    planes = partial(_unit_planes, stack, value_range)
    product = 1.0
    for weight in _SCALE_WEIGHTS:
        centres = _window_centres(stack, window)
        product *= min(_summed_ssim(planes(), stack, window, weight) / centres, 1.0)
        stack = _halved(planes(), stack)
        planes = partial(_Stack.planes, stack)
    return product


def _window_centres(stack: _Stack, window: int) -> int:
    if window < 3 or window % 2 == 0:
        raise ValueError(f"window must be odd and at least 3, got {window}")
    region = stack.roi if stack.ndim == 3 else stack.roi[0]
    centres = int(np.count_nonzero(region[(slice(window // 2, -(window // 2)),) * stack.ndim]))
    if not centres:
        raise NoWindowError(f"no voxel to score lies {window // 2} voxels from every face of the image")
    return centres


def _unit_planes(stack: _Stack, value_range: tuple[float, float]) -> _Planes:
    """With the range mapped to 0 to 1, and 0 outside the region."""
    width = _checked_width(stack, value_range)
    for x, y, inside in stack.planes():
        for plane in (x, y):
            plane.clip(*value_range, out=plane)
            plane -= value_range[0]
            plane *= 1 / width
            plane *= inside
        yield x, y, inside


def _summed_ssim(planes: _Planes, stack: _Stack, window: int, power: float) -> float:
    depth = window if stack.ndim == 3 else 1
    total = 0.0
    sums = np.zeros((stack.reference.shape[1], 4, stack.reference.shape[2]))
    in_window: deque[tuple[Array, Array, Array]] = deque()
    for x, y, inside in planes:
        _add_moments(sums, x, y, 1.0)
        in_window.append((x, y, inside))
        if len(in_window) == depth:
            total += _plane_ssim(sums, in_window[depth // 2][2], int(window), int(window) ** stack.ndim, power)
            _add_moments(sums, *in_window.popleft()[:2], -1.0)
    return total


def _padded(stack: _Stack, least: int) -> _Stack:
    """Each axis is at least that long, with the smaller half of what it lacked in front."""
    lacking = [max(least - size, 0) for size in stack.roi.shape]
    if stack.ndim == 2:
        lacking[0] = 0
    if not any(lacking):
        return stack
    widths = [(voxels // 2, voxels - voxels // 2) for voxels in lacking]
    x, y, inside = (np.pad(each, widths, "edge") for each in (stack.reference, stack.prediction, stack.roi))
    return _Stack(x, y, inside, stack.ndim)


def _halved(planes: _Planes, stack: _Stack) -> _Stack:
    """Voxel n is the mean of the voxels 2n - 1 and 2n, with 0 before the first. The region keeps its even voxels."""
    inside = stack.roi[::2, ::2, ::2]
    halves = np.zeros((2, *inside.shape))
    for position, (x, y, _) in enumerate(itertools.islice(planes, 2 * len(inside) - 1)):
        for half, plane in zip(halves[:, (position + 1) // 2], (x, y), strict=True):
            rows = plane[::2].copy()
            rows[1:] += plane[1:-1:2]
            half += rows[:, ::2]
            half[:, 1:] += rows[:, 1:-1:2]
    halves /= 2**stack.ndim
    return _Stack(halves[0], halves[1], inside, stack.ndim)
