"""From the arguments of `update` to single cases, each with its grid."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, UsageError
from scanjudge.core.types import Array
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid, size_text
from scanjudge.metrics.geometry.masks import MAX_AXIS

Tensor = Any  # an array, or a tensor of a library that is not imported
_SHAPES = (
    "A batch is (n, channels, x, y) or (n, channels, x, y, z), or a list of its cases. Add a missing axis with "
    "`[None]` for the batch or `[:, None]` for the channel, and take the argmax with `keepdim=True`."
)


@dataclass(frozen=True)
class Image:
    """One side of one case."""

    channels: Tensor  # (channel, x, y) or (channel, x, y, z), still on its device
    affine: Array | None = None  # a MetaTensor's
    lost_its_affine: bool = False  # it has one, which was made for other voxels

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.channels.shape[1:])

    @property
    def steps_mm(self) -> Array | None:
        """The column n is the step along the axis n."""
        ndim = len(self.shape)
        return None if self.affine is None else np.vstack([self.affine[:-1, :ndim], np.zeros(ndim)])[:3]

    def array(self) -> Array:
        """Only now does the case leave its device."""
        return as_array(self.channels)


def as_array(tensor: Tensor) -> Array:
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    tensor = tensor.detach().cpu()
    if str(tensor.dtype).startswith(("torch.bfloat", "torch.float8")):  # NumPy has no such types
        tensor = tensor.float()
    return np.asarray(tensor.numpy())


def images(batch: Tensor | Sequence[Tensor], role: str) -> list[Image]:
    if isinstance(batch, list | tuple):
        return [image for case in batch for image in _images(_plain(case, role, (3, 4))[None], case)]
    return _images(_plain(batch, role, (4, 5)), batch)


def _plain(tensor: Tensor, role: str, axes: tuple[int, int]) -> Tensor:
    if not hasattr(tensor, "shape"):
        raise UsageError(f"{role} must hold arrays or tensors, got {type(tensor).__name__}. For files, use `evaluate`.")
    if getattr(tensor, "is_meta", False):
        raise UsageError(f"{role} is on the device `meta`, and so holds no values.")
    if hasattr(tensor, "to_dense") and "sparse" in str(tensor.layout):
        tensor = tensor.to_dense()
    shape = tuple(tensor.shape)
    if len(shape) not in axes or not all(0 < size <= MAX_AXIS for size in shape[1:]):
        raise UsageError(f"{role} has the shape {shape}. {_SHAPES}")
    return tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor


def _images(cases: Tensor, given: Tensor) -> list[Image]:
    """With the affines of what was `given`, if that is a MetaTensor."""
    if not (hasattr(given, "affine") and hasattr(given, "applied_operations")):
        return [Image(case) for case in cases]
    if given.affine.ndim < 2:  # `decollate_batch` has taken a single affine for a batch
        return [Image(case, lost_its_affine=True) for case in cases]
    side = given.affine.shape[-1]
    affines = as_array(given.affine).astype(float).reshape(-1, side, side)
    if (affines == np.eye(side)).all() and "original_affine" not in given.meta:  # made from no file, or a picture
        return [Image(case) for case in cases]
    # `torch.stack` and `torch.cat` keep the first case's affine only.
    if len(affines) != len(cases) or _is_transposed(given) or not _fits_its_affine(given, tuple(cases.shape[2:])):
        return [Image(case, lost_its_affine=True) for case in cases]
    return [Image(case, affine) for case, affine in zip(cases, affines, strict=True)]


def _is_transposed(tensor: Tensor) -> bool:
    """By MONAI's `Transposed`, or by `permute` after a DataLoader, whose batches have their axes in memory's order."""
    of_cases = [done if isinstance(done, list) else [done] for done in tensor.applied_operations]
    if any(isinstance(step, dict) and step.get("class") == "Transposed" for done in of_cases for step in done):
        return True
    strides = [stride for stride, size in zip(tensor.stride()[2:], tensor.shape[2:], strict=True) if size > 1]
    return bool(tensor.is_batch) and strides != sorted(strides, reverse=True)


def _fits_its_affine(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    """MONAI's transforms keep the affine up to date. Torch's slicing, `permute` and `interpolate` do not."""
    axes = tensor.affine.shape[-1] - 1
    as_loaded = np.atleast_2d(as_array(tensor.meta.get("spatial_shape", shape)))
    if axes < len(shape) or len(shape) < min(axes, (as_loaded[0] > 1).sum()):
        return False
    is_as_loaded = [size for size in as_loaded[0] if size > 1] == [size for size in shape if size > 1]
    # A batch has a list of operations for each case, or the text "none".
    return is_as_loaded or any(done and not isinstance(done, str) for done in tensor.applied_operations)


def spacings(spacing_mm: object, cases: int, ndim: int) -> Array:
    """A row for each case."""
    forms = f"Give one positive number, one for each of the {ndim} axes, or such a row for each of the {cases} cases."
    try:
        given = as_array([*map(as_array, spacing_mm)] if isinstance(spacing_mm, list | tuple) else spacing_mm)
        given = given.astype(float)
    except (TypeError, ValueError):
        raise UsageError(f"spacing_mm is {spacing_mm!r:.100}. {forms}") from None
    if ndim == 2 and given.shape in ((3,), (cases, 3)):
        forms += " A batch of four axes is 2D; if these are volumes, add the channels' axis with `[:, None]`."
    if given.shape not in ((), (1,), (ndim,), (cases, ndim)) or not np.all((given > 0) & np.isfinite(given)):
        raise UsageError(f"spacing_mm is {given.tolist()!r:.100}. {forms}")
    is_list_of_tensors = isinstance(spacing_mm, list | tuple) and hasattr(spacing_mm[0], "detach")
    if is_list_of_tensors and given.shape == (ndim, ndim) and (given != given.T).any():
        raise UsageError(
            f"spacing_mm is a list of {ndim} tensors, which could each be a case or, from a DataLoader, an axis. Join "
            "cases with `torch.stack(spacing)`, and axes with `torch.stack(spacing, dim=1)`."
        )
    return np.broadcast_to(given, (cases, ndim))


def grid_of(sides: dict[str, Image], spacing_mm: Array | None, *, trust_reference: bool) -> Grid:
    """The reference's, which the other `sides` must share. Without any spacing, it is a picture's."""
    reference = sides["reference"]
    for role, side in sides.items():
        if side.shape != reference.shape:
            shapes = f"{tuple(side.channels.shape)} against {tuple(reference.channels.shape)}"
            fix = "Both need a channel axis, as `argmax(1, keepdim=True)` leaves it, and then the same grid."
            raise BadFileError(f"the {role}'s shape is not the reference's", shapes, fix)
    ndim = len(reference.shape)
    x, y, z = (*reference.shape, 1)[:3]
    stated = [steps for side in sides.values() if (steps := side.steps_mm) is not None]
    if reference.lost_its_affine:  # a model's output inherits the same one
        stated = []
    if not (trust_reference or all(_are_alike(steps, stated[0]) for steps in stated)):
        fix = 'Bring them onto one grid, as `Invertd` does, or set geometry="trust_reference".'
        raise BadFileError("the MetaTensors' affines differ in spacing or orientation", fix=fix)
    if stated:
        stated_mm = np.linalg.norm(stated[0], axis=0)
        if spacing_mm is not None and not np.allclose(spacing_mm, stated_mm, rtol=RELATIVE_TOLERANCE, atol=0):
            sizes = f"{size_text(spacing_mm)} against {size_text(stated_mm)} mm"
            fix = "Leave out spacing_mm or, if the affine is out of date, pass `tensor.as_tensor()`."
            raise BadFileError("spacing_mm contradicts the MetaTensor's affine", sizes, fix)
        if ndim == 3 and reference.affine is not None:
            return Grid.placed((x, y, z), ndim, stated[0], reference.affine[:3, 3])
        spacing_mm = stated_mm
    if spacing_mm is None:
        return Grid((x, y, z), ndim)
    return replace(Grid.placed((x, y, z), ndim, np.diag([*spacing_mm, 1][:3]), np.zeros(3)), known="spacing")


def _are_alike(steps: Array, other: Array) -> bool:
    return bool(np.all(np.abs(steps - other) <= RELATIVE_TOLERANCE * np.linalg.norm(other, axis=0)))


def names(cases: object, expected: int) -> list[str]:
    listed = cases.tolist() if hasattr(cases, "tolist") else cases
    if not isinstance(listed, Iterable) or isinstance(listed, str):
        listed = [listed]
    found = [str(name.item() if hasattr(name, "item") else name) for name in listed]
    if len(found) != expected or not all(found):
        raise UsageError(f"cases must have a name for each of the batch's {expected} cases, got {found!r:.100}.")
    return found
