"""Reads a CT volume, and refuses what is not one in Hounsfield units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import BadFileError, count
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid, size_text
from scanjudge.io.images import Image, open_image
from scanjudge.io.source import Source

EXTENT_MM = (10.0, 2500.0)  # from a small specimen to a tall body
_DARKEST_HU = -100  # any CT has air, lung or fat below this
_PLAUSIBLE_HU = 4096
_TO_HU = "Convert the volume to Hounsfield units, with air at -1000."
_HISTOGRAM_HU = (-1125.0, 1125.0)
HISTOGRAM_EDGES_HU = np.linspace(*_HISTOGRAM_HU, 46)


@dataclass(frozen=True)
class Volume:
    hu_ijk: Array
    grid: Grid

    def oriented(self, directions: tuple[tuple[int, int, int], ...]) -> Volume:
        """The axes permuted and flipped towards `directions`, without interpolation."""
        order = self.grid.nearest_order(directions)
        return Volume(order.apply(self.hu_ijk), self.grid.reordered(order))

    @property
    def spacing_mm(self) -> Array:
        """As NIfTI would store it, so that the file format cannot tip a rounded size."""
        return np.array(self.grid.spacing_mm, np.float32).astype(np.float64)

    def histogram(self) -> Array:
        sample = np.clip(self.hu_ijk[::2, ::2, ::2], *_HISTOGRAM_HU)
        shares: Array = np.histogram(sample, len(HISTOGRAM_EDGES_HU) - 1, _HISTOGRAM_HU)[0] / sample.size
        return shares


def check_header(image: Image) -> None:
    image.require_one_channel("volume")
    grid = image.header.grid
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


def read_volume(source: Source, limits: Limits, check_hounsfield: bool = True) -> Volume:
    with open_image(source, limits) as image:
        check_header(image)
        hu = image.scaled(image.stored()[0])
    low, high = float(hu.min()), float(hu.max())
    if not -1e30 < low <= high < 1e30:
        with np.errstate(invalid="ignore"):
            voxels = count(int(np.count_nonzero(~(np.abs(hu) < 1e30))), "voxel")
        raise BadFileError("volume holds NaN or infinite values", voxels, "Write a Hounsfield value in every voxel.")
    if check_hounsfield:
        detail = f"values run from {low:.4g} to {high:.4g}"
        if low >= -1.5 and high <= 1.5:
            raise BadFileError("volume is scaled to [0, 1] or [-1, 1], not in Hounsfield units", detail, _TO_HU)
        sample = hu[::2, ::2, ::2] if max(-low, high) > _PLAUSIBLE_HU else np.zeros(1)
        if low > _DARKEST_HU or np.mean((sample < -_PLAUSIBLE_HU) | (sample > _PLAUSIBLE_HU)) > 0.6:
            raise BadFileError("volume is not in Hounsfield units", detail, _TO_HU)
    return Volume(hu, image.header.grid)
