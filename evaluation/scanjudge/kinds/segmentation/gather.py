"""What a result holds beside its scores, and what the organiser is told about the references from a lazy one."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from scanjudge.contract.metric import Metric
from scanjudge.contract.offers import Audit
from scanjudge.contract.task import EMPTY, Context, Gathered, MeasuredCase, Scoring
from scanjudge.core.errors import ChallengeError, Finding, count, excerpt
from scanjudge.kinds.segmentation.array_task import write_array
from scanjudge.kinds.segmentation.loading import DISTANCE_UNITS, VOLUME_UNITS, SegmentationTask, has_tolerance_in_mm
from scanjudge.kinds.segmentation.measure import ALL_FOREGROUND, Voxel, regions
from scanjudge.kinds.segmentation.metrics import METRICS, specificity
from scanjudge.kinds.segmentation.numbers import BY_NUMBER, require_steady_names
from scanjudge.kinds.segmentation.rated_task import write_consensus
from scanjudge.kinds.segmentation.rater_metrics import confidence
from scanjudge.kinds.segmentation.references import write_perfect
from scanjudge.kinds.segmentation.spec import SegmentationSpec, has_instance_maps
from scanjudge.kinds.segmentation.type_metrics import ABSENT_AS_ZERO, class_pq, mpq
from scanjudge.results.cases import CaseTable

SegmentationScoring = Scoring[SegmentationSpec, None]
_SHARES_OF_VOXELS = ("dice", "iou", "sensitivity", "specificity", "precision")  # no geometry bears on these
# The metrics that pass over small lesions, each with the counts that add up to a reference's other lesions.
_LESIONS_KEPT = {
    **dict.fromkeys(["lesion_dice", "lesion_hd95", "lesion_nsd"], ("lesion_tp", "lesion_fn")),
    "lesion_f1": ("object_tp", "object_fn"),
}


def gather(scoring: SegmentationScoring, gathered: Gathered) -> None:
    task = scoring.task
    require_steady_names(_facts(scoring, BY_NUMBER))
    gathered.settings |= {"eval_regions": task.spec.regions(), "instance_maps": has_instance_maps(task.folder)}
    readings = {reading for of_case in _facts(scoring, "read_as").values() for reading in of_case}
    if task.spec.instance_types:
        readings.discard("binary mask")
    if readings and any(metric.name not in _SHARES_OF_VOXELS for metric in task.metrics):
        gathered.settings["references_read_as"] = sorted(readings)
    gathered.extras = {"convention": gathered.settings["surface"], "one_side_empty": _facts(scoring, "one_side_empty")}
    if unscored := _facts(scoring, "unscored"):
        gathered.extras["unscored"] = unscored
    gathered.private_notices += _not_counted(scoring)
    if gathered.table.failed and task.spec.both_empty == "skip":
        _worsen_absent_regions(scoring, gathered.table)
    if task.spec.both_empty == "zero":
        _zero_absent_regions(scoring, gathered.table)
    if scoring.files:  # a lazy stand-in has none, and may be tried on a few cases only
        _drop_untested_keys(scoring, gathered)


def _facts(scoring: SegmentationScoring, name: str) -> dict[str, Any]:
    """By case, for the cases in which that fact is not empty."""
    return {case: measured.facts[name] for case, measured in scoring.measured.items() if measured.facts.get(name)}


def _not_counted(scoring: SegmentationScoring) -> list[Finding]:
    return [*_unscored_voxels(scoring), *_dropped_lesions(scoring.measured.values())]


def _unscored_voxels(scoring: SegmentationScoring) -> list[Finding]:
    """What the ignore label and the regions of interest did, even if that was nothing."""
    spec = scoring.task.spec
    causes = [f"the ignore_label {spec.ignore_label}"] if spec.ignore_label else []
    causes += ["the regions of interest"] if spec.roi else []
    if not causes:
        return []
    cases = _facts(scoring, "unscored").values()
    total = {name: sum(case[name] for case in cases) for name in ("voxels", "reference", "prediction")}
    cause = f"{' and '.join(causes)} left {count(total['voxels'], 'voxel')} of {count(len(cases), 'case')} unscored"
    detail = f"{total['reference']} are labelled in the references and {total['prediction']} in the predictions"
    return [Finding.general(cause, detail if cases else "")]


def _dropped_lesions(cases: Collection[MeasuredCase]) -> list[Finding]:
    """For the regions in which lesion-wise scores have nothing to find."""
    lesions: dict[str, float] = {}
    for case in cases:
        for region in case.facts["in_reference"]:
            if "lesion_tp" in (values := case.values.get(region, {})):
                lesions[region] = lesions.get(region, 0) + values["lesion_tp"] + values["lesion_fn"]
    cause = "every reference lesion is under lesion.min_volume_mm3, so lesion-wise scores have nothing to find"
    regions = [region for region, kept in lesions.items() if not kept]
    return [Finding.general(cause, f"in {excerpt(regions)}", "Lower that setting.")] if regions else []


def _worsen_absent_regions(scoring: SegmentationScoring, table: CaseTable) -> None:
    """Where a failed case's reference lacks a region, gives it the worst value that any case has in any region.

    Had the case been sent, that region might have been left out. The worst on a small grid, or under a small
    penalty, can be better than the mean of the rest, and failing would then improve that mean.
    """
    for metric in scoring.task.metrics:
        if metric.whole_set and metric.name != "volume_rmse":  # only its terms have an order
            continue
        by_case: Mapping[str, Mapping[str, dict[str, Any]]] = table.terms if metric.whole_set else table.values
        found = [row[metric.name] for rows in by_case.values() for row in rows.values() if metric.name in row]
        worst = (min if metric.higher_is_better else max)(found, default=None)
        for case in table.failed:
            for region, row in by_case.get(case, {}).items():
                if metric.name in row and region not in scoring.measured[case].facts["in_reference"]:
                    row[metric.name] = worst


def _zero_absent_regions(scoring: SegmentationScoring, table: CaseTable) -> None:
    """A region on neither side was measured as under `perfect`. It gets 0 wherever a false prediction would."""
    shares = [metric.name for metric in (*METRICS, class_pq) if metric.worst == 0 and metric is not specificity]
    for case, measured in scoring.measured.items():
        present = {*measured.facts["in_reference"], *measured.facts["one_side_empty"]}
        for region in scoring.task.spec.regions().keys() - present:
            row = table.values[case].get(region, {})
            row |= {name: 0.0 for name in shares if name in row}
            if mpq.name in (terms := table.terms.get(case, {}).get(region, {})) and case not in table.failed:
                terms[mpq.name] = ABSENT_AS_ZERO


def _drop_untested_keys(scoring: SegmentationScoring, gathered: Gathered) -> None:
    """Where empty regions are left out, predicting nothing would win a key for which the references hold nothing.

    What is predicted plays no part, so that entries have the same keys.
    """
    spec, selection = scoring.task.spec, scoring.task.selection
    present = {region for regions in _facts(scoring, "in_reference").values() for region in regions}
    untested = []
    for metric in selection.metrics:
        regions = [region for region in spec.regions() if selection.applies(metric, region)]
        needs_reference = metric.name in spec.skip_empty_reference
        needs_reference |= metric.name == confidence.name and spec.both_empty == "skip"
        if present.isdisjoint(regions):
            if needs_reference:
                gathered.left_out = [*gathered.left_out, metric.name]
                gathered.notices.append(Finding.general(f"{metric.key} is left out, as every reference is empty"))
        elif needs_reference or spec.both_empty == "skip":
            tested = _tested_regions(metric, scoring.measured.values()) if spec.both_empty == "skip" else present
            if tested.isdisjoint(regions):
                raise ChallengeError(
                    f"Every lesion of the references is under min_volume_mm3, so {metric.key} would be perfect for an "
                    "empty submission. Lower that setting."
                )
            untested += [metric.score_key.of_part(region).name for region in regions if region not in tested]
    if untested:
        gathered.left_out_keys = untested
        cause = "keys are left out, as no reference holds anything for them to count"
        gathered.private_notices.append(Finding.general(cause, excerpt(untested)))


def _tested_regions(metric: Metric, cases: Collection[MeasuredCase]) -> set[str]:
    """A failed case has no counts, and its regions are taken to hold a lesion."""
    counts = _LESIONS_KEPT.get(metric.name)
    return {
        region
        for case in cases
        for region in case.facts["in_reference"]
        if counts is None or any(case.values[region].get(name, 1) for name in counts)
    }


_FINEST_SPACING_MM = 0.001
_SMALLEST_REGION_MM3 = 10.0  # which is 100 in the last decimal of a volume in mL
_COARSE_VOXEL_MM3 = 0.01  # from here on ten wrong voxels show, so no reference need be read


def _review_references(scoring: SegmentationScoring) -> list[Finding]:
    spec, cases = scoring.task.spec, scoring.measured
    present = _facts(scoring, "in_reference")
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
    if scoring.task.folder.structures:  # `init` compares the files of any other task
        uses = Counter(cases[case].digest for case in present)
        if alike := [case for case in present if uses[cases[case].digest] > 1]:
            findings.append(Finding(excerpt(alike), "duplicate cases: each has the same reference as another"))
    return [*findings, *_not_counted(scoring)]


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


def _write_perfect(task: SegmentationTask, target: Path) -> None:
    if task.spec.array_file:
        write_array(task, target)
    elif task.folder.has_raters or task.spec.probabilities:
        write_consensus(task, target)
    else:
        write_perfect(task, target)


AUDIT = Audit(
    stand_ins=(EMPTY, ALL_FOREGROUND),
    of_stand_in=_review_references,
    require_publishable=_require_publishable,
    write_perfect=_write_perfect,
)
