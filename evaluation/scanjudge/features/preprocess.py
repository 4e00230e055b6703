"""From a volume to each network's input. Slices are made one at a time, so large inputs never exist whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array
from scanjudge.features.settings import ClipSpec, FidSpec, FvdSpec
from scanjudge.features.volumes import FULL_HU, Volume
from scanjudge.io.grid import LPS, RAS

AIR_HU = -1000.0
CT_CLIP_SHAPE = (240, 480, 480)  # z, x, y
_CT_CLIP_SPACING_MM = (1.5, 0.75, 0.75)
FVD_WINDOW_HU = (-1000.0, 200.0)


def resized_positions(old: int, new: int) -> Array:
    """Where each of `new` samples lies among `old`, outer edges aligned; in float32, as torch computes it."""
    return (np.arange(new, dtype=np.float32) + np.float32(0.5)) * (np.float32(old) / np.float32(new)) - np.float32(0.5)


def _neighbours(positions: Array, size: int) -> tuple[Array, Array, Array]:
    positions = np.clip(positions, 0, size - 1)
    below = positions.astype(np.intp)
    return below, np.minimum(below + 1, size - 1), (positions - below).astype(np.float32)


def _blend(low: Array, high: Array, weight: Array) -> Array:
    """In place in `high`. Equal inputs stay exactly equal, so that identical slices can be recognised."""
    high -= low
    high *= weight
    high += low
    return high


def resampled(array: Array, positions: Sequence[Array], clip: tuple[float, float] | None = None) -> Iterator[Array]:
    """Trilinear samples at the given positions on each axis, as float32 slices along the first. Clips first."""
    depth, rows, columns = (_neighbours(at, size) for at, size in zip(positions, array.shape, strict=True))
    for below, above, weight in zip(*depth, strict=True):
        low, high = (np.array(array[index], np.float32, order="C") for index in (below, above))
        if clip:
            np.clip(low, *clip, out=low)
            np.clip(high, *clip, out=high)
        image = _blend(low, high, weight)
        image = _blend(image[rows[0]], image[rows[1]], rows[2][:, None])
        yield _blend(image.take(columns[0], axis=1), image.take(columns[1], axis=1), columns[2])


def fvd_images(volume: Volume, spec: FvdSpec, window_hu: tuple[float, float] = FVD_WINDOW_HU) -> Iterator[Array]:
    """Triplets of axial slices as (3, x, y), with the window mapped to [0, 1]."""
    array_zyx = (volume.oriented(LPS) if spec.reorient else volume).hu_ijk.T
    (z, x, y), (low, high) = spec.shape, window_hu
    depths, rows, columns = map(resized_positions, array_zyx.shape, (z, y, x))
    if spec.max_triplets and spec.max_triplets < z // 3:
        evenly_spaced = np.rint(resized_positions(z // 3, spec.max_triplets)).astype(np.intp)
        depths = depths.reshape(-1, 3)[evenly_spaced].ravel()
    slices = resampled(array_zyx, (depths, rows, columns), FULL_HU)
    for triplet in zip(slices, slices, slices, strict=True):
        yield (np.clip(np.stack(triplet).transpose(0, 2, 1), low, high) - low) / (high - low)


def _centred(size: int, target: int, first_kept: int) -> tuple[slice, slice]:
    """Which samples survive being padded or cropped to `target`, and where they land."""
    if size >= target:
        return slice(first_kept, first_kept + target), slice(0, target)
    before = (target - size) // 2
    return slice(0, size), slice(before, before + size)


def ct_clip_volume(volume: Volume, spec: ClipSpec) -> Array:
    """CT-CLIP's input as (z, x, y), in thousands of HU."""
    volume = volume.oriented(LPS) if spec.reorient else volume
    sx, sy, sz = volume.spacing_mm if spec.reorient else volume.grid.spacing_mm
    array_zyx, positions, places = volume.hu_ijk.T, [], []
    steps_zyx = (sz, sx, sy) if spec.swap_spacing else (sz, sy, sx)
    for size, step, new_step, target in zip(
        array_zyx.shape, steps_zyx, _CT_CLIP_SPACING_MM, CT_CLIP_SHAPE, strict=True
    ):
        new = max(1, round(size * (step / new_step)))
        kept, place = _centred(new, target, (new - target + 1) // 2)
        positions.append(resized_positions(size, new)[kept])
        places.append(place)
    result = np.full(CT_CLIP_SHAPE, spec.pad_hu, np.float32)
    for target_slice, image in zip(result[places[0]], resampled(array_zyx, positions, FULL_HU), strict=True):
        target_slice[places[2], places[1]] = image.T
    result /= 1000
    return result


def axial_pictures(volume: Volume, spec: ClipSpec) -> Iterator[Array]:
    """Evenly spaced axial slices in [0, 1] as (1, n, n): square pixels, anterior up, padded with air."""
    volume = volume.oriented(LPS) if spec.reorient else volume
    (nx, ny, nz), (sx, sy, _), (low, high) = volume.grid.shape, volume.spacing_mm, spec.window_hu
    side = max(nx, ny)
    width, height = (max(1, round(side * extent / max(nx * sx, ny * sy))) for extent in (nx * sx, ny * sy))
    positions = [
        np.rint(resized_positions(nz, spec.slices)),
        resized_positions(ny, height),
        resized_positions(nx, width),
    ]
    for image in resampled(volume.hu_ijk.T, positions, spec.window_hu):
        picture = np.zeros((1, side, side), np.float32)
        picture[0, _centred(height, side, 0)[1], _centred(width, side, 0)[1]] = (image - low) / (high - low)
        yield picture


@dataclass(frozen=True)
class FidVolume:
    """The scan, resampled and windowed, and its place in the padded target grid. Axes are R, A, S."""

    inside_hu: Array
    places: tuple[slice, ...]
    spec: FidSpec

    @classmethod
    def of(cls, volume: Volume, spec: FidSpec) -> FidVolume:
        volume = volume.oriented(RAS)
        positions, places = [], []
        for size, step, target in zip(volume.grid.shape, volume.spacing_mm, spec.shape, strict=True):
            new = round((size - 1) * step / spec.spacing_mm + 1)
            kept, place = _centred(new, target, new // 2 - target // 2)
            positions.append(np.arange(kept.start, kept.stop) * (spec.spacing_mm / step))  # first centres coincide
            places.append(place)
        inside = np.empty([len(at) for at in positions[::-1]], np.float32)
        for target_slice, image in zip(inside, resampled(volume.hu_ijk.T, positions[::-1]), strict=True):
            np.clip(image, *spec.window_hu, out=target_slice)
        return cls(inside.T, tuple(places), spec)

    @property
    def pad_hu(self) -> float:
        return float(np.clip(AIR_HU, *self.spec.window_hu))

    def range_hu(self) -> tuple[float, float]:
        if self.spec.scaling == "window":
            return self.spec.window_hu
        padding = [self.pad_hu] if self.inside_hu.shape != self.spec.shape else []
        ends = [float(self.inside_hu.min()), float(self.inside_hu.max()), *padding]
        return min(ends), max(ends)

    def images(self, plane: str) -> Iterator[Array]:
        """The plane's slices in [0, 1], as (1, rows, columns)."""
        axis = {"YZ": 0, "XZ": 1, "XY": 2}[plane]
        (low, high), place = self.range_hu(), self.places[axis]
        size = [n for a, n in enumerate(self.spec.shape) if a != axis]
        window = tuple(p for a, p in enumerate(self.places) if a != axis)
        indices = range(self.spec.shape[axis]) if self.spec.padding_slices else range(place.start, place.stop)
        stack = np.moveaxis(self.inside_hu, axis, 0)
        for index in indices[(len(indices) - 1) % self.spec.slice_stride // 2 :: self.spec.slice_stride]:
            image = np.full(size, self.pad_hu, np.float32)
            if place.start <= index < place.stop:
                image[window] = stack[index - place.start]
            image -= low
            image /= high - low + 1e-10
            yield image[None]
