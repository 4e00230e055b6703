"""Reads a volume onto the Hounsfield scale, and refuses what cannot be scored."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, count
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.io.grid import LPS, Grid, size_text
from scanjudge.io.images import Image, open_image
from scanjudge.io.source import Source
from scanjudge.metrics.resize import Miniature

EXTENT_MM = (10.0, 2500.0)  # from a small specimen to a tall body
FULL_HU = (-1000.0, 1000.0)  # what the networks can tell apart; any other `intensity` is mapped onto it
_PERCENTILES = (0.5, 99.5)  # as in VLM3D's MR track
_SLIVER = 0.05  # of the window: a reference that spans less looks blank
_SATURATED = 0.01  # of a reference's span: a window that covers less leaves only black and white
_SAMPLE_VOXELS = 1 << 21
_DARKEST_HU = -100  # any CT has air, lung or fat below this
_PLAUSIBLE_HU = 4096
_TO_HU = "Convert the volume to Hounsfield units, with air at -1000."
_SET_INTENSITY = "Set `intensity` to the range of the values, such as [0, 1], or to `percentiles` for MRI."
_AS_SIMPLEITK = Finding.general(
    "header can be read in two ways; SimpleITK's is used, as by the official evaluator", fix="Save it with SimpleITK."
)
_HISTOGRAM_HU = (-1125.0, 1125.0)
HISTOGRAM_EDGES_HU = np.linspace(*_HISTOGRAM_HU, 46)


@dataclass(frozen=True)
class Volume:
    hu_ijk: Array
    grid: Grid
    notices: tuple[Finding, ...] = ()  # about its header and its scale

    def oriented(self, directions: tuple[tuple[int, int, int], ...]) -> Self:
        """The axes permuted and flipped towards `directions`, without interpolation."""
        order = self.grid.nearest_order(directions)
        return replace(self, hu_ijk=order.apply(self.hu_ijk), grid=self.grid.reordered(order))

    @property
    def spacing_mm(self) -> Array:
        """As NIfTI would store it, so that the file format cannot tip a rounded size."""
        return np.array(self.grid.spacing_mm, np.float32).astype(np.float64)

    def histogram(self) -> Array:
        sample = np.clip(self.hu_ijk[::2, ::2, ::2], *_HISTOGRAM_HU)
        shares: Array = np.histogram(sample, len(HISTOGRAM_EDGES_HU) - 1, _HISTOGRAM_HU)[0] / sample.size
        return shares

    def digest(self) -> str:
        """The same for equal voxels, whatever their file format, number type, axis order or spacing."""
        hu_zyx = self.oriented(LPS).hu_ijk.T
        digest = hashlib.sha256(repr(hu_zyx.shape).encode())
        for axial in hu_zyx:
            digest.update((np.ascontiguousarray(axial, np.float32) + 0.0).data)  # adding 0.0 turns -0.0 into 0.0
        return digest.hexdigest()

    def miniature(self) -> Miniature:
        upright = self.oriented(LPS)
        return Miniature.of(upright.hu_ijk, upright.spacing_mm.tolist())


@dataclass(frozen=True)
class Reading:
    """How a file or an array becomes a `Volume`. Its methods raise `BadFileError`.

    Under a window or `percentiles`, that range is mapped onto `FULL_HU` and values beyond it are clipped.
    """

    intensity: Literal["hu", "percentiles"] | tuple[float, float] = "hu"
    check_hounsfield: bool = True
    as_simpleitk: bool = False  # where a header can be read in two ways

    def grid(self, image: Image) -> Grid:
        image.require_one_channel("volume")
        grid = image.header.simpleitk_grid() if self.as_simpleitk else image.header.grid
        _check_grid(grid)
        return grid

    def from_file(self, source: Source, limits: Limits, *, is_reference: bool = False) -> Volume:
        with open_image(source, limits) as image:
            grid = self.grid(image)
            values = image.scaled(image.stored()[0])
        notices = image.header.notices if grid == image.header.grid else (_AS_SIMPLEITK,)
        volume = self.from_array(values, grid, is_reference=is_reference)
        return replace(volume, notices=(*notices, *volume.notices))

    def from_array(self, values_ijk: Array, grid: Grid, *, is_reference: bool = False) -> Volume:
        _check_grid(grid)
        low, high = _finite_range(values_ijk)
        if self.intensity == "percentiles":
            if is_reference and low == high:
                raise BadFileError("volume has the same value in every voxel", f"{low:.4g}")
            lower, upper = np.percentile(values_ijk.astype(np.float32), _PERCENTILES, overwrite_input=True).tolist()
            window = (lower, upper) if lower < upper else (low, high)  # the latter where nearly all voxels are equal
            return Volume(_onto_hu(values_ijk, window), grid)
        if self.intensity == "hu" and self.check_hounsfield:
            _check_hounsfield(values_ijk, low, high, is_reference)
        misfit = _misfit(values_ijk, FULL_HU if self.intensity == "hu" else self.intensity)
        if misfit and is_reference:  # against a reference that looks blank, a blank prediction would look perfect
            raise BadFileError(misfit.cause, misfit.detail, _SET_INTENSITY)
        hu = values_ijk if self.intensity == "hu" else _onto_hu(values_ijk, self.intensity)
        return Volume(hu, grid, (misfit,) if misfit else ())


def _check_grid(grid: Grid) -> None:
    if min(grid.shape) < 2:
        raise BadFileError("image is not a 3D volume", size_text(grid.shape), "Save the whole volume in one file.")
    if grid.known != "position":
        raise BadFileError(
            "header has no orientation, so the grid is unknown", fix="Save it with spacing and direction."
        )
    extent_mm = np.multiply(grid.shape, grid.spacing_mm)
    if extent_mm.min() < EXTENT_MM[0] or extent_mm.max() > EXTENT_MM[1]:
        detail = f"{size_text(grid.shape)} voxels of {size_text(grid.spacing_mm)} mm span {size_text(extent_mm)} mm"
        raise BadFileError("spacing gives the volume an absurd size", detail, "Write the voxel spacing in millimetres.")


def _finite_range(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not -1e30 < low <= high < 1e30:
        with np.errstate(invalid="ignore"):
            voxels = count(int(np.count_nonzero(~(np.abs(values) < np.float64(1e30)))), "voxel")
        raise BadFileError("volume holds NaN or infinite values", voxels, "Write a number in every voxel.")
    return low, high


def _check_hounsfield(values: Array, low: float, high: float, is_reference: bool) -> None:
    sample = values[::2, ::2, ::2] if max(-low, high) > _PLAUSIBLE_HU else np.zeros(1)
    if low >= -1.5 and high <= 1.5:
        cause = "volume is scaled to [0, 1] or [-1, 1], not in Hounsfield units"
    elif low > _DARKEST_HU or np.mean((sample < -_PLAUSIBLE_HU) | (sample > _PLAUSIBLE_HU)) > 0.6:
        cause = "volume is not in Hounsfield units"
    else:
        return
    detail = f"values run from {low:.4g} to {high:.4g}"
    if is_reference:
        raise BadFileError(f"{cause}, which the setting `intensity: hu` expects", detail, _SET_INTENSITY)
    raise BadFileError(cause, detail, _TO_HU)


def _misfit(values: Array, window: tuple[float, float]) -> Finding | None:
    step = max(1, round((values.size / _SAMPLE_VOXELS) ** (1 / 3)))
    low, high = np.percentile(values[::step, ::step, ::step].astype(np.float32), (0.1, 99.9))  # stray voxels aside
    width = window[1] - window[0]
    if min(high, window[1]) - max(low, window[0]) < _SLIVER * width:
        cause = "volume fills only a sliver of the window that the setting `intensity` gives the networks"
    elif width < _SATURATED * (high - low):
        cause = "the window that the setting `intensity` gives the networks holds only a sliver of the volume's values"
    else:
        return None
    detail = f"values run from {low:.4g} to {high:.4g}, the window from {window[0]:g} to {window[1]:g}"
    return Finding.general(cause, detail, "Write the volume on the references' scale.")


def _onto_hu(values: Array, window: tuple[float, float]) -> Array:
    """An empty window gives air throughout."""
    low, high = window
    hu = values.astype(np.float32)
    np.clip(hu, low, high, out=hu)
    hu -= low
    hu /= high - low or 1.0
    hu *= FULL_HU[1] - FULL_HU[0]
    hu += FULL_HU[0]
    return hu
