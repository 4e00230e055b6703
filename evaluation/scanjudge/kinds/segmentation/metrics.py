"""The built-in segmentation metrics: of voxels, of surfaces and of objects. They use a plug-in's contract."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from scanjudge.contract.evidence import Measurements, Part, Score, Scores, weighted_mean, with_overall
from scanjudge.contract.metric import LEFT_OUT, LeftOut, Matcher, metric
from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.spec import (
    ConnectivitySettings,
    DistanceSettings,
    LesionDistanceSettings,
    LesionNsdSettings,
    LesionSettings,
    MatchingSettings,
    NsdSettings,
    PanopticSettings,
    PenaltySettings,
)
from scanjudge.metrics import instances, topology
from scanjudge.metrics.curves import ratio
from scanjudge.metrics.instances import BRATS_PENALTY_MM, LesionMatches, ObjectMatches
from scanjudge.metrics.object_table import lesion_table, object_table
from scanjudge.metrics.pair import Distance, Pair


def grid_voxels(pair: Pair, _: object = None) -> int:
    """No count of objects is larger."""
    return math.prod(pair.shape)


def grid_volume_ml(pair: Pair, _: object = None) -> float:
    """No volume is larger."""
    return pair.volume_ml(grid_voxels(pair))


segmentation_metric = partial(metric, "segmentation")
share = partial(segmentation_metric, higher_is_better=True, best=1.0, worst=0.0)
distance = partial(segmentation_metric, higher_is_better=False, best=0.0, unit="mm")
volume = partial(segmentation_metric, higher_is_better=False, best=0.0, worst=grid_volume_ml, unit="mL")
miscount = partial(segmentation_metric, higher_is_better=False, best=0.0, worst=grid_voxels)


def _volumes(pair: Pair) -> dict[str, float]:
    overlap = pair.overlap
    return {"reference_ml": pair.volume_ml(overlap.reference), "prediction_ml": pair.volume_ml(overlap.prediction)}


def term_columns(measurements: Measurements, width: int) -> dict[Part, Array]:
    """Each region's terms as [place in the term, case], with NaN for a case that is left out."""
    return {
        region: np.array([term or [np.nan] * width for term in terms], float).T
        for region, terms in measurements.terms.items()
    }


def _pool_dice(measurements: Measurements, weights: Array, settings: None) -> Scores:
    """A region that no case has on either side is perfect. A resample that merely misses it has no score."""
    scores = {}
    for region, (shared, total) in term_columns(measurements, 2).items():
        holds_region = total > 0
        draws = ratio(2 * weighted_mean(shared, weights).draws, weighted_mean(total, weights).draws)
        scores[region] = Score(draws if holds_region.any() else np.ones(len(weights)), [holds_region])
    return with_overall(scores)


def _root_mean_square(measurements: Measurements, weights: Array, settings: None) -> Scores:
    squares = {region: weighted_mean(errors**2, weights) for region, (errors,) in term_columns(measurements, 1).items()}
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


pooled_dice = replace(pooled_dice, reduce=_pool_dice)
volume_rmse = replace(volume_rmse, reduce=_root_mean_square)
_OF_VOXELS = (dice, iou, sensitivity, specificity, precision, pooled_dice, volume_diff, volume_rmse)


def _diagonal(pair: Pair, settings: DistanceSettings) -> float:
    return math.hypot(*pair.shape) if settings.in_voxels else pair.diagonal_mm


def _distance(pair: Pair, settings: DistanceSettings, name: Distance) -> float:
    penalty = settings.penalty_mm or _diagonal(pair, settings)
    return pair.distance(name, penalty, settings.surface, settings.surface_connectivity, settings.in_voxels)


def worst_distance(pair: Pair, settings: DistanceSettings) -> float:
    """A penalty can be shorter than a real distance, and a failed case must never beat one that was sent."""
    return max(settings.penalty_mm or 0.0, _diagonal(pair, settings))


def _has_one_empty_side(pair: Pair, _: DistanceSettings) -> bool:
    return bool(pair.overlap.reference) != bool(pair.overlap.prediction)


_surface_distance = partial(distance, settings=DistanceSettings, worst=worst_distance, is_penalised=_has_one_empty_side)


