"""The reader of a displacement field on the grid of the case's reference."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from scanjudge.contract.rules import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, count
from scanjudge.core.types import Array
from scanjudge.io.arrays import Npz, npy_header, read_npy
from scanjudge.io.grid import LPS_TO_RAS, Grid, size_text
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.names import split_name
from scanjudge.io.placement import Placement, ReferenceGrid, place

FieldUnits = Literal["voxels", "mm", "by_file"]
_FARTHEST = 1e9
_AS_VECTORS = "an ITK vector image in millimetres on the fixed image's grid, as ANTs and elastix write it"
_AS_ARRAY = "an array (i, j, k, 3) in voxels along the fixed image's axes, saved with nibabel or numpy.savez"
_FORMS = {
    None: _AS_VECTORS,
    "mm": f"{_AS_VECTORS}, or an array (i, j, k, 3) of such LPS millimetres",
    "voxels": _AS_ARRAY,
    "by_file": f"{_AS_VECTORS}, or {_AS_ARRAY}",
}


class Displacements(NamedTuple):
    """Fixed voxel p corresponds to p + `voxels_ijk[p]`, a read-only float32 array (i, j, k, 3) in fixed voxels.

    If `is_physical`, that is a point in space. Otherwise it is an index into the moving image.
    """

    voxels_ijk: Array
    is_physical: bool


def steps_of(grid: Grid) -> Array:
    """The grid's affine. For a single slice it leaves k alone, and has only the first two coordinates."""
    affine = grid.affine
    if grid.shape[2] == 1:
        affine[2], affine[:, 2] = (0, 0, 1, 0), (0, 0, 1, 0)
    return affine


def components_of(grid: Grid) -> int:
    return 2 if grid.shape[2] == 1 else 3


