"""The work on one segmentation case."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.grid import Grid
from scanjudge.io.source import Source
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.segmentation.labels import read_labels
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.values import LabelRules


@dataclass(frozen=True)
class Plan:
    spec: SegmentationSpec
    grid: Grid
    labels: LabelRules

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        """In the order of the runs' axes, which for a picture is that of its array."""
        if self.grid.known == "shape" and self.spec.spacing_mm:
            return tuple(self.spec.spacing_mm)
        return self.grid.spacing_mm[: self.grid.ndim][::-1]

    @property
    def penalty_mm(self) -> float:
        extent_mm = np.multiply(self.grid.shape[: self.grid.ndim][::-1], self.spacing_mm)
        return self.spec.penalty_mm or float(np.linalg.norm(extent_mm))

    def read_reference(self, file: Source, limits: Limits) -> Runs:
        with blame_ground_truth(file.name):
            return read_labels(file, self.grid, LabelRules(self.labels.allowed, self.labels.mapping, True), limits)[0]

    def read_prediction(self, file: Source, limits: Limits) -> tuple[Runs, list[str]]:
        with blame_submission(file.name):
            return read_labels(file, self.grid, self.labels, limits)


def measure(job: Job[Plan], _: Runtime) -> Record:
    """The job's files are the reference and the prediction."""
    from scanjudge.metrics.instances import BRATS_PENALTY_MM
    from scanjudge.metrics.masks import LabelMap
    from scanjudge.metrics.regions import Method, score_region

    plan, spec, instances = job.plan, job.plan.spec, job.plan.labels.allowed is None
    predicted, notices = plan.read_prediction(job.files[1], job.limits)
    reference, prediction = map(LabelMap.from_runs, (plan.read_reference(job.files[0], job.limits), predicted))
    regions, one_empty = {}, []
    for name, labels in spec.regions().items():
        r, p = (reference, prediction) if instances else (reference.select(labels), prediction.select(labels))
        if not (r.starts.size or p.starts.size) and spec.both_empty == "skip":
            continue
        if bool(r.starts.size) != bool(p.starts.size):
            one_empty.append(name)
        method = Method(
            plan.spacing_mm,
            plan.penalty_mm,
            spec.surface,
            spec.tolerance_mm(name),
            spec.lesion.growth,
            spec.lesion.min_volume_mm3,
            spec.penalty_mm or BRATS_PENALTY_MM,
            instances,
        )
        regions[name] = score_region(r, p, spec.metrics, method)
    voxels = int((reference.ends - reference.starts).sum())
    return {"regions": regions, "one_empty": one_empty, "reference_voxels": voxels, "notices": notices}


def survey(job: Job[Plan], _: Runtime) -> Record:
    """The labels of the job's one file, a reference."""
    return {"labels": np.unique(job.plan.read_reference(job.files[0], job.limits).values).tolist()}
