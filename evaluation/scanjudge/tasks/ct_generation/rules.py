"""What a CT-generation submission must look like. A generated volume has a grid of its own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features.volumes import EXTENT_MM, check_header, read_volume
from scanjudge.io.images import open_image
from scanjudge.tasks.rules import Files, ImageRules

_READING_BYTES = 1 << 30


class CtRules(ImageRules):
    kind: Literal["ct_generation"] = "ct_generation"
    cases: list[str]
    check_hounsfield: bool = True

    def case_names(self) -> Iterable[str]:
        return self.cases

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        with open_image(files[0], limits) as image:
            check_header(image)

    def verification(self, case: str, files: Files, limits: Limits, reference: bool = False) -> Job[Any]:
        function = verify_reference if reference else verify
        return Job(function, case, files, self.check_hounsfield, str(self.check_hounsfield), limits, _READING_BYTES)

    def instructions(self) -> list[str]:
        return [
            self.naming_instruction("`.mha`, `.nii.gz`, `.nii` or `.nrrd`"),
            "Each file is one 3D volume in Hounsfield units (air is -1000), with no NaN.",
            "Any grid will do, with a true spacing and direction in the header. "
            f"Each axis must span {EXTENT_MM[0]:g} to {EXTENT_MM[1]:g} mm.",
            "A missing or unreadable case gets the whole submission refused.",
        ]


def verify(job: Job[bool], _: Runtime) -> Record:
    with blame_submission(job.files[0].name):
        read_volume(job.files[0], job.limits, job.plan)
    return {}


def verify_reference(job: Job[bool], _: Runtime) -> Record:
    with blame_ground_truth(job.files[0].name):
        read_volume(job.files[0], job.limits, job.plan)
    return {}
