"""What a synthesised image must look like, and reading one."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

import numpy as np

from scanjudge.core.errors import BadFileError, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.placement import OnGrid, ReferenceGrid, read_on_grid
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.tasks.rules import Files, GridRules

_LARGEST = float(np.finfo(np.float32).max)  # beyond it, squared errors could overflow


def read_intensities(file: Source, grid: ReferenceGrid, limits: Limits) -> OnGrid:
    image = read_on_grid(file, grid, limits)
    if not -_LARGEST <= float(image.values_ijk.min()) <= float(image.values_ijk.max()) <= _LARGEST:
        raise BadFileError("image has NaN or infinite values", fix="Give every voxel a finite value.")
    return image


class SynthesisRules(GridRules):
    content: ClassVar[str] = "image"

    kind: Literal["synthesis"] = "synthesis"

    def memory_bytes(self, case: str) -> int:
        return (3 << 27) + 16 * math.prod(self.cases[case].shape)

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        grid = self.reference_grid(case)
        return Job(
            verify, case, files, grid, fingerprint(repr(grid)), limits=limits, memory_bytes=self.memory_bytes(case)
        )

    def instructions(self) -> list[str]:
        return self.grid_instructions(
            "Each file is one image with finite values in the target's own unit, such as Hounsfield units: "
            "undo any normalisation."
        )


def verify(job: Job[ReferenceGrid], _: Runtime) -> Record:
    with blame_submission(job.files[0].name):
        read_intensities(job.files[0], job.plan, job.limits)
    return {}
