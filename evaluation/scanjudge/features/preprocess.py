"""Each network's input: its block of eval_spec.yaml (`fvd`, `clip` or `fid`), and how it is made from a volume.

Slices are made one at a time, so large inputs never exist whole.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, ValidationError, WrapValidator, model_validator

from scanjudge.core.schema import Lower, NonNegative, Number, Positive, Settings
from scanjudge.core.types import Array
from scanjudge.features.volumes import FULL_HU, Volume
from scanjudge.io.grid import LPS, RAS

PLANES = ("XY", "XZ", "YZ")
BIOMED_CLIP = "hf-hub:microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224"
CTNET_SHAPE = (402, 420, 420)
AIR_HU = -1000.0
CT_CLIP_SHAPE = (240, 480, 480)  # z, x, y
_CT_CLIP_SPACING_MM = (1.5, 0.75, 0.75)
FVD_WINDOW_HU = (-1000.0, 200.0)


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("a window goes from its lower to its upper value")
    return window


def _one_complaint(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("give hu, percentiles, or a window [low, high] with low below high") from None


Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=1, le=1024)]
Window = Annotated[tuple[Number, Number], AfterValidator(_rising)]
Intensity = Annotated[Literal["hu", "percentiles"] | Window, Lower, WrapValidator(_one_complaint)]


class FvdSpec(Settings):
    backbone: Annotated[str, Lower] = "ctnet_imagenet"
    shape: tuple[Side, Side, Side] = CTNET_SHAPE  # z, x, y
    reorient: bool = True
    chunk_size: Annotated[int, Field(ge=2)] | None = None
    ridge: NonNegative = 0.0
    max_triplets: Annotated[int, Field(ge=4)] | None = None

    @model_validator(mode="after")
    def _fits_backbone(self) -> Self:
        if self.backbone == "ctnet" and (self.shape != CTNET_SHAPE or self.max_triplets):
            raise ValueError(f"the trained CT-Net takes the shape {list(CTNET_SHAPE)} only, and all of its triplets")
        if self.shape[0] % 3 or self.shape[0] < 12:
            raise ValueError("shape must start with a multiple of 3 slices, at least 12")
        return self


class ClipSpec(Settings):
    model: str = BIOMED_CLIP
    pretrained: str | None = None  # the tag, if `model` is one of open_clip's built-in names
    reorient: bool = True
    slices: Count = 16  # this and the window are for open_clip models
    window_hu: Window = (-1000.0, 400.0)
    pad_hu: Number = -1000.0  # this and the swap are for CT-CLIP
    swap_spacing: bool = False
    prompts: bool = True  # false: score image against image only
    missing_prompt: Annotated[Literal["error", "empty"], Lower] = "error"
    repeated_prompt: Annotated[Literal["error", "first", "last"], Lower] = "error"


class FidSpec(Settings):
    backbone: Annotated[str, Lower] = "inception"
    spacing_mm: Positive = 1.0
    shape: tuple[Side, Side, Side] = (512, 512, 512)  # R, A, S
    window_hu: Window = (-1000.0, 1000.0)
    scaling: Annotated[Literal["window", "min_max"], Lower] = "window"
    padding_slices: bool = False
    max_cases: Count | None = None
    slice_stride: Count = 1

    @model_validator(mode="after")
    def _fits_backbone(self) -> Self:
        if self.backbone == "squeezenet1_1" and min(self.shape) < 17:
            raise ValueError("SqueezeNet needs at least 17 voxels on each axis")
        return self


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
    depths = np.rint(resized_positions(nz, spec.slices))
    positions = depths, resized_positions(ny, height), resized_positions(nx, width)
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
    def of(cls, volume: Volume, spec: FidSpec) -> Self:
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
