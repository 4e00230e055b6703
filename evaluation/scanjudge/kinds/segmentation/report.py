"""The kind's section of the report, and what its viewer draws."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from scanjudge.contract.offers import Report
from scanjudge.contract.task import Case, Gathered
from scanjudge.contract.views import Outlines, Viewer
from scanjudge.kinds.segmentation.gather import SegmentationScoring
from scanjudge.kinds.segmentation.ratings import RatedPair, scored_pairs
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.metrics.pair import Pair


def _pictures(scoring: SegmentationScoring, gathered: Gathered) -> dict[str, object]:
    metrics = scoring.task.metrics
    return {"has_surfaces": any(metric.settings and "surface" in metric.settings.model_fields for metric in metrics)}


def _views(case: Case, scoring: SegmentationScoring, regions: Sequence[str]) -> Iterator[Outlines]:
    """Each region as it was scored."""
    spec = scoring.task.spec
    pair_of = dict(scored_pairs(case, spec))
    for region in regions:
        pair = pair_of.pop(region)
        maps = pair.maps
        if maps.instance_maps:
            sides = pair.reference_labels, pair.prediction_labels
        else:
            sides = pair.reference, pair.prediction
        spacing_mm = pair.spacing_mm if spec.spacing_mm else None
        notes = list(_notes(pair, spec))
        yield Outlines(*sides, region, has_objects=maps.instance_maps, spacing_mm=spacing_mm, notes=notes)


def _notes(pair: Pair, spec: SegmentationSpec) -> Iterator[str]:
    """Where the outlines are not those of the files."""
    if isinstance(pair, RatedPair) and pair.ratings.count > 1:
        yield f"The reference is the consensus of {pair.ratings.count} raters ({pair.ratings.consensus})."
    if spec.probabilities:
        yield "The predicted labels are drawn, and not their probabilities."
    if pair.maps.unscored.voxels:
        yield "Voxels that are not scored are cut out of both masks."


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="region")
VIEWER = Viewer(_views)
