"""What a CT-generation submission must look like. A generated volume has a grid of its own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features.settings import Intensity
from scanjudge.features.volumes import EXTENT_MM, Reading
from scanjudge.io.images import open_image
from scanjudge.tasks.rules import Files, ImageRules

_READING_BYTES = 1 << 30


class CtRules(ImageRules):
    kind: Literal["ct_generation"] = "ct_generation"
    cases: list[str]
    intensity: Intensity = "hu"
    check_hounsfield: bool = True
    as_simpleitk: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(self.intensity, self.check_hounsfield, self.as_simpleitk)

    def case_names(self) -> Iterable[str]:
        return self.cases

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        with open_image(files[0], limits) as image:
            self.reading.grid(image)

    def verification(self, case: str, files: Files, limits: Limits, reference: bool = False) -> Job[Any]:
        function = verify_reference if reference else verify
        return Job(function, case, files, self.reading, repr(self.reading), limits, _READING_BYTES)

    def instructions(self) -> list[str]:
        return [
            self.naming_instruction("`.mha`, `.nii.gz`, `.nii` or `.nrrd`"),
            f"Each file is one 3D volume {self._scale()}, with no NaN.",
            "Any grid will do, with a true spacing and direction in the header. "
            f"Each axis must span {EXTENT_MM[0]:g} to {EXTENT_MM[1]:g} mm.",
            "A missing or unreadable case gets the whole submission refused.",
        ]

    def _scale(self) -> str:
        if self.intensity == "hu":
            return "in Hounsfield units (air is -1000)"
        if self.intensity == "percentiles":
            return "on any scale (each is scaled between its 0.5th and 99.5th percentile)"
        return f"on the references' scale (values beyond {self.intensity[0]:g} to {self.intensity[1]:g} are clipped)"


def verify(job: Job[Reading], _: Runtime) -> Record:
    with blame_submission(job.files[0].name):
        job.plan.from_file(job.files[0], job.limits)
    return {}


def verify_reference(job: Job[Reading], _: Runtime) -> Record:
    with blame_ground_truth(job.files[0].name):
        job.plan.from_file(job.files[0], job.limits, is_reference=True)
    return {}
