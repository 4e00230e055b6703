"""Readers of one single-channel image for each case, on the grid of the case's reference."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from scanjudge.contract.rules import Expected, Files, Read, Reader, Value
from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array, spanned_axes
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.placement import Geometry, ReferenceGrid, place, read_on_grid

_LARGEST = float(np.finfo(np.float32).max)  # beyond it, squared errors could overflow


class GridReader(Reader[Value]):
    on_grid: ClassVar[bool] = True
    read_only: ClassVar[bool] = True
    content: ClassVar[str] = "image"  # what messages call it
    bytes_per_voxel: ClassVar[int] = 4

    geometry: Geometry = "strict"

    def grid(self, expected: Expected) -> ReferenceGrid:
        assert expected.grid, "an image needs a kind whose first reference is an image"
        return replace(expected.grid, geometry=self.geometry)

    def inspect(self, files: Files, expected: Expected) -> None:
        with open_image(files[0], expected.limits) as image:
            self.check_header(image.one_channel(self.content).header, expected)

    def check_header(self, header: Header, expected: Expected) -> None:
        place(header, self.grid(expected))

    def voxels(self, files: Files, expected: Expected) -> Read[Array]:
        """As (i, j, k). Only our own kernels get a stored integer type, in which 9 - 10 may be 65535."""
        values, notices = read_on_grid(files[0], self.grid(expected), expected.limits, self.content)
        return Read(as_floats(values) if expected.for_plugins else values, notices)

    def zeros(self, expected: Expected, dtype: type) -> Array:
        return as_image(np.broadcast_to(dtype(0), self.grid(expected).grid.shape))

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        if all(grid.known == "shape" for grid in grids) or self.geometry == "trust_reference":
            return ["It has the shape of the case's image."]
        if self.geometry == "resample":
            return ["Any grid will do if its header is true: it is resampled to the case's image by nearest neighbour."]
        return ["It lies on the grid of the case's image: copy that image's spacing, origin and direction."]

    def digest(self, files: Files, value: Value) -> str:
        """Of the voxels, whatever the file's format."""
        digest = hashlib.sha256()
        for plane in np.asarray(value).T:
            digest.update(plane.astype(np.float32).tobytes())
        return digest.hexdigest()[:16]

    def memory_bytes(self, expected: Expected) -> int:
        return self.bytes_per_voxel * math.prod(self.grid(expected).grid.shape)


def as_floats(values: Array) -> Array:
    """In float32 if that holds their type exactly, and otherwise in float64."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def as_image(values_ijk: Array) -> Array:
    """Read-only, and without the axis of a single slice."""
    image = values_ijk.reshape([values_ijk.shape[axis] for axis in spanned_axes(values_ijk.shape)])
    return np.broadcast_to(image, image.shape)


class Volume(GridReader[Array]):
    """Finite values, as a read-only array: (i, j, k) in nibabel's order, or (i, j) for a single slice."""

    bytes_per_voxel: ClassVar[int] = 12

    def read(self, files: Files, expected: Expected) -> Read[Array]:
        values, notices = self.voxels(files, expected)
        if not (float(values.min()) >= -_LARGEST and float(values.max()) <= _LARGEST):
            raise BadFileError("image has NaN or infinite values", fix="Give every voxel a finite value.")
        return Read(as_image(values), notices)

    def empty(self, expected: Expected) -> Array:
        return self.zeros(expected, np.float32)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        content = (
            "Each file is one image with finite values in the target's own unit, such as Hounsfield units: "
            "undo any normalisation."
        )
        return [content, *super().instructions(grids)]


class Mask(GridReader[Array]):
    """True wherever the image is not 0, with the axes of a `Volume`. A region of interest may not be empty."""

    content: ClassVar[str] = "mask"
    reads_labels: ClassVar[bool] = True

    is_region_of_interest: bool = False

    def read(self, files: Files, expected: Expected) -> Read[Array]:
        values, notices = self.voxels(files, expected)
        is_whole = values.dtype.kind != "f" or np.array_equal(values, values.round())
        if self.is_region_of_interest and not (values.min() >= 0 and values.any()):
            raise BadFileError("a region of interest is empty, or has negative or NaN values")
        if not self.is_region_of_interest and not (values.min() >= 0 and is_whole):
            raise BadFileError("a mask should hold 0 and positive whole numbers", fix="Threshold it first.")
        return Read(as_image(values != 0), notices)

    def empty(self, expected: Expected) -> Array:
        return self.zeros(expected, np.bool_)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        return [
            "Each file is one mask: 0 for background, and a positive whole number inside.",
            *super().instructions(grids),
        ]
