"""Segmentation metrics on arrays.

Masks are 2D or 3D arrays of booleans, or of 0 and 1. `spacing_mm` has one value per array axis, in the
array's own axis order. Two empty masks score perfectly. With exactly one empty, overlaps are 0 and
distances are `penalty_mm`, by default the grid's diagonal. An array with an axis of length 1 is a 2D image,
and the spacing along that axis, which may be left out, counts in volumes only.

Conventions for surfaces:

- `directed` (MONAI): border voxels; a percentile is taken per direction and the larger one counts.
- `pooled` (MedPy): border voxels; a percentile is taken over both directions together.
- `area_weighted` (surface-distance, BraTS 2023): surface elements weighted by area, per direction.

`connectivity` says which voxels are neighbours: those that share a face (6), a face or an edge (18), or also a
corner (26); in 2D that is 4, 8 and 8 pixels. A border voxel has a neighbour outside its mask, and an object is a
set of voxels joined through neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import spanned_axes
from scanjudge.metrics import instances, topology
from scanjudge.metrics.geometry.masks import Connectivity
from scanjudge.metrics.geometry.runs import Runs, as_labels
from scanjudge.metrics.instances import BRATS_PENALTY_MM, DetectionScores, LesionScores, MatchRule, PanopticScores
from scanjudge.metrics.pair import CaseMaps, Distance, Pair
from scanjudge.metrics.surface import Convention, SurfaceDistances

REGION_METRICS = ("dice", "iou", "hd", "hd95", "assd", "masd", "nsd", "lesion_dice", "lesion_hd95", "pq")
_GLIOMA_GROWTH = 3
_GLIOMA_MIN_VOLUME_MM3 = 50.0


def _encode(array: ArrayLike, name: str, binary: bool) -> Runs:
    array = np.asarray(array)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a numeric 2D or 3D array, got shape {array.shape} of {array.dtype}")

    def checked(runs: Runs) -> Runs:
        values = runs.values.astype(np.float64)
        wrong = ~((values >= 0) & (values <= (1 if binary else 2**53)) & (values == np.rint(values)))
        if wrong.any():
            expected = "booleans, or 0 and 1; select a region first" if binary else "whole, non-negative labels"
            raise ValueError(f"{name} must hold {expected}; got {values[wrong][0]:g}")
        return replace(runs, values=as_labels(values))

    return Runs.from_array(array.reshape([array.shape[axis] for axis in spanned_axes(array.shape)]), checked)


def _voxel_size(spacing_mm: Sequence[float], shape: tuple[int, ...]) -> tuple[float, ...]:
    """With the thickness of a single slice, if that is given."""
    spacing = tuple(float(step) for step in spacing_mm)
    if len(spacing) not in (len(shape), len(spanned_axes(shape))) or not all(0 < step < math.inf for step in spacing):
        raise ValueError(f"spacing_mm must be {len(shape)} positive numbers, one per array axis; got {spacing}")
    return spacing


def _pair(reference: ArrayLike, prediction: ArrayLike, spacing_mm: Sequence[float], any_labels: bool = False) -> Pair:
    """Of all non-zero voxels. With `any_labels` the arrays need not be masks, and their values number the objects."""
    shape = np.shape(reference)
    if shape != np.shape(prediction):
        raise ValueError(f"prediction has shape {np.shape(prediction)}, reference has {shape}")
    runs = _encode(reference, "reference", not any_labels), _encode(prediction, "prediction", not any_labels)
    size, axes = _voxel_size(spacing_mm, shape), spanned_axes(shape)
    spacing = size if len(size) == len(axes) else tuple(size[axis] for axis in axes)
    thickness_mm = math.prod(size) / math.prod(spacing)
    return Pair(CaseMaps("", runs, spacing, instance_maps=any_labels, thickness_mm=thickness_mm))


def _in_voxels(reference: ArrayLike, prediction: ArrayLike, any_labels: bool = False) -> Pair:
    return _pair(reference, prediction, [1] * np.ndim(reference), any_labels)


def _tolerance(tolerance_mm: float) -> float:
    if not 0 <= tolerance_mm < math.inf:
        raise ValueError(f"tolerance_mm must be zero or positive, got {tolerance_mm}")
    return tolerance_mm


def dice(reference: ArrayLike, prediction: ArrayLike) -> float:
    """`2 |R and P| / (|R| + |P|)`, from 0 to 1; higher is better. Two empty masks score 1, and one empty mask 0."""
    return _in_voxels(reference, prediction).overlap.dice


def iou(reference: ArrayLike, prediction: ArrayLike) -> float:
    """`|R and P| / |R or P|`, from 0 to 1; higher is better. Two empty masks score 1, and one empty mask 0."""
    return _in_voxels(reference, prediction).overlap.iou


def sensitivity(reference: ArrayLike, prediction: ArrayLike) -> float:
    """`|R and P| / |R|`, also called recall; higher is better. Two empty masks score 1, and one empty mask 0."""
    return _in_voxels(reference, prediction).overlap.sensitivity


def precision(reference: ArrayLike, prediction: ArrayLike) -> float:
    """`|R and P| / |P|`; higher is better. Two empty masks score 1, and one empty mask 0."""
    return _in_voxels(reference, prediction).overlap.precision


def specificity(reference: ArrayLike, prediction: ArrayLike) -> float:
    """The share of the voxels outside R that are outside P too; higher is better.

    It is 1 if P is empty, or if R fills the grid.
    """
    return _in_voxels(reference, prediction).overlap.specificity(int(np.size(reference)))


def volume_ml(mask: ArrayLike, spacing_mm: Sequence[float]) -> float:
    """The mask's volume in mL, which is 0 if it is empty. A 2D array counts as 1 mm thick."""
    runs = _encode(mask, "mask", binary=True)
    return runs.count(runs.values > 0) * math.prod(_voxel_size(spacing_mm, np.shape(mask))) / 1000


