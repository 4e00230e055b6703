"""Panoptic quality by class: of the types of typed instances, or else of the regions."""

from dataclasses import replace

import numpy as np

from scanjudge.contract.evidence import Measurements, Part, Score, Scores, weighted_mean, with_overall
from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.metrics import pq, term_columns
from scanjudge.kinds.segmentation.spec import PanopticSettings
from scanjudge.metrics.curves import ratio
from scanjudge.metrics.pair import Pair

ABSENT_AS_ZERO = (0.0, 0.0, 0.0)  # what a class on neither side adds to mpq, under `both_empty: zero`


def _panoptic_terms(pair: Pair, settings: PanopticSettings) -> tuple[float, float, float]:
    """The matches' summed IoU, TP + FP/2 + FN/2, and the score of a class that no case has on either side."""
    if pair.failed:  # as if every voxel were a missed and a false object
        return 0.0, max(pair.scored_voxels, 1), 0.0
    counts = pq.further_values(pair.case, pair, settings)
    return counts["sq"] * counts["pq_tp"], counts["pq_tp"] + (counts["pq_fp"] + counts["pq_fn"]) / 2, 1.0


def _pool(measurements: Measurements, weights: Array, settings: PanopticSettings) -> Scores:
    """A resample that merely misses a class has no score for it."""
    scores: dict[Part, Score] = {}
    for region, (summed_iou, objects, if_absent) in term_columns(measurements, 3).items():
        holds_class = objects > 0
        if holds_class.any():
            draws = ratio(weighted_mean(summed_iou, weights).draws, weighted_mean(objects, weights).draws)
        else:
            draws = np.full(len(weights), np.fmin.reduce(if_absent))
        scores[region] = Score(draws, [holds_class])
    return with_overall(scores)


mpq = replace(
    pq,
    name="mpq",
    key="mPQ",
    measure=_panoptic_terms,
    reduce=_pool,
    description="One panoptic quality for each class, from the objects of all cases, and then their mean.",
)
class_pq = replace(
    pq, name="class_pq", key="ClassPQ", description="Each case's mean panoptic quality over its classes."
)
TYPE_METRICS = (mpq, class_pq)
