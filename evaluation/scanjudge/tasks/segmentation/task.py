"""A segmentation task: what it adds to the shared per-case loop, and how it is loaded."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from scanjudge.core.errors import ChallengeError, Finding, excerpt
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context
from scanjudge.tasks.kind import Definition
from scanjudge.tasks.per_case import EMPTY, CaseTask, MeasuredCase
from scanjudge.tasks.rules import read_grids
from scanjudge.tasks.segmentation.measure import ALL_FOREGROUND, CaseReader
from scanjudge.tasks.segmentation.references import labels_present, reference_grid
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import MODES, SegmentationSpec
from scanjudge.tasks.segmentation.views import worst_cases


class UnsupportedModeError(ChallengeError, NotImplementedError):
    """A bundle whose mode cannot be scored."""


@dataclass(frozen=True, kw_only=True)
class SegmentationTask(CaseTask):
    rules: SegmentationRules
    spec: SegmentationSpec

    def comparer(self, case: str) -> CaseReader:
        return CaseReader(self.spec, self.rules.reference_grid(case), self.rules.labels)

    def memory_bytes(self, case: str) -> int:
        return (3 << 27) + 8 * math.prod(self.rules.cases[case].shape)

    def finish(
        self, result: TaskResult, measured: Mapping[str, MeasuredCase], accepted: Accepted, context: Context
    ) -> None:
        result.settings |= {"eval_regions": self.spec.regions(), "instance_maps": self.rules.label_space is None}
        one_side_empty = {case: own.facts["one_side_empty"] for case, own in measured.items()}
        result.extras = {
            "convention": result.settings["surface"],
            "one_side_empty": {case: regions for case, regions in one_side_empty.items() if regions},
        }
        result.private_notices += _dropped_lesions(measured)
        if context.report:
            key = next((metric.score_key for metric in self.metrics if not metric.reduce), None)
            files = {case: (self.references[case][0], own[0]) for case, own in accepted.files.items()}
            worst = worst_cases(key, result.cases, files, self.comparer, context.limits) if key else []
            result.pictures = {"worst": worst}

    def review_references(self, measured: Mapping[str, MeasuredCase]) -> list[Finding]:
        present = {case: own.facts["in_reference"] for case, own in measured.items()}
        cause = "reference is empty, so any predicted voxel takes the penalty"
        findings = [Finding(case, cause) for case, regions in present.items() if not regions]
        if unseen := [region for region in self.parts if not any(region in regions for regions in present.values())]:
            findings.append(Finding("", "some regions occur in no reference", excerpt(unseen)))
        absent = sum(len(self.parts) - len(regions) for regions in present.values())
        if absent and self.spec.both_empty == "perfect":
            cause = (
                f"{absent} of the {len(self.parts) * len(present)} regions of all cases are absent from their "
                "reference, and predicting nothing is perfect for each of those"
            )
            findings.append(Finding("", cause, fix="Set `both_empty: skip` to leave them out."))
        return findings + _dropped_lesions(measured)


def _dropped_lesions(measured: Mapping[str, MeasuredCase]) -> list[Finding]:
    """For the regions in which lesion-wise scores would reward finding nothing."""
    lesions: dict[str, float] = {}
    for own in measured.values():
        for region in own.facts["in_reference"]:
            if "lesion_tp" in (values := own.values.get(region, {})):
                lesions[region] = lesions.get(region, 0) + values["lesion_tp"] + values["lesion_fn"]
    cause = "every reference lesion is under lesion.min_volume_mm3, so an empty prediction is perfect lesion by lesion"
    regions = [region for region, kept in lesions.items() if not kept]
    return [Finding("", cause, f"in {excerpt(regions)}", "Lower that setting.")] if regions else []


def require_scorable(folder: TaskFolder) -> None:
    kind, mode = folder.info.kind, folder.info.mode
    if kind not in (None, "segmentation") or mode not in (None, *MODES):
        raise UnsupportedModeError(
            f"Task {folder.id} has the mode {mode or kind}, which cannot be scored here; these can: {excerpt(MODES)}."
        )


def _spec(definition: Definition, instance_maps: bool) -> SegmentationSpec:
    """The settings, with the labels and regions that they leave to the references."""
    folder, spec = definition.folder, definition.spec(SegmentationSpec)
    if instance_maps:
        if len(spec.regions()) > 1:
            raise ChallengeError(
                f"Task {folder.id} scores instance maps, which have one region; its settings name several."
            )
        return spec if spec.regions() else definition.spec(SegmentationSpec, eval_regions={"foreground": [1]})
    if spec.label_space is not None:
        return spec
    labels = labels_present(folder.references, spec) | {label for own in spec.regions().values() for label in own}
    defaults = {} if spec.eval_regions else {"both_empty": "skip"}
    return definition.spec(
        SegmentationSpec, label_space={label: str(label) for label in sorted(labels - {0})}, **defaults
    )


def load(definition: Definition) -> SegmentationTask:
    folder, mode = definition.folder, definition.folder.info.mode
    require_scorable(folder)
    instance_maps, references = "instance" in (mode or ""), folder.references
    spec = _spec(definition, instance_maps)
    folder.require_cases(len(references))
    if not spec.regions() and references:
        raise ChallengeError(f"Task {folder.id} has no label to score. Run `scanjudge init DIR` and set label_space.")
    selection = definition.select(spec.metrics, spec.regions())
    tolerance_mm = selection.stored()["nsd_tolerance_mm"]
    if isinstance(tolerance_mm, dict) and references and set(tolerance_mm) != set(spec.regions()):
        raise ChallengeError(f"Task {folder.id}: nsd_tolerance_mm must give one value, or one for each region by name.")

    has_distances = any(metric.unit == "mm" or metric.name == "nsd" for metric in selection.metrics)
    grids, notices = read_grids(references)
    for case, grid in grids["cases"].items():
        grids["cases"][case] = reference_grid(references[case], grid, mode, spec, has_distances, notices)
    rules = SegmentationRules(
        **folder.common_rules(spec),
        **grids,
        label_space=None if instance_maps else {0: "background"} | (spec.label_space or {}),
        label_map=spec.label_map,
        geometry=spec.geometry,
    )
    return SegmentationTask(
        folder=folder,
        rules=rules,
        spec=spec,
        metrics=selection.metrics,
        notices=notices,
        selection=selection,
        references={case: (file,) for case, file in references.items()},
        parts=list(spec.regions()),
        stand_ins=(EMPTY, ALL_FOREGROUND),
    )