@_surface_distance(key="ASSD")
def assd(pair: Pair, settings: DistanceSettings) -> float:
    """The mean distance to the other surface, over both surfaces together."""
    return _distance(pair, settings, "assd")


@_surface_distance(key="MASD")
def masd(pair: Pair, settings: DistanceSettings) -> float:
    """The mean of the two directions' mean distances, so that both surfaces weigh the same."""
    return _distance(pair, settings, "masd")


@share(key="NSD", settings=NsdSettings)
def nsd(pair: Pair, settings: NsdSettings) -> float:
    """The share of both surfaces that lies within the tolerance of the other."""
    tolerance = settings.tolerance(pair.region)
    return pair.nsd(tolerance, settings.surface, settings.surface_connectivity, settings.in_voxels)


@_surface_distance(key="HD95")
def hd95(pair: Pair, settings: DistanceSettings) -> float:
    """The 95th percentile of the distances between the surfaces."""
    return _distance(pair, settings, "hd95")


@_surface_distance(key="HD")
def hd(pair: Pair, settings: DistanceSettings) -> float:
    """The largest distance from either surface to the other."""
    return _distance(pair, settings, "hd")


_OF_SURFACES = (hd, hd95, assd, masd, nsd)


def _lesions(pair: Pair, settings: LesionSettings) -> LesionMatches:
    return pair.lesions(settings.lesion.growth, settings.lesion.min_volume_mm3)


def _lesion_score(pair: Pair, settings: LesionSettings, read: Callable[[LesionMatches], float]) -> float | LeftOut:
    """A region whose lesions are all too small to count is an empty one."""
    lesions = _lesions(pair, settings)
    return LEFT_OUT if pair.maps.skips_empty and not (lesions.tp or lesions.fp or lesions.fn) else read(lesions)


def _lesion_counts(pair: Pair, settings: LesionSettings) -> dict[str, float]:
    return _lesions(pair, settings).counts()


def _worst_lesion_distance(pair: Pair, settings: PenaltySettings) -> float:
    return max(settings.penalty_mm or BRATS_PENALTY_MM, pair.diagonal_mm)


def _lesion_table(pair: Pair, settings: LesionSettings) -> Array:
    return lesion_table(_lesions(pair, settings), pair.voxel_mm3)


_LESION_WISE = {"counts": _lesion_counts, "matcher": Matcher("lesion", _lesion_table)}


@share(key="LesionDice", settings=LesionSettings, **_LESION_WISE)
def lesion_dice(pair: Pair, settings: LesionSettings) -> float | LeftOut:
    """The mean Dice over lesions, as in BraTS 2023; a missed or false lesion counts as 0."""
    return _lesion_score(pair, settings, LesionMatches.dice)


@distance(
    key="LesionHD95",
    settings=LesionDistanceSettings,
    worst=_worst_lesion_distance,
    is_penalised=lambda pair, settings: _lesions(pair, settings).unmatched > 0,
    **_LESION_WISE,
)
def lesion_hd95(pair: Pair, settings: LesionDistanceSettings) -> float | LeftOut:
    """The mean area-weighted HD95 over lesions, as in BraTS 2023; a missed or false lesion counts as the penalty."""
    return _lesion_score(pair, settings, lambda lesions: lesions.hd95(settings.penalty_mm or BRATS_PENALTY_MM))


@share(key="LesionNSD", settings=LesionNsdSettings, **_LESION_WISE)
def lesion_nsd(pair: Pair, settings: LesionNsdSettings) -> float | LeftOut:
    """The mean NSD over the same lesions, on border voxels and with both directions weighing the same."""
    return _lesion_score(pair, settings, lambda lesions: lesions.nsd(settings.tolerance(pair.region)))


def _detection_matches(pair: Pair, settings: MatchingSettings) -> ObjectMatches:
    objects, matching = pair.objects(settings.connectivity), settings.matching
    return pair.once(
        ("detection", settings),
        lambda: ObjectMatches.of(objects, matching.rule, matching.min_iou, pair.voxel_mm3, matching.min_volume_mm3),
    )


def _detection(pair: Pair, settings: MatchingSettings) -> instances.DetectionScores:
    return _detection_matches(pair, settings).detection(pair.voxel_mm3)


