"""Whether a volume is a copy of a training scan.

Two patients can have nearly the same outline, so likeness is no proof. What they never share is the fine texture
inside their organs. The search therefore has two steps:

1. A coarse sketch of the volume is correlated with every training scan's, at small shifts and mirrored too. This is
   one matrix product, and the only step that grows with the training set.
2. For the few nearest scans, the volume's fine detail is correlated with the scan's texture at every shift.

Volumes are indexed left-right first, with values on the Hounsfield scale.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import median
from typing import NamedTuple, Self

import numpy as np
import scipy  # loads fft and ndimage on first use
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.resize import Miniature, resized

CANDIDATES = 8
SMALLEST_MATCH = 0.04
SMALLEST_SIGNIFICANCE = 5.0  # in standard errors; chance gives about 2

_SKETCH_GRID, _SKETCH_STEP, _SKETCH_SHIFT = 48, 4, 4
_TEXTURE_SIDE = 64
_QUIET_SHARE = 0.3  # of the tissue
_EDGE_HU = 100.0  # a larger range among neighbours is an edge, unless the whole scan is that noisy
_TISSUE_HU = -500.0
_FLAT_HU = 0.03  # less than this is rounding error
_FLAT_SHARE = 0.005  # of the tissue
_FEWEST_TEXTURED = 1000  # voxels


def _sketches(volume: Miniature, reach: int) -> Array:
    """A row for each shift of up to `reach` steps of the sketch's grid; the product of two rows is a correlation."""
    smooth = scipy.ndimage.gaussian_filter(resized(volume.windowed(), (_SKETCH_GRID,) * 3), 1.5)
    inner = slice(2 * _SKETCH_SHIFT - reach, _SKETCH_GRID - 2 * _SKETCH_SHIFT + reach + 1)
    shifts = (2 * reach + 1,) * 3
    samples = sliding_window_view(smooth[inner, inner, inner], shifts)[::_SKETCH_STEP, ::_SKETCH_STEP, ::_SKETCH_STEP]
    rows = samples.reshape(-1, np.prod(shifts)).T
    rows = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6))


def _without_border(mask: Array) -> Array:
    inner = np.zeros_like(mask)
    inner[1:-1, 1:-1, 1:-1] = mask[1:-1, 1:-1, 1:-1]
    return inner


def _texture(voxels: Array) -> Array:
    """The Laplacian over the local range, as small integers, away from edges; 0 elsewhere."""
    spread = scipy.ndimage.maximum_filter(voxels, 3) - scipy.ndimage.minimum_filter(voxels, 3)
    varying = _without_border(spread > _FLAT_HU)
    is_tissue = (voxels > _TISSUE_HU) & (voxels < voxels.max() - _FLAT_HU)  # the top value may be a clipped one
    in_tissue, texture = spread[_without_border(is_tissue)], np.zeros(voxels.shape, np.int8)
    # Flat tissue means a drawing without noise. All that varies in it are outlines, which another may share.
    if in_tissue.size and np.mean(in_tissue <= _FLAT_HU) < _FLAT_SHARE:
        noise, limit = np.quantile(in_tissue, [0.05, _QUIET_SHARE])
        quiet = varying & (spread <= min(limit, max(_EDGE_HU, 2 * noise)))
        texture[quiet] = np.rint(2 * scipy.ndimage.laplace(voxels)[quiet] / spread[quiet])
    return texture


@dataclass(frozen=True)
class Imprint:
    """All that the search keeps of a training scan. `texture` is compressed, and has `shape` when unpacked."""

    sketch: Array
    texture: bytes | memoryview
    shape: tuple[int, ...]
    extent_mm: tuple[float, ...]

    @classmethod
    def of(cls, volume: Miniature) -> Self:
        texture = _texture(resized(volume.voxels, [min(size, _TEXTURE_SIDE) for size in volume.voxels.shape]))
        return cls(_sketches(volume, 0)[0], zlib.compress(texture.tobytes()), texture.shape, volume.extent_mm)

    def unpacked_texture(self) -> Array:
        return np.frombuffer(zlib.decompress(self.texture), np.int8).reshape(self.shape).astype(np.float32)

    @property
    def has_texture(self) -> bool:
        """Enough of it for a disguised copy to be found."""
        return bool(np.count_nonzero(self.unpacked_texture()) >= _FEWEST_TEXTURED)


