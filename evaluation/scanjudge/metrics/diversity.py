"""Multi-scale structural similarity in 3D, and its mean over the pairs of a set as a measure of diversity."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.feature_sets import mean_over_pairs
from scanjudge.metrics.resize import along_axes

_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # of the scales, finest first
_WINDOW, _SIGMA = 7, 1.5
_C1, _C2 = 0.01**2, 0.03**2
SMALLEST_SIDE = _WINDOW << (len(_EXPONENTS) - 1)


def _window_weights(size: int) -> Array:
    """A row for each place where the whole window fits on an axis."""
    taps = np.exp(-0.5 * ((np.arange(_WINDOW) - _WINDOW // 2) / _SIGMA) ** 2)
    rows = [tap * np.eye(size - _WINDOW + 1, size, offset) for offset, tap in enumerate(taps / taps.sum())]
    return np.asarray(sum(rows), np.float32)


@dataclass(frozen=True)
class _Scale:
    """What SSIM needs of one volume at one scale, whatever it is compared with."""

    voxels: Array
    window: list[Array]
    mean: Array
    variance: Array

    @classmethod
    def of(cls, voxels: Array) -> Self:
        window = [_window_weights(size) for size in voxels.shape]
        mean = along_axes(voxels, window)
        return cls(voxels, window, mean, along_axes(voxels * voxels, window) - mean * mean)


def _scales(volume: ArrayLike) -> list[_Scale]:
    voxels = np.asarray(volume, np.float32)
    if voxels.ndim != 3 or min(voxels.shape) < SMALLEST_SIDE:
        raise ValueError(f"MS-SSIM needs a 3D volume with {SMALLEST_SIDE} voxels a side, got shape {voxels.shape}")
    if not -0.01 <= voxels.min() <= voxels.max() <= 1.01:
        raise ValueError(f"MS-SSIM needs values in [0, 1], got {voxels.min():.4g} to {voxels.max():.4g}")
    scales = [_Scale.of(voxels)]
    while len(scales) < len(_EXPONENTS):
        halving = [np.repeat(np.eye(size // 2, (size + 1) // 2), 2, axis=1)[:, :size] / 2 for size in voxels.shape]
        voxels = along_axes(voxels, [weights.astype(np.float32) for weights in halving])
        scales.append(_Scale.of(voxels))
    return scales


def _similarity(first: list[_Scale], second: list[_Scale]) -> float:
    if first[0].voxels.shape != second[0].voxels.shape:
        raise ValueError(f"MS-SSIM needs one shape, got {first[0].voxels.shape} and {second[0].voxels.shape}")
    maps = []
    for a, b in zip(first, second, strict=True):
        covariance = along_axes(a.voxels * b.voxels, a.window) - a.mean * b.mean
        maps.append((2 * covariance + _C2) / (a.variance + b.variance + _C2))  # contrast and structure
    maps[-1] *= (2 * a.mean * b.mean + _C1) / (a.mean**2 + b.mean**2 + _C1)  # luminance, at the coarsest scale only
    terms = [max(0.0, float(values.mean(dtype=np.float64))) for values in maps]
    return float(np.prod(np.power(terms, _EXPONENTS)))


def ms_ssim(reference: ArrayLike, prediction: ArrayLike) -> float:
    """Multi-scale SSIM (Wang et al., 2003) of two 3D volumes of one shape with values in [0, 1]; 1 if they are equal.

    This is MONAI's variant as wdm-3d calls it: a Gaussian window of 7 voxels with sigma 1.5, no padding, five scales
    with 2x average pooling between them, and each scale's term floored at 0. Each side needs 112 voxels.
    """
    return _similarity(_scales(reference), _scales(prediction))


def ms_ssim_table(volumes: Iterable[ArrayLike]) -> Array:
    """`ms_ssim` of every pair, as a symmetric table."""
    scales = [_scales(volume) for volume in volumes]
    table = np.eye(len(scales))
    for a, b in combinations(range(len(scales)), 2):
        table[a, b] = table[b, a] = _similarity(scales[a], scales[b])
    return table


def ms_ssim_diversity(volumes: Iterable[ArrayLike]) -> float:
    """The mean `ms_ssim` over the distinct pairs of a set; lower is more diverse. Fewer than two volumes raise.

    Noise is the most diverse set of all, so read it beside the value of real scans.
    """
    table = ms_ssim_table(volumes)
    if len(table) < 2:
        raise ValueError(f"diversity needs at least two volumes, got {len(table)}")
    return mean_over_pairs(table)