def volume_difference_ml(reference: ArrayLike, prediction: ArrayLike, spacing_mm: Sequence[float]) -> float:
    """The absolute difference of the two volumes, in mL; lower is better. An empty mask has the volume 0."""
    return _pair(reference, prediction, spacing_mm).volume_difference_ml


def _cases(
    references: Sequence[ArrayLike], predictions: Sequence[ArrayLike], spacings_mm: Sequence[Sequence[float]]
) -> Iterator[Pair]:
    lengths = len(references), len(predictions), len(spacings_mm)
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(f"references, predictions and spacings_mm must each have one entry a case, got {lengths}")
    return map(_pair, references, predictions, spacings_mm)


def volume_rmse_ml(
    references: Sequence[ArrayLike], predictions: Sequence[ArrayLike], spacings_mm: Sequence[Sequence[float]]
) -> float:
    """The root mean square over cases of the difference in volume, in mL; lower is better.

    An empty mask has the volume 0, and a case with two empty masks counts. Empty lists raise ValueError.
    """
    cases = _cases(references, predictions, spacings_mm)
    return math.sqrt(math.fsum(pair.volume_difference_ml**2 for pair in cases) / len(references))


def pooled_dice(
    references: Sequence[ArrayLike], predictions: Sequence[ArrayLike], spacings_mm: Sequence[Sequence[float]]
) -> float:
    """`2 sum |R and P| / sum (|R| + |P|)` over cases, as in HECKTOR 2022; higher is better.

    Sizes are volumes, so a case with larger voxels weighs more. If every mask is empty, the result is 1.
    """
    cases = _cases(references, predictions, spacings_mm)
    shared, total = map(math.fsum, zip(*(pair.pooled_terms for pair in cases), strict=True))
    return 2 * shared / total if total else 1.0


class _DistanceFunction(Protocol):
    def __call__(
        self,
        reference: ArrayLike,
        prediction: ArrayLike,
        spacing_mm: Sequence[float],
        *,
        convention: Convention = ...,
        connectivity: Connectivity = ...,
        penalty_mm: float | None = ...,
    ) -> float: ...


def _distance_function(name: Distance, definition: str) -> _DistanceFunction:
    def distance(
        reference: ArrayLike,
        prediction: ArrayLike,
        spacing_mm: Sequence[float],
        *,
        convention: Convention = "directed",
        connectivity: Connectivity = 6,
        penalty_mm: float | None = None,
    ) -> float:
        """In mm; lower is better. Two empty masks score 0, and one `penalty_mm`, by default the grid's diagonal."""
        return _pair(reference, prediction, spacing_mm).distance(name, penalty_mm, convention, connectivity)

    distance.__name__ = distance.__qualname__ = name
    distance.__doc__ = f"{definition}\n\n{distance.__doc__}"
    return distance


