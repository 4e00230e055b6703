"""What a segmentation result holds beside its scores, and which keys it lacks."""

from collections.abc import Collection, Mapping
from typing import Any

from scanjudge.contract.metric import Metric
from scanjudge.contract.task import Gathered, MeasuredCase, Scoring
from scanjudge.core.errors import ChallengeError, Finding, count, excerpt
from scanjudge.kinds.segmentation.spec import SegmentationSpec, has_instance_maps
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
    gathered.settings |= {"eval_regions": task.spec.regions(), "instance_maps": has_instance_maps(task.folder)}
    readings = {reading for of_case in facts(scoring, "read_as").values() for reading in of_case}
    if readings and any(metric.name not in _SHARES_OF_VOXELS for metric in task.metrics):
        gathered.settings["references_read_as"] = sorted(readings)
    gathered.extras = {"convention": gathered.settings["surface"], "one_side_empty": facts(scoring, "one_side_empty")}
    if unscored := facts(scoring, "unscored"):
        gathered.extras["unscored"] = unscored
    gathered.private_notices += not_counted(scoring)
    if gathered.table.failed and task.spec.both_empty == "skip":
        _worsen_absent_regions(scoring, gathered.table)
    if scoring.files:  # a lazy stand-in has none, and may be tried on a few cases only
        _drop_untested_keys(scoring, gathered)


def facts(scoring: SegmentationScoring, name: str) -> dict[str, Any]:
    """By case, for the cases in which that fact is not empty."""
    return {case: measured.facts[name] for case, measured in scoring.measured.items() if measured.facts.get(name)}


def not_counted(scoring: SegmentationScoring) -> list[Finding]:
    return [*_unscored_voxels(scoring), *_dropped_lesions(scoring.measured.values())]


def _unscored_voxels(scoring: SegmentationScoring) -> list[Finding]:
    """What the ignore label and the regions of interest did, even if that was nothing."""
    spec = scoring.task.spec
    causes = [f"the ignore_label {spec.ignore_label}"] if spec.ignore_label else []
    causes += ["the regions of interest"] if spec.roi else []
    if not causes:
        return []
    cases = facts(scoring, "unscored").values()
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


def _drop_untested_keys(scoring: SegmentationScoring, gathered: Gathered) -> None:
    """Where empty regions are left out, predicting nothing would win a key for which the references hold nothing.

    What is predicted plays no part, so that entries have the same keys.
    """
    spec, selection = scoring.task.spec, scoring.task.selection
    present = {region for regions in facts(scoring, "in_reference").values() for region in regions}
    untested = []
    for metric in selection.metrics:
        regions = [region for region in spec.regions() if selection.applies(metric, region)]
        needs_reference = metric.name in spec.skip_empty_reference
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
