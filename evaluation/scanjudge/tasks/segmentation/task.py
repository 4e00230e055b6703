"""A segmentation task: its references, its jobs and their reduction."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.io.images import read_header
from scanjudge.io.names import split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.results.model import Key, TaskResult
from scanjudge.tasks.base import Context, Measured
from scanjudge.tasks.rules import Files
from scanjudge.tasks.segmentation.labels import read_labels
from scanjudge.tasks.segmentation.measure import Plan, measure, survey
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import DISTANCES, FAILED, MODES, SegmentationSpec, case_values, mean_or_perfect
from scanjudge.tasks.segmentation.values import LabelRules

if TYPE_CHECKING:
    from scanjudge.execution.runner import Runner


class UnsupportedModeError(ChallengeError, NotImplementedError):
    """A bundle whose mode cannot be scored."""


@dataclass(frozen=True)
class SegmentationTask:
    rules: SegmentationRules
    spec: SegmentationSpec
    references: dict[str, Source]
    notices: list[Finding]
    costly: bool = False

    def score_keys(self) -> list[Key]:
        return self.spec.score_keys()

    def plan(self, case: str) -> Plan:
        return Plan(self.spec, self.rules.cases[case], self.rules.labels)

    def _job(self, function: Any, case: str, files: Files, context: Context) -> Job[Any]:
        plan = self.plan(case)
        memory_bytes = (3 << 27) + 8 * math.prod(plan.grid.shape)
        return Job(
            function, case, (self.references[case], *files), plan, fingerprint(repr(plan)), context.limits, memory_bytes
        )

    def start(self, context: Context) -> list[Job[Any]]:
        return []

    def measurements(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]:
        return [self._job(measure, case, files, context) for case, files in cases.items()]

    def _worst(self, case: str) -> dict[str, dict[str, float]]:
        from scanjudge.metrics.instances import BRATS_PENALTY_MM

        worst: dict[str, float] = {
            metric: self.plan(case).penalty_mm if metric in DISTANCES else 0.0 for metric in self.spec.metrics
        }
        if "lesion_hd95" in worst:
            worst["lesion_hd95"] = self.spec.penalty_mm or BRATS_PENALTY_MM
        return {region: dict(worst) for region in self.spec.regions()}

    def reduce(self, measured: Measured, context: Context) -> TaskResult:
        records = {job.case: record for job, record in measured}
        failed = [case for case in self.references if case not in records]
        per_case = {
            case: records[case]["regions"] if case in records else self._worst(case) for case in self.references
        }
        scores = {
            key.name: len(failed)
            if key.metric == FAILED
            else mean_or_perfect((value for value in case_values(per_case, key) if value is not None), key.metric)
            for key in self.score_keys()
        }
        return TaskResult(
            scores,
            per_case,
            self.spec.scoring()
            | {"eval_regions": self.spec.regions(), "instance_maps": self.rules.label_space is None},
            references={case: f"{record['reference_voxels']} voxels" for case, record in records.items()},
            notices=[Finding(case, notice) for case, record in records.items() for notice in record["notices"]],
            extras={
                "convention": self.spec.surface,
                "failed_cases": failed,
                "one_side_empty": {
                    case: record["one_empty"] for case, record in records.items() if record["one_empty"]
                },
            },
        )

    def illustrate(self, result: TaskResult, cases: Mapping[str, Files], context: Context) -> Record:
        from scanjudge.tasks.segmentation.views import worst_cases

        return worst_cases(self, result, cases, context.limits)

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        with runner.run(
            [self._job(survey, case, (), context) for case in self.references], "Reading references"
        ) as done:
            present = {job.case: set(outcome.record["labels"]) - {0} for job, outcome in done}
        cause = "reference is empty, so any predicted voxel takes the penalty"
        warnings = [Finding(case, cause) for case, labels in present.items() if not labels]
        seen = set().union(*present.values())
        unseen = [name for name, labels in self.spec.regions().items() if seen.isdisjoint(labels)]
        if unseen and present and self.rules.label_space is not None:
            warnings.append(Finding("", "some regions occur in no reference", excerpt(unseen)))
        return warnings

    def prepare(self, runner: Runner, context: Context) -> None:
        """Nothing is worth storing: reading a reference takes milliseconds."""


def require_scorable(folder: TaskFolder) -> None:
    kind, mode = folder.info.kind, folder.info.mode
    if kind not in (None, "segmentation") or mode not in (None, *MODES):
        raise UnsupportedModeError(
            f"Task {folder.id} has the mode {mode or kind}, which cannot be scored here; these can: {excerpt(MODES)}."
        )


def load(folder: TaskFolder, inferred: bool) -> SegmentationTask:
    require_scorable(folder)
    mode = folder.info.mode
    spec, references, instances = folder.spec(SegmentationSpec), folder.references, "instance" in (mode or "")
    folder.require_cases(len(references))
    notices: list[Finding] = []
    grids = {case: _grid(file, mode, spec, notices) for case, file in references.items()}

    if instances:
        if len(spec.regions()) > 1:
            raise ChallengeError(
                f"Task {folder.id} scores instance maps, which have one region; its settings name several."
            )
        spec = spec if spec.regions() else folder.spec(SegmentationSpec, eval_regions={"foreground": [1]})
    elif spec.label_space is None:
        labels = _labels_present(references, spec) | {label for region in spec.regions().values() for label in region}
        defaults = {} if spec.eval_regions else {"both_empty": "skip"}
        spec = folder.spec(
            SegmentationSpec, label_space={label: str(label) for label in sorted(labels - {0})}, **defaults
        )
    if not spec.regions() and references:
        raise ChallengeError(f"Task {folder.id} has no label to score. Run `scanjudge init DIR` and set label_space.")

    aliases = {stem: case for case, file in references.items() if (stem := split_name(file.name)[0]) != case}
    rules = SegmentationRules(
        **folder.common_rules(spec),
        cases=grids,
        aliases=aliases if len(aliases) == len(references) else {},
        label_space=None if instances else {0: "background"} | (spec.label_space or {}),
        label_map=spec.label_map,
        geometry=spec.geometry,
    )
    return SegmentationTask(rules, spec, references, notices)


def _grid(file: Source, mode: str | None, spec: SegmentationSpec, notices: list[Finding]) -> Grid:
    with blame_ground_truth(file.name):
        header = read_header(file)
        grid = header.grid
        if mode and mode.startswith("2d") and grid.shape[2] == 1:
            grid = replace(grid, ndim=2)
        if mode and grid.ndim != int(mode[0]):
            raise BadFileError(f"image is {grid.ndim}D, but the task's mode is {mode}")
        if grid.known == "shape" and spec.spacing_mm and len(spec.spacing_mm) != grid.ndim:
            raise BadFileError("spacing_mm does not have one value per axis of this image")
    notices += [Finding(file.name, f"in the reference, {notice.cause}") for notice in header.notices]
    if grid.known == "spacing":
        notices.append(Finding(file.name, "the reference has no orientation, so only shape and spacing are compared"))
    if grid.is_sheared:
        notices.append(Finding(file.name, "the grid is sheared, and distances ignore the shear"))
    if grid.known == "shape" and not spec.spacing_mm and (DISTANCES | {"nsd"}) & set(spec.metrics):
        notices.append(
            Finding(file.name, "the reference states no spacing, so distances are in pixels", fix="Set spacing_mm.")
        )
    return grid


def _labels_present(references: Mapping[str, Source], spec: SegmentationSpec) -> set[int]:
    labels: set[int] = set()
    for file in references.values():
        with blame_ground_truth(file.name):
            runs, _ = read_labels(file, None, LabelRules(None, spec.label_map, True), DEFAULT_LIMITS)
            labels.update(np.unique(runs.values).tolist())
            if len(labels) > 1000:
                raise BadFileError("it has too many values for a label map; for instance maps, set the task's mode")
    return labels
