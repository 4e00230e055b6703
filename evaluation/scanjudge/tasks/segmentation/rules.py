"""What a segmentation submission must look like."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from scanjudge.core.errors import blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.header import Header
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.records import fingerprint
from scanjudge.tasks.rules import Files, GridRules
from scanjudge.tasks.segmentation.labels import LABEL_MAP, check_segment_names, read_labels
from scanjudge.tasks.segmentation.values import LabelRules


class SegmentationRules(GridRules):
    content: ClassVar[str] = LABEL_MAP

    kind: Literal["segmentation"] = "segmentation"
    label_space: dict[int, str] | None  # None: instance ids
    label_map: dict[int, int] = {}
    threshold: float | None = None

    @property
    def labels(self) -> LabelRules:
        allowed = None if self.label_space is None else tuple(sorted(self.label_space))
        return LabelRules(allowed, self.label_map, threshold=self.threshold)

    def check_header(self, case: str, header: Header) -> None:
        super().check_header(case, header)
        check_segment_names(header, self.label_space or {}, self.label_map)

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        plan = self.reference_grid(case), self.labels
        return Job(verify, case, files, plan, fingerprint(repr(plan)), limits=limits)

    def instructions(self) -> list[str]:
        if self.label_space is None:
            values = "0 for background and one positive whole number per object"
        else:
            values = ", ".join(f"{label} ({name})" for label, name in self.label_space.items())
        content = f"Each file is one label map with these values only: {values}."
        if self.threshold is not None:
            content += f" It may instead hold probabilities from 0 to 1: a voxel counts from {self.threshold:g} upward."
        return self.grid_instructions(content)


def verify(job: Job[tuple[ReferenceGrid, LabelRules]], _: Runtime) -> Record:
    with blame_submission(job.files[0].name):
        notices = read_labels(job.files[0], *job.plan, job.limits)[1]
    return {"notices": [(job.case, cause) for cause in notices]}
