"""A segmentation task: what it adds to the shared per-case loop."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from scanjudge.core.errors import ChallengeError, Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context
from scanjudge.tasks.per_case import Case, CaseTask, MeasuredCase
from scanjudge.tasks.segmentation.measure import CaseReader
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import MODES, SegmentationSpec
from scanjudge.tasks.segmentation.views import CaseView, find_scans, view, worst_regions


class UnsupportedModeError(ChallengeError, NotImplementedError):
    """A bundle whose mode cannot be scored."""


def require_scorable(folder: TaskFolder) -> None:
    kind, mode = folder.info.kind, folder.info.mode
    if kind not in (None, "segmentation") or mode not in (None, *MODES):
        raise UnsupportedModeError(
            f"Task {folder.id} has the mode {mode or kind}, which cannot be scored here; these can: {excerpt(MODES)}."
        )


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
        if unscored := {case: own.facts["unscored"] for case, own in measured.items() if "unscored" in own.facts}:
            result.extras["unscored"] = unscored
        result.private_notices += [*self._unscored_voxels(measured), *_dropped_lesions(measured)]
        self._drop_uncounted_metrics(result, measured)
        if context.report:
            result.pictures = {
                "worst": self._worst_cases(result, accepted, context.limits),
                "has_surfaces": any(own.settings and "surface" in own.settings.model_fields for own in self.metrics),
            }

    def _worst_cases(self, result: TaskResult, accepted: Accepted, limits: Limits) -> list[CaseView]:
        """By the first metric that has a score."""
        scored = [metric for metric in self.metrics if metric.name not in result.left_out]
        scan_of, views = find_scans(self.folder), []
        for name, region in worst_regions(scored[0], result.cases, accepted.files) if scored else ():
            case = Case(name, self.references[name], accepted.files[name], limits)
            views.append(view(self.comparer(name), case, region, scan_of.get(name)))
        return views

    def _unscored_voxels(self, measured: Mapping[str, MeasuredCase]) -> list[Finding]:
        """What the ignore label and the regions of interest did, even if that was nothing."""
        causes = [f"the ignore_label {self.spec.ignore_label}"] if self.spec.ignore_label else []
        causes += ["the regions of interest"] if self.spec.roi else []
        if not causes:
            return []
        cases = [own.facts["unscored"] for own in measured.values() if "unscored" in own.facts]
        total = {name: sum(own[name] for own in cases) for name in ("voxels", "reference", "prediction")}
        cause = f"{' and '.join(causes)} left {count(total['voxels'], 'voxel')} of {count(len(cases), 'case')} unscored"
        detail = f"{total['reference']} are labelled in the references and {total['prediction']} in the predictions"
        return [Finding("", cause, detail if cases else "")]

    def _drop_uncounted_metrics(self, result: TaskResult, measured: Mapping[str, MeasuredCase]) -> None:
        """A mean of nothing is perfect, which under skip_empty_reference would hide every false prediction."""
        present = {region for own in measured.values() for region in own.facts["in_reference"]}
        for metric in self.metrics:
            if metric.name not in self.spec.skip_empty_reference:
                continue
            regions = [region for region in self.parts if metric in self.selection.metrics_of(region)]
            if present.isdisjoint(regions):
                result.left_out = [*result.left_out, metric.name]
                result.notices.append(Finding("", f"{metric.key} is left out, as every reference is empty"))
            elif absent := [region for region in regions if region not in present]:
                cause = f"{metric.key} counts no case in regions that no reference has, and shows its best value there"
                result.private_notices.append(Finding("", cause, excerpt(absent)))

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
        return [*findings, *self._unscored_voxels(measured), *_dropped_lesions(measured)]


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
