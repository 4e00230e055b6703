"""The metrics that need each rater's mask, or the predicted probabilities."""

from collections.abc import Iterable
from statistics import fmean, pstdev
from typing import Annotated

import numpy as np
from pydantic import Field

from scanjudge.contract.metric import LEFT_OUT, LeftOut
from scanjudge.core.schema import Settings
from scanjudge.kinds.segmentation.metrics import segmentation_metric, share, volume
from scanjudge.kinds.segmentation.ratings import RatedPair
from scanjudge.metrics.calibration import calibration_error, level_counts, normal_crps

LEVELS = [tenths / 10 for tenths in range(1, 10)]


class CalibrationSettings(Settings):
    ece_bins: Annotated[int, Field(ge=1, le=1000)] = Field(15, description="the bins of confidence in ece")


def _mean_dice(pair: RatedPair, counts: Iterable[Iterable[int]]) -> float | LeftOut:
    """Each count has the voxels of a reference, of a prediction and of both. `both_empty` holds for each."""
    scores = [
        2 * shared / (marked + predicted) if marked + predicted else 1.0
        for marked, predicted, shared in counts
        if marked + predicted or not pair.maps.skips_empty
    ]
    return fmean(scores) if scores else LEFT_OUT


@share(key="RaterDice")
def rater_dice(pair: RatedPair) -> float | LeftOut:
    """The mean of the Dice against each rater."""
    predicted = pair.ratings.predicted(pair.labels)
    masks = pair.ratings.masks(pair.labels)
    return _mean_dice(pair, ([int(np.count_nonzero(m)) for m in (mask, predicted, mask & predicted)] for mask in masks))


@share(key="LevelDice")
def level_dice(pair: RatedPair) -> float | LeftOut:
    """The mean Dice of the raters' share and the probability, both cut from 0.1, 0.2, ... and 0.9 upward."""
    ratings = pair.ratings
    counts = level_counts(ratings.votes(pair.labels), ratings.probability(pair.labels), ratings.count, LEVELS)
    return _mean_dice(pair, counts.tolist())


@share(key="Confidence")
def confidence(pair: RatedPair) -> float | LeftOut:
    """The mean of two means: of the probability inside the consensus, and of 1 minus it outside."""
    inside = pair.tally.mean_probability(pair.ratings.votes_inside)
    outside = pair.tally.mean_probability(pair.ratings.votes_outside)
    if inside is None:
        return LEFT_OUT if pair.maps.skips_empty else 1 - (outside or 0.0)
    return inside if outside is None else (inside + 1 - outside) / 2


@segmentation_metric(key="Brier", higher_is_better=False, best=0.0, worst=1.0)
def brier(pair: RatedPair) -> float:
    """The mean squared difference between the probability and a rater's mask, over voxels and raters."""
    return pair.tally.brier


@segmentation_metric(key="ECE", higher_is_better=False, best=0.0, worst=1.0, settings=CalibrationSettings)
def ece(pair: RatedPair, settings: CalibrationSettings) -> float:
    """The expected calibration error of each voxel's most probable label, as a mean over the raters."""
    return calibration_error(pair.ratings.label_maps(), pair.ratings.probabilities(), settings.ece_bins)


@volume(key="VolumeCRPS")
def volume_crps(pair: RatedPair) -> float:
    """The CRPS of the summed probabilities' volume, under a normal distribution of the raters' volumes."""
    volumes_ml = pair.rater_volumes_ml
    return normal_crps(fmean(volumes_ml), pstdev(volumes_ml), pair.expected_volume_ml)


OF_PROBABILITIES = (level_dice, confidence, brier, ece, volume_crps)
RATER_METRICS = (rater_dice, *OF_PROBABILITIES)
