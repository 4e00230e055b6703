"""Volumes on another grid, smoothed so that a coarser grid does not alias. Each axis is one matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array

_SMOOTHING = 0.55  # the Gaussian's sigma, in new voxels, when they are much larger than the old
_SLAB = 16  # slices made float32 at a time, so that a large volume is never copied whole
_MINIATURE_SIDE = 128
_WINDOW_HU = (-1000.0, 1000.0)
_EXTREME_HU = 4096.0


def _axis_weights(old: int, new: int, step: float) -> Array:
    """(new, old): linear samples `step` old voxels apart around the middle, after smoothing."""
    from scipy.ndimage import gaussian_filter1d

    first = (old - 1) / 2 - step * (new - 1) / 2
    if abs(step - 1) < 1e-6:
        step, first = 1, (old - new) // 2  # a crop or a padding needs no interpolation
    positions = np.clip(first + step * np.arange(new), 0, old - 1)
    weights = np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(old)))
    if step > 1:  # variances add, so two reductions in a row smooth as much as one
        weights = gaussian_filter1d(weights, _SMOOTHING * np.sqrt(step**2 - 1), axis=1, mode="reflect")
    return np.asarray(weights, np.float32)


def along_axes(volume: Array, weights: Sequence[Array]) -> Array:
    """Applies one (new, old) matrix along each of the three axes, in float32."""
    first, second, third = weights
    slabs = [
        second @ (np.ascontiguousarray(volume[start : start + _SLAB], np.float32) @ third.T)
        for start in range(0, len(volume), _SLAB)
    ]
    return np.tensordot(first, np.concatenate(slabs), axes=1)


def resized(volume: Array, shape: Sequence[int], steps: Sequence[float] | None = None) -> Array:
    """`volume` on a grid of `shape` with the same middle, as float32.

    `steps` are the sizes of the new voxels, in old ones; by default the new grid spans the old. Beyond the old grid
    its edge is repeated.
    """
    if steps is None:
        steps = [old / new for old, new in zip(volume.shape, shape, strict=True)]
    return along_axes(volume, [_axis_weights(*axis) for axis in zip(volume.shape, shape, steps, strict=True)])


@dataclass(frozen=True)
class Miniature:
    """A volume on the Hounsfield scale, reduced to at most 128 voxels a side, for the scores that compare voxels."""

    voxels: Array
    extent_mm: tuple[float, ...]

    @classmethod
    def of(cls, volume_hu: ArrayLike, spacing_mm: Sequence[float] = (1.0, 1.0, 1.0)) -> Self:
        volume = np.asarray(volume_hu)
        if volume.ndim != 3 or not volume.size:
            raise ValueError(f"expected a 3D volume, got shape {volume.shape}")
        # Along the last axis first, as files lie in memory, whatever the layout: the order decides the rounding.
        voxels = resized(volume.T, [min(size, _MINIATURE_SIDE) for size in volume.T.shape]).T
        if not np.isfinite(voxels).all():
            raise ValueError("a volume holds NaN or infinite values")
        extent_mm = tuple(float(size * step) for size, step in zip(volume.shape, spacing_mm, strict=True))
        return cls(np.ascontiguousarray(voxels.clip(-_EXTREME_HU, _EXTREME_HU)), extent_mm)

    def mirrored(self) -> Self:
        """Along the first axis."""
        return replace(self, voxels=self.voxels[::-1])

    def windowed(self) -> Array:
        """-1000 to 1000 HU as 0 to 1."""
        low, high = _WINDOW_HU
        return np.asarray((self.voxels.clip(low, high) - low) / (high - low))
