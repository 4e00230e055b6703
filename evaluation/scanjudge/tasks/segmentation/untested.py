"""Keys for which the references hold nothing to find. Predicting nothing would win them, so they are not given."""

from __future__ import annotations

from collections.abc import Collection

from scanjudge.core.errors import ChallengeError, Finding, excerpt
from scanjudge.results.model import TaskResult
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.per_case import MeasuredCase
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.selection import Selection

# The metrics that pass over small lesions, each with the counts that add up to a reference's other lesions.
_LESIONS_KEPT = {
    **dict.fromkeys(["lesion_dice", "lesion_hd95", "lesion_nsd"], ("lesion_tp", "lesion_fn")),
    "lesion_f1": ("object_tp", "object_fn"),
}


def drop_untested_keys(
    result: TaskResult, cases: Collection[MeasuredCase], spec: SegmentationSpec, selection: Selection
) -> None:
    """Only where empty regions are left out. What is predicted plays no part, so that entries have the same keys."""
    present = {region for case in cases for region in case.facts["in_reference"]}
    untested = []
    for metric in selection.metrics:
        regions = [region for region in spec.regions() if metric in selection.metrics_of(region)]
        needs_reference = metric.name in spec.skip_empty_reference
        if present.isdisjoint(regions):
            if needs_reference:
                result.left_out = [*result.left_out, metric.name]
                result.notices.append(Finding("", f"{metric.key} is left out, as every reference is empty"))
        elif needs_reference or spec.both_empty == "skip":
            tested = _tested_regions(metric, cases) if spec.both_empty == "skip" else present
            if tested.isdisjoint(regions):
                raise ChallengeError(
                    f"Every lesion of the references is under min_volume_mm3, so {metric.key} would be perfect for an "
                    "empty submission. Lower that setting."
                )
            untested += [metric.score_key.of_part(region).name for region in regions if region not in tested]
    if untested:
        result.left_out_keys = [*result.left_out_keys, *untested]
        cause = "keys are left out, as no reference holds anything for them to count"
        result.private_notices.append(Finding("", cause, excerpt(untested)))


def _tested_regions(metric: Metric, cases: Collection[MeasuredCase]) -> set[str]:
    """A failed case has no counts, and its regions are taken to hold a lesion."""
    counts = _LESIONS_KEPT.get(metric.name)
    return {
        region
        for case in cases
        for region in case.facts["in_reference"]
        if counts is None or any(case.values[region].get(count, 1) for count in counts)
    }
