"""Metrics that count voxels: overlaps and volumes."""

from dataclasses import replace

import numpy as np

from scanjudge.contract.evidence import Measurements, Part, Score, Scores
from scanjudge.contract.reductions import weighted_mean, with_overall
from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.metric_records.common import grid_volume_ml, share, volume
from scanjudge.metrics.curves import ratio
from scanjudge.metrics.pair import Pair


def _volumes(pair: Pair) -> dict[str, float]:
    return {
        "reference_ml": pair.volume_ml(pair.overlap.reference),
        "prediction_ml": pair.volume_ml(pair.overlap.prediction),
    }


def _columns(measurements: Measurements, width: int) -> dict[Part, Array]:
    """Each region's terms as [place in the term, case], with NaN for a case that is left out."""
    return {
        region: np.array([term or [np.nan] * width for term in terms], float).T
        for region, terms in measurements.terms.items()
    }


def _pool_dice(measurements: Measurements, weights: Array, settings: None) -> Scores:
    """A region that no case has on either side is perfect. A resample that merely misses it has no score."""
    scores = {}
    for region, (shared, total) in _columns(measurements, 2).items():
        holds_region = total > 0
        draws = ratio(2 * weighted_mean(shared, weights).draws, weighted_mean(total, weights).draws)
        scores[region] = Score(draws if holds_region.any() else np.ones(len(weights)), [holds_region])
    return with_overall(scores)


def _root_mean_square(measurements: Measurements, weights: Array, settings: None) -> Scores:
    squares = {region: weighted_mean(errors**2, weights) for region, (errors,) in _columns(measurements, 1).items()}
    return with_overall({region: Score(np.sqrt(mean.draws), mean.rests_on) for region, mean in squares.items()})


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


@share(key="PooledDice")
def pooled_dice(pair: Pair) -> tuple[float, float]:
    """One Dice for all cases, from their summed volumes, so that large regions weigh more."""
    if pair.failed:  # as if exactly the wrong voxels had been predicted
        return 0.0, pair.volume_ml(pair.scored_voxels)
    return pair.pooled_terms


@volume(key="VolumeDiff", counts=_volumes)
def volume_diff(pair: Pair) -> float:
    """The absolute difference of the two volumes."""
    return pair.volume_difference_ml


@volume(key="VolumeRMSE", counts=_volumes)
def volume_rmse(pair: Pair) -> tuple[float]:
    """The root mean square, over the cases, of the difference of the two volumes."""
    return (grid_volume_ml(pair) if pair.failed else pair.volume_difference_ml,)


METRICS = (
    dice,
    iou,
    sensitivity,
    specificity,
    precision,
    replace(pooled_dice, reduce=_pool_dice),
    volume_diff,
    replace(volume_rmse, reduce=_root_mean_square),
)
