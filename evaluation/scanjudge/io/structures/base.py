"""What a SEG and an RTSTRUCT have in common: named structures, which lie at places in the patient."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.grid import LPS_TO_RAS, Grid
from scanjudge.io.placement import ReferenceGrid

SLACK_VOXELS = 0.1  # DICOM's positions are text, often with one or two decimals
SAME_SCAN = "Make it on the scan that the reference was made on."
Found = TypeVar("Found")


class Structure(NamedTuple):
    name: str  # empty if the file gives none
    number: int

    def __str__(self) -> str:
        return f"structure {self.name!r}" if self.name else f"structure number {self.number}"


@dataclass(frozen=True)
class StructureNames:
    """By number. As they are written, they may have the patient's name in them."""

    without_patient: Mapping[int, str]
    _as_written: Mapping[int, str] = field(repr=False)

    def without(self, numbers: Collection[int]) -> Self:
        kept = {number: name for number, name in self.without_patient.items() if number not in numbers}
        return replace(self, without_patient=kept)

    def keeping(self, is_known: Callable[[str], object]) -> list[Structure]:
        """A name that the task has anyway is left whole, as `Femur_Head_L` is for a patient called Head."""
        whole = {number: name for number, name in self._as_written.items() if name and is_known(name)}
        return [Structure(whole.get(number, name), number) for number, name in self.without_patient.items()]


@dataclass(frozen=True, eq=False)
class StructureSet(ABC):
    """A SEG's `grid` is the smallest that holds its frames, so it lacks the empty slices at the scan's two ends."""

    format: ClassVar[str]

    names: StructureNames
    frame_of_reference: str  # as in a `Header`
    series: frozenset[str]  # those that it says it was made on, as `dicom.series_of` gives them
    grid: Grid | None

    @property
    def structures(self) -> tuple[Structure, ...]:
        return tuple(Structure(name, number) for number, name in self.names.without_patient.items())

    @property
    def extent(self) -> Grid | None:
        """A grid whose corners enclose the structures, if that is known. Its spacing may mean nothing."""
        return self.grid

    def check(self, reference: ReferenceGrid) -> None:
        """Refuses what the headers show not to fit."""
        if reference.grid.known != "position":
            cause = f"a DICOM {self.format} cannot be placed on an image that states no position"
            raise BadFileError(cause, f"the image has {reference.grid}", "Use an image with the scan's header.")
        if len({self.frame_of_reference, reference.frame_of_reference} - {""}) > 1:
            raise BadFileError(f"the {self.format} has another frame of reference than the reference", fix=SAME_SCAN)

    def mask(self, structure: Structure, reference: ReferenceGrid) -> Array:
        """Boolean, as (i, j, k)."""
        StructureSet.check(self, reference)
        first, *others = on_each_reading(reference, lambda grid: self._draw(structure, grid))
        if not all(np.array_equal(first, other) for other in others):
            cause = "the image's header can be read two ways, and they put a structure in different places"
            raise BadFileError(cause, str(structure), "Save the image again, with one geometry.")
        return first

    @abstractmethod
    def _draw(self, structure: Structure, grid: Grid) -> Array: ...


def on_each_reading(reference: ReferenceGrid, attempt: Callable[[Grid], Found]) -> list[Found]:
    """For each way to read the reference's header that fits. With a tilted gantry only the sheared one is true."""
    grids = [reference.grid, *reference.other_grids]
    found, faults = [], []
    for grid in [grid for grid in grids if grid.is_sheared] or grids:
        try:
            found.append(attempt(grid))
        except BadFileError as fault:
            faults.append(fault)
    if not found:
        raise faults[0]
    return found


def in_voxels(points_lps: Array, grid: Grid) -> Array:
    """Each row of DICOM's millimetres as (i, j, k)."""
    indices: Array = (points_lps @ LPS_TO_RAS - grid.origin_mm) @ np.linalg.inv(grid.affine[:3, :3]).T
    return indices


def outside(structure: Structure, grid: Grid) -> BadFileError:
    fix = "Make it on the reference's scan or, if it need not be scored, list the others in `label_space`."
    return BadFileError("a structure reaches outside the reference's grid", f"{structure}; expected {grid}", fix)