class DisplacementField(Reader[Displacements]):
    """A vector image shows that it is in millimetres. What a plain array is in, only `units` can say."""

    on_grid: ClassVar[bool] = True
    read_only: ClassVar[bool] = True

    units: FieldUnits | None = None

    def inspect(self, files: Files, expected: Expected) -> None:
        suffix, grid = split_name(files[0].name)[1], _grid(expected)
        if suffix in (".mgz", ".mgh"):
            raise BadFileError("FreeSurfer's warps do not follow ITK's convention", fix=self._fix)
        if suffix == ".npy":
            with files[0].open() as file:
                self._check_array(npy_header(file)[0], grid)
        elif suffix != ".npz":
            with open_image(files[0], expected.limits) as image:
                self._placement(image.header, grid)

    def read(self, files: Files, expected: Expected) -> Read[Displacements]:
        grid = _grid(expected)
        placement, axes = Placement(grid), self._plain_axes
        if split_name(files[0].name)[1] in (".npy", ".npz"):
            components = _components_first(self._array(files, grid), grid)
        else:
            with open_image(files[0], expected.limits) as image:
                header = image.header
                found = self._placement(header, grid)
                stored = image.scaled(image.stored())
            if found:
                components, placement, axes = stored, found, header.vector_axes or axes
            else:
                components = _components_first(np.moveaxis(stored, 0, -1).reshape(_array_shape(header)), grid)
        field = _packed(components, placement)
        if not (field.min() >= -_FARTHEST and field.max() <= _FARTHEST):
            if np.isfinite(components).all():
                raise BadFileError("a displacement leads far outside any image", f"above {_FARTHEST:g}", self._fix)
            raise BadFileError("field has NaN or infinite values", fix="Give every voxel a finite displacement.")
        if axes:
            _to_voxels(field, grid, LPS_TO_RAS if axes == "lps" else np.eye(3))
        field.flags.writeable = False
        return Read(Displacements(field.T, is_physical=bool(axes)), placement.notices)

    @property
    def _plain_axes(self) -> str | None:
        """Along which axes of space a plain array's components run, if not along its own."""
        return "lps" if self.units == "mm" else None

    @property
    def _fix(self) -> str:
        return f"Send {_FORMS[self.units]}."

    def _array(self, files: Files, grid: Grid) -> Array:
        if split_name(files[0].name)[1] == ".npy":
            with files[0].open() as file:
                return read_npy(file, lambda shape: self._check_array(shape, grid))
        archive = Npz(files[0], max_bytes=25 * math.prod(grid.shape) + (1 << 20))
        if len(archive.names) != 1:
            raise BadFileError("an .npz file should hold one array", count(len(archive.names), "array"), self._fix)
        return archive.read(archive.names[0], lambda shape: self._check_array(shape, grid))

    def _check_array(self, shape: tuple[int, ...], grid: Grid) -> None:
        wanted = _wanted_shape(grid)
        if _spanned(shape) not in (wanted, (wanted[-1], *wanted[:-1])):
            detail = f"found {size_text(shape)}; expected {size_text(wanted)}"
            raise BadFileError("field does not have a vector for each voxel of the fixed image", detail, self._fix)
        if self.units is None:
            fix = f"Set `field_units` in eval_spec.yaml to voxels or mm, or send {_AS_VECTORS}."
            raise BadFileError("a plain array does not show whether it is in voxels or millimetres", fix=fix)
        if self._plain_axes:
            self._require_position(grid)

    def _require_position(self, grid: Grid) -> None:
        if grid.known != "position" or abs(np.linalg.det(steps_of(grid))) < 1e-3 * math.prod(grid.spacing_mm):
            raise BadFileError("the fixed image has no orientation to relate millimetres to", fix=f"Send {_AS_ARRAY}.")

    def _placement(self, header: Header, grid: Grid) -> Placement | None:
        """None for an array in voxels, whose header means nothing."""
        if header.vector_axes is None:
            if not self._plain_axes or header.channels != components_of(grid):
                self._check_array(_array_shape(header), grid)
                if header.format != "nifti" and _array_shape(header) != _wanted_shape(grid):
                    # SimpleITK reverses an array's axes, which a cube's shape would not show.
                    fix = "Save it with SimpleITK's GetImageFromArray(field.T, isVector=False)."
                    raise BadFileError("the image has its components first, so its axes may be reversed", fix=fix)
                return None
        elif header.vector_axes == "unclear":
            raise BadFileError("the header's vectors do not follow ITK's convention", fix=self._fix)
        elif self.units == "voxels":
            cause = "file is a vector image, which by convention holds millimetres, but the task takes voxels"
            raise BadFileError(cause, fix=self._fix)
        if header.channels != components_of(grid):
            detail = f"found {header.channels} components; expected {components_of(grid)}"
            raise BadFileError("field's vectors have the wrong length", detail, self._fix)
        self._require_position(grid)
        return place(header, ReferenceGrid(grid))

    def empty(self, expected: Expected) -> Displacements:
        field = np.zeros((3, *_grid(expected).shape[::-1]), np.float32)
        field.flags.writeable = False
        return Displacements(field.T, is_physical=self.units in (None, "mm"))

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        return [
            f"Each file is one displacement field with finite values: {_FORMS[self.units]}.",
            "It leads from the fixed image to the moving one: fixed point p corresponds to p + u(p). "
            "It includes any rigid or affine step.",
        ]

    def memory_bytes(self, expected: Expected) -> int:
        return 48 * math.prod(_grid(expected).shape)


def _grid(expected: Expected) -> Grid:
    assert expected.grid, "a field needs a kind whose first reference is an image"
    return expected.grid.grid


def _spanned(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _wanted_shape(grid: Grid) -> tuple[int, ...]:
    return (*_spanned(grid.shape), components_of(grid))


def _array_shape(header: Header) -> tuple[int, ...]:
    return _spanned((*header.grid.shape, header.channels))


def _components_first(array: Array, grid: Grid) -> Array:
    """(component, i, j, k), from an array that has them last or first."""
    array = array.squeeze()
    if array.shape == _wanted_shape(grid):
        array = np.moveaxis(array, -1, 0)
    return array.reshape(-1, *grid.shape)


def _packed(components: Array, placement: Placement) -> Array:
    """Contiguous float32 (3, k, j, i). A float32 NIfTI file already is, and needs no copy."""
    as_stored = components.transpose(0, 3, 2, 1)
    is_packed = as_stored.dtype == np.float32 and as_stored.flags.c_contiguous and as_stored.flags.writeable
    if is_packed and len(components) == 3 and placement.keeps_file_order:
        return as_stored
    field = np.zeros((3, *placement.grid.shape[::-1]), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for target, component in zip(field, components, strict=False):
            target[...] = placement.apply(component).T
    return field


def _to_voxels(field: Array, grid: Grid, to_ras: Array) -> None:
    """In place, from millimetres."""
    matrix = np.linalg.solve(steps_of(grid)[:3, :3], to_ras)
    for plane in field.swapaxes(0, 1):
        plane[...] = np.tensordot(matrix, plane, axes=1)
