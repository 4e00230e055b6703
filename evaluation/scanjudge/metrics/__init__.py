"""Arrays in, numbers out. Nothing here opens a file or imports torch."""

from typing import TYPE_CHECKING

from scanjudge._lazy import lazy_attributes

if TYPE_CHECKING:
    from scanjudge.metrics.frechet import frechet_distance
    from scanjudge.metrics.robustness import auc, balanced_error
    from scanjudge.metrics.segmentation import (
        assd,
        dice,
        hd,
        hd95,
        iou,
        lesion_scores,
        nsd,
        panoptic_quality,
        score_regions,
        surface_distances,
    )
    from scanjudge.metrics.similarity import clip_score

__all__ = [
    "assd",
    "auc",
    "balanced_error",
    "clip_score",
    "dice",
    "frechet_distance",
    "hd",
    "hd95",
    "iou",
    "lesion_scores",
    "nsd",
    "panoptic_quality",
    "score_regions",
    "surface_distances",
]

_ELSEWHERE = {
    "frechet_distance": "frechet",
    "clip_score": "similarity",
    "auc": "robustness",
    "balanced_error": "robustness",
}
__getattr__ = lazy_attributes(__name__, dict.fromkeys(__all__, "segmentation") | _ELSEWHERE)
