"""A segmentation task: what it adds to the shared per-case loop."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scanjudge.core.errors import ChallengeError, Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.results.cases import CaseTable
from scanjudge.results.model import TaskResult
from scanjudge.tasks.base import Accepted, Context
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.per_case import Case, CaseTask, MeasuredCase
from scanjudge.tasks.segmentation.measure import CaseReader
from scanjudge.tasks.segmentation.rules import SegmentationRules
from scanjudge.tasks.segmentation.spec import MODES, SegmentationSpec
from scanjudge.tasks.segmentation.untested import drop_untested_keys
from scanjudge.tasks.segmentation.views import CaseView, find_scans, view, worst_regions

_SHARES_OF_VOXELS = ("dice", "iou", "sensitivity", "specificity", "precision")  # no geometry bears on these
_PHYSICAL_UNITS = ("mm", "mL", "pixels", "1000 pixels")
_FINEST_SPACING_MM = 0.001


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

    def __post_init__(self) -> None:
        without = [case for case, grid in self.rules.cases.items() if not grid.has_spacing]
        if self.spec.spacing_mm or len(without) in (0, len(self.rules.cases)):
            return
        if keys := [m.key for m in self.metrics if m.unit in _PHYSICAL_UNITS or self._tolerance_is_in_mm(m)]:
            raise ChallengeError(
                f"Task {self.folder.id}: some references state a spacing and others do not ({excerpt(without)}), so "
                f"{keys[0]} would mix millimetres and pixels. Set spacing_mm, or save each reference with its spacing."
            )

    def _tolerance_is_in_mm(self, metric: Metric) -> bool:
        has_tolerance = metric.settings is not None and "nsd_tolerance_mm" in metric.settings.model_fields
        return has_tolerance and self.selection.stored()["distance_unit"] == "mm"

    def require_publishable(self, runner: Runner, context: Context) -> None:
        """A microscope's voxels are so small that real errors round to 0, and lie within the default tolerance."""
        finest_mm = min((min(self.comparer(case).spacing_kji_mm) for case in self.rules.cases), default=1.0)
        if finest_mm >= _FINEST_SPACING_MM:
            return
        has_default_tolerance = "nsd_tolerance_mm" not in self.selection.changed()
        for metric in self.metrics:
            if metric.unit in _PHYSICAL_UNITS or (has_default_tolerance and self._tolerance_is_in_mm(metric)):
                raise ChallengeError(
                    f"Task {self.folder.id} has voxels of {finest_mm:.2g} mm, so {metric.key} would not tell entries "
                    "apart in the four decimals of metrics.json. Set `distance_unit: voxels`, or for pictures give "
                    "spacing_mm in micrometres, in which distances and tolerances then count."
                )

    def comparer(self, case: str) -> CaseReader:
        return CaseReader(self.spec, self.rules.reference_grid(case), self.rules.labels)

    def memory_bytes(self, case: str) -> int:
        return (3 << 27) + 8 * math.prod(self.rules.cases[case].shape)

    def finish(
        self, result: TaskResult, measured: Mapping[str, MeasuredCase], accepted: Accepted, context: Context
    ) -> None:
        result.settings |= {"eval_regions": self.spec.regions(), "instance_maps": self.rules.label_space is None}
        readings = {reading for case in measured.values() for reading in case.facts["read_as"]}
        if readings and any(metric.name not in _SHARES_OF_VOXELS for metric in self.metrics):
            result.settings["references_read_as"] = sorted(readings)
        if result.cases.failed and self.spec.both_empty == "skip":
            self._worsen_absent_regions(result.cases, measured)
            result.scores = self._scores(result.cases)
        one_side_empty = {case: own.facts["one_side_empty"] for case, own in measured.items()}
        result.extras = {
            "convention": result.settings["surface"],
            "one_side_empty": {case: regions for case, regions in one_side_empty.items() if regions},
        }
        if unscored := {case: own.facts["unscored"] for case, own in measured.items() if "unscored" in own.facts}:
            result.extras["unscored"] = unscored
        result.private_notices += [*self._unscored_voxels(measured), *_dropped_lesions(measured)]
        drop_untested_keys(result, measured.values(), self.spec, self.selection)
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

    def _worsen_absent_regions(self, table: CaseTable, measured: Mapping[str, MeasuredCase]) -> None:
        """Where a failed case's reference lacks a region, gives it the worst value that any case has in any region.

        Had the case been sent, that region might have been left out. The worst on a small grid, or under a small
        penalty, can be better than the mean of the rest, and failing would then improve that mean.
        """
        for metric in self.metrics:
            if metric.reduce and metric.name != "volume_rmse":  # only its terms have an order
                continue
            by_case: Mapping[str, Mapping[str, dict[str, Any]]] = table.terms if metric.reduce else table.values
            found = [row[metric.name] for rows in by_case.values() for row in rows.values() if metric.name in row]
            worst = (min if metric.higher_is_better else max)(found, default=None)
            for case in table.failed:
                for region, row in by_case.get(case, {}).items():
                    if metric.name in row and region not in measured[case].facts["in_reference"]:
                        row[metric.name] = worst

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
    """For the regions in which lesion-wise scores have nothing to find."""
    lesions: dict[str, float] = {}
    for own in measured.values():
        for region in own.facts["in_reference"]:
            if "lesion_tp" in (values := own.values.get(region, {})):
                lesions[region] = lesions.get(region, 0) + values["lesion_tp"] + values["lesion_fn"]
    cause = "every reference lesion is under lesion.min_volume_mm3, so lesion-wise scores have nothing to find"
    regions = [region for region, kept in lesions.items() if not kept]
    return [Finding("", cause, f"in {excerpt(regions)}", "Lower that setting.")] if regions else []
