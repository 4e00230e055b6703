"""What the organiser is told about the references, and which tasks could not tell entries apart."""

from scanjudge.contract.inputs import EMPTY
from scanjudge.contract.offers import Audit
from scanjudge.contract.task import Context
from scanjudge.core.errors import ChallengeError, Finding, excerpt
from scanjudge.kinds.segmentation.gather import SegmentationScoring, facts, not_counted
from scanjudge.kinds.segmentation.loading import DISTANCE_UNITS, VOLUME_UNITS, SegmentationTask, has_tolerance_in_mm
from scanjudge.kinds.segmentation.measure import ALL_FOREGROUND, Voxel, regions

_FINEST_SPACING_MM = 0.001
_SMALLEST_REGION_MM3 = 10.0  # which is 100 in the last decimal of a volume in mL
_COARSE_VOXEL_MM3 = 0.01  # from here on ten wrong voxels show, so no reference need be read


def _review_references(scoring: SegmentationScoring) -> list[Finding]:
    spec, cases = scoring.task.spec, scoring.measured
    present = facts(scoring, "in_reference")
    if not present:
        raise ChallengeError(
            f"Every reference of task {scoring.task.folder.id} is empty, so an empty submission would beat any model. "
            "Add cases that hold a region, or check eval_regions and label_map."
        )
    cause = "reference is empty, so any predicted voxel takes the penalty"
    findings = [Finding(case, cause) for case in cases if case not in present]
    if unseen := [region for region in spec.regions() if not any(region in held for held in present.values())]:
        findings.append(Finding.general("some regions occur in no reference", excerpt(unseen)))
    possible = len(spec.regions()) * len(cases)
    absent = possible - sum(map(len, present.values()))
    if absent and spec.both_empty == "perfect":
        cause = (
            f"{absent} of the {possible} regions of all cases are absent from their reference, and predicting nothing "
            "is perfect for each of those"
        )
        findings.append(Finding.general(cause, fix="Set `both_empty: skip` to leave them out."))
    return [*findings, *not_counted(scoring)]


def _require_publishable(task: SegmentationTask, context: Context) -> None:
    """A microscope's voxels are so small that real errors round to 0, and lie within the default tolerance."""
    voxels = [Voxel.of(grid, task.spec) for grid in task.rules.grids.values()]
    finest_mm = min((min(voxel.spacing_kji_mm) for voxel in voxels), default=1.0)
    has_default_tolerance = "nsd_tolerance_mm" not in task.selection.changed()
    for metric in task.metrics:
        is_distance = metric.unit in DISTANCE_UNITS or (has_default_tolerance and has_tolerance_in_mm(metric, task))
        if is_distance and finest_mm < _FINEST_SPACING_MM:
            raise ChallengeError(
                f"Task {task.folder.id} has voxels of {finest_mm:.2g} mm, so {metric.key} would not tell entries "
                "apart in the four decimals of metrics.json. Set `distance_unit: voxels`, or for pictures give "
                "spacing_mm in micrometres, in which distances and tolerances then count."
            )
    volume_keys = [metric.key for metric in task.metrics if metric.unit in VOLUME_UNITS]
    is_fine = any(voxel.volume_mm3 < _COARSE_VOXEL_MM3 for voxel in voxels)
    if volume_keys and is_fine and (small := _small_regions(task, context)):
        raise ChallengeError(
            f"Task {task.folder.id} has regions that average under {_SMALLEST_REGION_MM3 / 1000} mL "
            f"({excerpt(small)}), so {volume_keys[0]} would not tell entries apart in the four decimals of "
            "metrics.json. Leave the volumes out of `metrics`, or for pictures give spacing_mm in micrometres."
        )


def _small_regions(task: SegmentationTask, context: Context) -> list[str]:
    """Of those that have a volume key. Reads references only until each is known to be large enough."""
    volumes_mm3: dict[str, list[float]] = {
        region: []
        for region in task.spec.regions()
        if any(metric.unit in VOLUME_UNITS for metric in task.selection.metrics_of(region))
    }
    for name in task.references:
        for region, pair in regions(task.case(name, (), context.limits, EMPTY), task.spec):
            if region in volumes_mm3 and pair.overlap.reference:
                volumes_mm3[region].append(pair.overlap.reference * pair.voxel_mm3)
        if min(map(sum, volumes_mm3.values())) >= _SMALLEST_REGION_MM3 * len(task.references):
            break
    return [region for region, volumes in volumes_mm3.items() if sum(volumes) < _SMALLEST_REGION_MM3 * len(volumes)]


AUDIT = Audit(
    stand_ins=(EMPTY, ALL_FOREGROUND), of_stand_in=_review_references, require_publishable=_require_publishable
)