def _detection_counts(pair: Pair, settings: MatchingSettings) -> dict[str, float]:
    found = _detection(pair, settings)
    return {"object_tp": found.tp, "object_fp": found.fp, "object_fn": found.fn}


def _panoptic_matches(pair: Pair, settings: PanopticSettings) -> ObjectMatches:
    objects = pair.objects(settings.connectivity)
    return pair.once(("panoptic", settings), lambda: ObjectMatches.of(objects, "one_to_one", settings.pq_min_iou))


def _panoptic(pair: Pair, settings: PanopticSettings) -> instances.PanopticScores:
    return _panoptic_matches(pair, settings).panoptic()


def _panoptic_counts(pair: Pair, settings: PanopticSettings) -> dict[str, float]:
    return _panoptic(pair, settings).counts()


def _object_table(matches: Callable[..., ObjectMatches], pair: Pair, settings: ConnectivitySettings) -> Array:
    """An instance map's objects keep their ids."""
    ids: list[Array | None] = [None, None]
    if pair.maps.instance_maps:
        ids = [None if side.is_binary else np.unique(side.labels) for side in pair.maps.intervals]
    return object_table(matches(pair, settings), pair.voxel_mm3, ids)


_OF_DETECTION = {
    "settings": MatchingSettings,
    "counts": _detection_counts,
    "matcher": Matcher("object", partial(_object_table, _detection_matches)),
}
_PANOPTIC = {
    "settings": PanopticSettings,
    "counts": _panoptic_counts,
    "matcher": Matcher("pq", partial(_object_table, _panoptic_matches)),
}


@share(key="LesionF1", **_OF_DETECTION)
def lesion_f1(pair: Pair, settings: MatchingSettings) -> float | LeftOut:
    """The F1 score of the objects that were found, missed and falsely predicted."""
    found = _detection(pair, settings)
    return LEFT_OUT if pair.maps.skips_empty and not (found.tp or found.fp or found.fn) else found.f1


@miscount(key="LesionCountDiff", **_OF_DETECTION)
def lesion_count_diff(pair: Pair, settings: MatchingSettings) -> float:
    """The absolute difference of the numbers of objects."""
    return _detection(pair, settings).count_difference


@volume(key="FPVolume", **_OF_DETECTION)
def fp_volume(pair: Pair, settings: MatchingSettings) -> float:
    """The volume of the predicted objects that have no match."""
    return _detection(pair, settings).fp_volume_ml


@volume(key="FNVolume", **_OF_DETECTION)
def fn_volume(pair: Pair, settings: MatchingSettings) -> float:
    """The volume of the reference's objects that have no match."""
    return _detection(pair, settings).fn_volume_ml


@share(key="PQ", **_PANOPTIC)
def pq(pair: Pair, settings: PanopticSettings) -> float:
    """Panoptic quality: the mean IoU of matched objects, times their F1 score."""
    return _panoptic(pair, settings).pq


@share(key="SQ", **_PANOPTIC)
def sq(pair: Pair, settings: PanopticSettings) -> float:
    """Segmentation quality: the mean IoU of the objects that are matched one to one, or 0 if none is."""
    return _panoptic(pair, settings).sq


@share(key="RQ", **_PANOPTIC)
def rq(pair: Pair, settings: PanopticSettings) -> float:
    """Recognition quality: the F1 score of that matching."""
    return _panoptic(pair, settings).rq


@miscount(key="Betti0", settings=ConnectivitySettings)
def betti0(pair: Pair, settings: ConnectivitySettings) -> float:
    """The absolute difference of the numbers of connected pieces."""
    return topology.betti0_error(*pair.masks, settings.connectivity)


@share(key="clDice")
def cldice(pair: Pair) -> float:
    """The harmonic mean of the share of each mask's skeleton that lies in the other mask."""
    # Thinning depends on the order of the axes: a volume is thinned as nibabel gives it, a picture as Pillow does.
    return topology.cldice(*pair.masks, pair.shape[::-1], reverse_axes=len(pair.shape) == 3)


_OF_LESIONS = (lesion_dice, lesion_hd95, lesion_nsd, lesion_f1, lesion_count_diff, fp_volume, fn_volume)
METRICS = (*_OF_VOXELS, *_OF_SURFACES, *_OF_LESIONS, pq, sq, rq, betti0, cldice)
