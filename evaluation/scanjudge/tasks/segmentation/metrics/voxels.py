"""Metrics that count voxels: overlaps and volumes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scanjudge.tasks.segmentation.metrics.common import grid_volume_ml, share, volume, volume_ml

if TYPE_CHECKING:
    from scanjudge.tasks.segmentation.pair import Pair


def _volumes(pair: Pair) -> dict[str, float]:
    return {
        "reference_ml": volume_ml(pair, pair.overlap.reference),
        "prediction_ml": volume_ml(pair, pair.overlap.prediction),
    }


def _pool_dice(cases: list[tuple[float, float]]) -> float:
    from scanjudge.metrics.overlap import pool_dice

    return pool_dice(cases)


def _root_mean_square(cases: list[tuple[float]]) -> float:
    from scanjudge.metrics.overlap import root_mean_square

    return root_mean_square(error for (error,) in cases)


@share(key="Dice")
def dice(pair: Pair) -> float:
    """Twice the shared voxels, over the sum of both masks' voxels."""
    return pair.overlap.dice


@share(key="IoU")
def iou(pair: Pair) -> float:
    """The shared voxels, over those in either mask."""
    return pair.overlap.iou


@share(key="Sensitivity")
def sensitivity(pair: Pair) -> float:
    """The share of the reference's voxels that were predicted."""
    return pair.overlap.sensitivity


@share(key="Specificity")
def specificity(pair: Pair) -> float:
    """The share of the voxels outside the reference that were not predicted."""
    return pair.overlap.specificity(pair.scored_voxels)


@share(key="Precision")
def precision(pair: Pair) -> float:
    """The share of the predicted voxels that are in the reference."""
    return pair.overlap.precision


@share(key="PooledDice", reduce=_pool_dice)
def pooled_dice(pair: Pair) -> tuple[float, float]:
    """One Dice for all cases, from their summed volumes, so that large regions weigh more."""
    if pair.failed:  # as if exactly the wrong voxels had been predicted
        return 0.0, volume_ml(pair, pair.scored_voxels)
    return pair.overlap.pooled_terms([pair.voxel_mm3])


@volume(key="VolumeDiff", counts=_volumes)
def volume_diff(pair: Pair) -> float:
    """The absolute difference of the two volumes."""
    return pair.overlap.volume_difference_ml([pair.voxel_mm3])


@volume(key="VolumeRMSE", reduce=_root_mean_square, counts=_volumes)
def volume_rmse(pair: Pair) -> tuple[float]:
    """The root mean square, over the cases, of the difference of the two volumes."""
    return (grid_volume_ml(pair) if pair.failed else volume_diff(pair),)


METRICS = (dice, iou, sensitivity, specificity, precision, pooled_dice, volume_diff, volume_rmse)