hd = _distance_function("hd", "Hausdorff distance: the largest distance from either surface to the other.")
hd95 = _distance_function(
    "hd95",
    "The 95th percentile of the surface distances. `directed` and `pooled` interpolate linearly; `area_weighted` takes "
    "the first distance at which 95% of the area is reached.",
)
assd = _distance_function("assd", "The mean over both surfaces' points (or area) of the distance to the other.")
masd = _distance_function("masd", "The plain mean of the two directions' mean distances. `assd` pools them instead.")


def nsd(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    tolerance_mm: float,
    *,
    convention: Convention = "directed",
    connectivity: Connectivity = 6,
) -> float:
    """Normalised surface Dice: the share of both surfaces within `tolerance_mm` of the other; higher is better.

    Two empty masks score 1, and one empty mask 0.
    """
    return _pair(reference, prediction, spacing_mm).nsd(_tolerance(tolerance_mm), convention, connectivity)


def surface_distances(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    convention: Convention = "directed",
    connectivity: Connectivity = 6,
) -> SurfaceDistances:
    """The geometry of two masks, from which several metrics are read at little cost. An empty one raises ValueError."""
    return _pair(reference, prediction, spacing_mm).surfaces(convention, connectivity)


def lesion_scores(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    growth: int = _GLIOMA_GROWTH,
    min_volume_mm3: float = _GLIOMA_MIN_VOLUME_MM3,
    penalty_mm: float = BRATS_PENALTY_MM,
) -> LesionScores:
    """Lesion-wise Dice and area-weighted HD95 of BraTS 2023; the defaults are its glioma settings.

    Reference pieces that meet after `growth` dilations form one lesion, and lesions of at most
    `min_volume_mm3` are dropped. Each missed lesion and each stray component counts as Dice 0 and
    `penalty_mm`. With nothing to count, as for two empty masks, the scores are 1 and 0.
    """
    lesions = _pair(reference, prediction, spacing_mm).lesions(growth, min_volume_mm3)
    return LesionScores(lesions.dice(), lesions.hd95(penalty_mm), lesions.tp, lesions.fp, lesions.fn)


def lesion_nsd(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    tolerance_mm: float,
    *,
    growth: int = _GLIOMA_GROWTH,
    min_volume_mm3: float = _GLIOMA_MIN_VOLUME_MM3,
) -> float:
    """Lesion-wise NSD, on the lesions and matches of `lesion_scores`; higher is better.

    As in BraTS 2024, a lesion scores the plain mean of the two directions' shares of border voxels within
    `tolerance_mm`. Each missed lesion and each stray component counts as 0. With nothing to count, as for two empty
    masks, the result is 1.
    """
    return _pair(reference, prediction, spacing_mm).lesions(growth, min_volume_mm3).nsd(_tolerance(tolerance_mm))


def lesion_detection(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    connectivity: Connectivity = 26,
    match: MatchRule = "overlap",
    min_iou: float = 0.0,
    min_volume_mm3: float = 0.0,
    instance_maps: bool = False,
) -> DetectionScores:
    """Lesion F1 = 2 tp / (2 tp + fp + fn), the difference of the counts, and the volumes of the unmatched objects.

    Objects are connected components, or with `instance_maps` the distinct non-zero values of a map that has several.
    Those under `min_volume_mm3` are removed from both sides. Two objects can match if they share a voxel and their IoU
    is at least `min_iou`. With `overlap` every such pair does; `one_to_one` takes pairs from the highest IoU down, each
    object at most once. F1 is 1 if both sides are then empty, and 0 if one is.

    The defaults are those of ISLES 2022. ISLES 2024 is `one_to_one` at 0.2, and autoPET has `connectivity` 18.
    """
    pair = _pair(reference, prediction, spacing_mm, instance_maps)
    found = instances.ObjectMatches.of(pair.objects(connectivity), match, min_iou, pair.voxel_mm3, min_volume_mm3)
    return found.detection(pair.voxel_mm3)