@dataclass(frozen=True, order=True)
class _Evidence:
    is_significant: bool = False
    match: float = 0.0
    mirrored: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class _Detail:
    """A volume's Laplacian on a training scan's grid, and weights that favour the places where it is small."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, voxels: Array) -> Self:
        values = scipy.ndimage.laplace(voxels)
        # Like a local variance, but one voxel on an edge barely moves it.
        power = scipy.ndimage.uniform_filter(np.sqrt(np.abs(values)), 3) ** 4
        varying = _without_border(power > _FLAT_HU**2)
        floor = np.quantile(power[varying], 0.03) if varying.any() else 1.0
        return cls(values, varying / (power + 0.1 * values**2 + np.float32(floor)))

    def evidence(self, texture: Array, spectrum: Array, mirrored: bool) -> _Evidence:
        """The weighted correlation at the best shift, less the best that remains two or three voxels from there.

        Shared anatomy, a table or an edge still correlates when moved along itself. Texture does not.
        """
        values, weights = (self.values[::-1], self.weights[::-1]) if mirrored else (self.values, self.weights)
        weighted = values * weights
        sums = scipy.fft.irfftn(spectrum.conj() * scipy.fft.rfftn(weighted), texture.shape)
        best = np.unravel_index(sums.argmax(), sums.shape)
        around = sums[np.ix_(*((at + np.arange(-3, 4)) % size for at, size in zip(best, sums.shape, strict=True)))]
        around[2:5, 2:5, 2:5] = -np.inf
        excess = float(sums[best] - around.max())
        if excess <= 0:
            return _Evidence()
        aligned = np.roll(texture, best, (0, 1, 2))
        norm = np.sqrt(np.vdot(aligned**2, weights) * np.sum(weighted * values, where=aligned != 0))
        # Neighbouring voxels are not independent. The spread of the sums over all shifts shows by how much.
        dependence = sums.std() * np.sqrt(sums.size) / (np.linalg.norm(texture) * np.linalg.norm(weighted))
        error = np.linalg.norm(aligned * weighted) * dependence
        return _Evidence(excess / float(error) >= SMALLEST_SIGNIFICANCE, excess / float(norm), mirrored)


class Match(NamedTuple):
    """The training scan, by its index, that a volume shares most texture with.

    `strength` is near 1 for the same voxels, and near 0 for another patient, however alike.
    """

    source: int
    strength: float
    mirrored: bool
    is_copy: bool


class CopySearch:
    def __init__(self, imprints: Sequence[Imprint]) -> None:
        if not imprints:
            raise ValueError("the training set is empty")
        self._imprints = imprints
        self._sketches = np.stack([imprint.sketch for imprint in imprints])

    def _candidates(self, volume: Miniature) -> list[int]:
        rows = np.concatenate([_sketches(volume, _SKETCH_SHIFT), _sketches(volume.mirrored(), _SKETCH_SHIFT)])
        blocks = np.split(self._sketches, range(1024, len(self._sketches), 1024))
        likeness = np.concatenate([(block @ rows.T).max(axis=1) for block in blocks])
        return [int(index) for index in np.argsort(-likeness, kind="stable")[:CANDIDATES]]

    def match(self, volume: Miniature) -> Match:
        detail_on = cache(lambda shape, steps: _Detail.of(resized(volume.voxels, shape, steps)))
        found = {}
        for index in self._candidates(volume):
            imprint = self._imprints[index]
            texture = imprint.unpacked_texture()
            spectrum = scipy.fft.rfftn(texture)
            details = [detail_on(imprint.shape, steps) for steps in _grid_steps(volume, imprint)]
            found[index] = max(each.evidence(texture, spectrum, mirror) for each in details for mirror in (False, True))
        source = max(found, key=found.__getitem__)
        best = found.pop(source)
        # A pattern that a scanner leaves in all of its scans is found in the other candidates as well.
        common = median(other.match for other in found.values()) if found else 0.0
        is_copy = best.is_significant and best.match >= SMALLEST_MATCH + 1.5 * common
        return Match(source, best.match, best.mirrored, is_copy)


def _grid_steps(volume: Miniature, imprint: Imprint) -> list[tuple[float, ...]]:
    """The imprint's voxel size in the volume's voxels: if a copy was stretched to its grid, and if it was cropped."""
    stretched = np.divide(volume.voxels.shape, imprint.shape)
    true_to_size = stretched * np.divide(imprint.extent_mm, volume.extent_mm)
    readings = [stretched] if np.allclose(stretched, true_to_size, rtol=1e-3) else [stretched, true_to_size]
    return [tuple(steps.tolist()) for steps in readings]


def find_copies(training: Iterable[ArrayLike], predictions: Iterable[ArrayLike]) -> list[Match]:
    """A `Match` for each prediction. The volumes are 3D, in Hounsfield units, with the left-right axis first.

    A prediction is a copy if it shares a training scan's fine texture, also when shifted, mirrored, noisy, blurred
    or resized. The share of copies is the score `Copies`; lower is better. An empty training set raises.
    """
    search = CopySearch([Imprint.of(Miniature.of(volume)) for volume in training])
    return [search.match(Miniature.of(volume)) for volume in predictions]
