"""Maps that are no single-channel images: the rows of one array for all cases, and typed instances."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import ClassVar

import numpy as np

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.rules import Assignment, Claim, Expected, Files, Place, Read, Rules, distinct
from scanjudge.core.errors import BadFileError, Finding, MissingDataError, blame_ground_truth, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.array_rows import ArrayRow, StoredArray
from scanjudge.io.folders import find_file
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.images import check_limits, open_image
from scanjudge.io.placement import place
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.typed import typed_map
from scanjudge.metrics.geometry.runs import Runs

_CHANNELS = "The first channel holds each object's id, and the second its type."


class ArrayLabels(LabelRuns):
    """A row of an array. With `types` it has two channels, and may be an image too."""

    bytes_per_voxel: ClassVar[int] = 48

    types: dict[int, str] | None = None

    def inspect(self, files: Files, expected: Expected) -> None:
        if not isinstance(files[0], ArrayRow):  # whose place has checked its shape
            with open_image(files[0], expected.limits) as image:
                self.check_header(image.header, expected)

    def check_header(self, header: Header, expected: Expected) -> None:
        if header.channels != 2 or header.may_be_lossy:
            raise BadFileError(
                "typed instances need two channels, stored without loss", f"it has {header.channels}", _CHANNELS
            )
        super().check_header(header, expected)

    def read(self, files: Files, expected: Expected) -> Read[Runs]:
        file = files[0]
        if isinstance(file, ArrayRow):
            values = file.values()
            if self.types:
                return Read(self._typed(values[..., 0], values[..., 1]))
            return Read(Runs.from_array(values, self.checked))
        with open_image(file, expected.limits) as image:
            self.check_header(image.header, expected)
            placement = place(image.header, self.grid(expected))
            ids, types = (placement.apply(channel).T for channel in image.scaled(image.stored(), np.float64))
        shape = placement.grid.shape[: placement.grid.ndim][::-1]
        return Read(replace(self._typed(ids, types), shape=shape), placement.notices)

    def _typed(self, ids: Array, types: Array) -> Runs:
        checked_ids = Runs.from_array(np.ascontiguousarray(ids), self.checked)
        try:
            checked_types = Runs.from_array(np.ascontiguousarray(types), LabelRuns(label_space=self.types).checked)
        except BadFileError:
            detail = f"allowed are {excerpt([0, *(self.types or ())], 20)}"
            raise BadFileError("the second channel holds a value that is no type", detail, _CHANNELS) from None
        return typed_map(checked_ids.to_array(), checked_types.to_array())

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        if not self.types:
            return [line.replace("Each file", "Each case") for line in super().instructions(grids)]
        types = ", ".join(f"{label} ({name})" for label, name in self.types.items())
        content = f"Each case has two channels: a positive id for each object, then its type: {types}. 0 is background."
        return [content, *super().instructions(grids)[1:]]


class OneArray(Place):
    """One .npy file on either side. A case is a place along its first axis, and is named by that number, from 0."""

    name: str  # of the ground truth's file
    shape: tuple[int, ...] = ()  # unknown while the references are still to be mounted
    ndim: int  # of a case

    @classmethod
    def of(cls, folder: TaskFolder, name: str, ndim: int, is_typed: bool) -> "OneArray":
        path = find_file(folder.data, name.lower())
        if path is None:
            if not folder.allow_empty:
                raise MissingDataError(f"Task {folder.id} has no {name}. Mount it, or correct `array_file`.")
            return cls(name=name, ndim=ndim)
        with blame_ground_truth(path.name):
            shape = StoredArray.of(Source.of(path)).shape
            axes = ["cases", *("slices", "rows", "columns")[-ndim:], *(["2"] if is_typed else [])]
            if len(shape) != len(axes) or not all(shape) or (is_typed and shape[-1] != 2):
                cause = f"array has the wrong shape: the task's mode and `instance_types` ask for ({', '.join(axes)})"
                raise BadFileError(cause, f"it is {shape}", "Correct the array or those settings.")
            found = cls(name=path.name, shape=shape, ndim=ndim)
            check_limits(found.grid, 1, folder.limits)
        return found

    @property
    def grid(self) -> Grid:
        slices, rows, columns = (1, *self.shape[1 : 1 + self.ndim])[-3:]
        return Grid((columns, rows, slices), self.ndim)

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        if not self.shape:
            return {}
        file = Source.of(folder.data / self.name)
        rows = {str(row.row): row for row in StoredArray.of(file).rows(file)}
        return {case: (rows[case],) for case in folder.select_cases(rows)}

    def header(self, case: str, files: Files, folder: TaskFolder) -> Header:
        return Header(self.grid, np.dtype(np.int64))

    def claims(self, name: str, rules: Rules) -> Claim:
        path = PurePosixPath(name.casefold())
        if path.suffix != ".npy":
            return Claim.NONE
        return Claim.EXACT if path.stem == rules.id.casefold() else Claim.LOOSE

    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        readings = [file for file in files if not _is_table(file)] or files
        file, *others = distinct(readings) if readings[1:] else readings
        if others:
            names = excerpt(each.name for each in (file, *others))
            return Assignment(problems=[Finding.general("several arrays could be the prediction", names, "Keep one.")])
        try:
            stored = StoredArray.of(file)
            if stored.shape != self.shape:
                detail = f"it is {stored.shape}, expected {self.shape}"
                raise BadFileError("array has the wrong shape", detail, "Send every case, in the order of the images.")
            rows = stored.rows(file)
        except BadFileError as error:
            return Assignment(problems=[error.about(file.name)])
        return Assignment({case: (rows[int(case)],) for case in rules.cases})

    def instruction(self, rules: Rules) -> str:
        return f"One `.npy` file of the shape {self.shape}, with the cases along its first axis in the images' order."

    def example_name(self, rules: Rules) -> str | None:
        return "predictions.npy"


def _is_table(file: Source) -> bool:
    """Such as each case's counts, which cannot be maps."""
    with suppress(BadFileError):
        return len(StoredArray.of(file).shape) < 3
    return False
