"""What a CT-generation submission must look like. A generated volume has a grid of its own."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from scanjudge.core.errors import Finding, blame_ground_truth, blame_submission, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features.settings import Intensity
from scanjudge.features.volumes import EXTENT_MM, Reading
from scanjudge.io.images import open_image
from scanjudge.io.names import PICTURE_SUFFIXES, VOLUME_SUFFIXES, names_labels, split_name
from scanjudge.io.source import Source
from scanjudge.tasks.rules import Assignment, Claim, Files, ImageRules

READING_BYTES = 1 << 30
_SUFFIXES = "`.mha`, `.nii.gz`, `.nii` or `.nrrd`"


def is_volume(name: str) -> bool:
    return split_name(name)[1] in VOLUME_SUFFIXES


def is_picture(name: str) -> bool:
    """Such as a preview beside the volumes."""
    return split_name(name)[1] in PICTURE_SUFFIXES


def named(files: Sequence[Source]) -> dict[str, Source]:
    """The files of an unpaired set by their names without ending or, if two of those are the same, by their paths."""
    by_stem = {split_name(file.name)[0]: file for file in files}
    return by_stem if len(by_stem) == len(files) else {file.name: file for file in files}


def _is_named_as_mask(name: str) -> bool:
    """Such as `case_seg.nii.gz`, `masks/case.nii.gz` or `labelsTr/case.nii.gz`."""
    last_word = re.split(r"[-_. ]", split_name(name)[0])[-1]
    folders = (re.sub(r"s(T[rs])?$", "", folder) for folder in name.split("/")[:-1])
    return any(map(names_labels, (last_word, *folders)))


def masks_among(files: Collection[Source], reading: Reading) -> list[Finding]:
    """An unpaired set takes every volume, and only the check of Hounsfield units shows that one is a label map.

    A name that all files have, such as a folder `gt`, tells none apart.
    """
    names = [file.name for file in files if _is_named_as_mask(file.name)]
    if len(names) in (0, len(files)) or (reading.intensity == "hu" and reading.check_hounsfield):
        return []
    cause = "a file with the name of a label map would count among the volumes"
    return [Finding(excerpt(names), cause, fix="Move masks out of the folder, and rename any scan.")]


class Unpaired(BaseModel):
    """How many volumes a task takes that lists no cases."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    count: int
    or_more: bool

    def allows(self, found: int) -> bool:
        return found >= self.count if self.or_more else found == self.count

    def __str__(self) -> str:
        return f"{'at least' if self.or_more else 'exactly'} {count(self.count, 'volume')}"


class CtRules(ImageRules):
    kind: Literal["ct_generation"] = "ct_generation"
    cases: list[str]
    unpaired: Unpaired | None = None
    intensity: Intensity = "hu"
    check_hounsfield: bool = True
    as_simpleitk: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(self.intensity, self.check_hounsfield, self.as_simpleitk)

    def case_names(self) -> Iterable[str]:
        return self.cases

    def claims(self, name: str) -> Claim:
        if self.unpaired:
            return Claim.LOOSE if is_volume(name) else Claim.NONE
        return super().claims(name)

    def assign(self, files: Sequence[Source]) -> Assignment:
        if not self.unpaired:
            return super().assign(files)
        assignment = Assignment({name: (file,) for name, file in named(files).items()})
        assignment.problems += masks_among(files, self.reading)
        if not self.unpaired.allows(len(files)):
            assignment.problems.append(Finding("", f"task {self.id} takes {self.unpaired}, and got {len(files)}"))
        return assignment

    def example_name(self) -> str | None:
        return "volume_1.nii.gz" if self.unpaired else super().example_name()

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        with open_image(files[0], limits) as image:
            self.reading.grid(image)

    def verification(self, case: str, files: Files, limits: Limits, reference: bool = False) -> Job[Any]:
        function = verify_reference if reference else verify
        key = repr((self.reading, case))  # the record names the case
        return Job(function, case, files, self.reading, key, limits=limits, memory_bytes=READING_BYTES)

    def instructions(self) -> list[str]:
        unpaired = f"Send {self.unpaired}, under any names, as {_SUFFIXES}."
        return [
            unpaired if self.unpaired else self.naming_instruction(_SUFFIXES),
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
        volume = job.plan.from_file(job.files[0], job.limits)
    return {"notices": [astuple(replace(notice, subject=job.case)) for notice in volume.notices]}


def verify_reference(job: Job[Reading], _: Runtime) -> Record:
    with blame_ground_truth(job.files[0].name):
        job.plan.from_file(job.files[0], job.limits, is_reference=True)
    return {}