def panoptic_quality(
    reference: ArrayLike,
    prediction: ArrayLike,
    *,
    instance_maps: bool = False,
    connectivity: Connectivity = 26,
    min_iou: float = 0.5,
) -> PanopticScores:
    """PQ = SQ x RQ (Kirillov et al., 2019); higher is better.

    SQ is the mean IoU of the matched instances, and RQ is tp / (tp + fp/2 + fn/2). Instances are connected components,
    or with `instance_maps` the distinct non-zero values of a map that has several. As in panoptica, a pair matches at
    an IoU of at least `min_iou`, from the highest down. All three are 1 if both sides are empty, and 0 if one is.
    """
    objects = _in_voxels(reference, prediction, instance_maps).objects(connectivity)
    return instances.ObjectMatches.of(objects, "one_to_one", min_iou).panoptic()


def betti0_error(reference: ArrayLike, prediction: ArrayLike, *, connectivity: Connectivity = 26) -> int:
    """The absolute difference of the numbers of connected components; lower is better. An empty mask has none."""
    return topology.betti0_error(*_in_voxels(reference, prediction).masks, connectivity)


def cldice(reference: ArrayLike, prediction: ArrayLike) -> float:
    """Centreline Dice (Shit et al., 2021): the harmonic mean of each skeleton's share inside the other mask.

    Skeletons are scikit-image's, by Lee's method in 3D and Zhang's in 2D. Thinning depends on the order of the axes:
    TopCoW passes (x, y, z), as nibabel loads it. Higher is better. Two empty masks score 1. Otherwise an empty
    skeleton, which thinning can leave of a small solid block, gives 0.
    """
    pair = _in_voxels(reference, prediction)
    return topology.cldice(*pair.masks, pair.shape[::-1])


def score_regions(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    regions: Mapping[str, Sequence[int]],
    *,
    metrics: Collection[str] = ("dice", "hd95"),
    convention: Convention = "directed",
    connectivity: Connectivity = 6,
    tolerance_mm: float | Mapping[str, float] = 1.0,
    penalty_mm: float | None = None,
) -> dict[str, dict[str, float]]:
    """Region -> metric -> value for two label maps, each region being a list of non-zero labels.

    A region that is empty on one side or both scores as the function of each metric says.
    """
    if unknown := set(metrics) - set(REGION_METRICS):
        raise ValueError(f"metrics must be among {', '.join(REGION_METRICS)}, got {', '.join(sorted(unknown))}")
    maps = replace(_pair(reference, prediction, spacing_mm, any_labels=True).maps, instance_maps=False)

    def score(name: str, labels: Sequence[int]) -> dict[str, float]:
        """The metrics asked for, and the counts behind the lesion-wise and panoptic ones."""
        if min(labels, default=0) < 1:
            raise ValueError(f"region {name} must list positive labels, got {list(labels)}")
        tolerance = _tolerance(tolerance_mm[name] if isinstance(tolerance_mm, Mapping) else tolerance_mm)
        pair = Pair(maps, name, tuple(labels))
        scores = {"dice": pair.overlap.dice, "iou": pair.overlap.iou}
        counts: dict[str, float] = {}
        for distance in get_args(Distance):
            if distance in metrics:
                scores[distance] = pair.distance(distance, penalty_mm, convention, connectivity)
        if "nsd" in metrics:
            scores["nsd"] = pair.nsd(tolerance, convention, connectivity)
        if "lesion_dice" in metrics or "lesion_hd95" in metrics:
            lesions = pair.lesions(_GLIOMA_GROWTH, _GLIOMA_MIN_VOLUME_MM3)
            scores["lesion_dice"] = lesions.dice()
            scores["lesion_hd95"] = lesions.hd95(BRATS_PENALTY_MM if penalty_mm is None else penalty_mm)
            counts |= lesions.counts()
        if "pq" in metrics:
            quality = instances.ObjectMatches.of(pair.objects(), "one_to_one", 0.5).panoptic()
            scores["pq"] = quality.pq
            counts |= quality.counts()
        return {metric: float(scores[metric]) for metric in metrics} | counts

    return {name: score(name, labels) for name, labels in regions.items()}
