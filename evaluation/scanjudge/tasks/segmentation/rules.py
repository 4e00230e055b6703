"""What a segmentation submission must look like."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from scanjudge.core.errors import blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.grid import Grid
from scanjudge.io.images import open_image
from scanjudge.io.records import fingerprint
from scanjudge.tasks.rules import Files, ImageRules
from scanjudge.tasks.segmentation.labels import place, read_labels
from scanjudge.tasks.segmentation.values import LabelRules


class SegmentationRules(ImageRules):
    kind: Literal["segmentation"] = "segmentation"
    cases: dict[str, Grid]
    label_space: dict[int, str] | None  # None: instance ids
    label_map: dict[int, int] = {}
    geometry: Literal["strict", "trust_reference"] = "strict"

    @property
    def labels(self) -> LabelRules:
        allowed = None if self.label_space is None else tuple(sorted(self.label_space))
        return LabelRules(allowed, self.label_map, self.geometry == "trust_reference")

    def case_names(self) -> Iterable[str]:
        return self.cases

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        with open_image(files[0], limits) as image:
            place(image, self.cases[case], self.labels)

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        plan = self.cases[case], self.labels
        return Job(verify, case, files, plan, fingerprint(repr(plan)), limits)

    def instructions(self) -> list[str]:
        pictures = all(grid.known == "shape" for grid in self.cases.values())
        if self.label_space is None:
            values = "0 for background and one positive whole number per object"
        else:
            values = ", ".join(f"{label} ({name})" for label, name in self.label_space.items())
        return [
            self.naming_instruction("`.png` or `.tif`" if pictures else "`.mha`, `.nii.gz`, `.nii` or `.nrrd`"),
            f"Each file is one label map with these values only: {values}.",
            "It has the shape of the case's image."
            if pictures or self.geometry != "strict"
            else "It lies on the grid of the case's image: copy that image's spacing, origin and direction.",
            "A missing or unreadable case gets the worst values."
            if self.on_missing == "worst"
            else "A missing or unreadable case gets the whole submission refused.",
        ]


def verify(job: Job[tuple[Grid, LabelRules]], _: Runtime) -> Record:
    with blame_submission(job.files[0].name):
        read_labels(job.files[0], *job.plan, job.limits)
    return {}
