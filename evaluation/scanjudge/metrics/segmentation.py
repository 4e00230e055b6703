"""Segmentation metrics on arrays.

Masks are 2D or 3D arrays of booleans, or of 0 and 1. `spacing_mm` has one value per array axis, in the
array's own axis order. Two empty masks score perfectly. With exactly one empty, overlaps are 0 and
distances are `penalty_mm`, by default the grid's diagonal.

Conventions for surfaces:

- `directed` (MONAI): border voxels; a percentile is taken per direction and the larger one counts.
- `pooled` (MedPy): border voxels; a percentile is taken over both directions together.
- `area_weighted` (surface-distance, BraTS 2023): surface elements weighted by area, per direction.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.metrics.instances import BRATS_PENALTY_MM, LesionScores, PanopticScores, lesion_wise, panoptic
from scanjudge.metrics.masks import LabelMap, components
from scanjudge.metrics.regions import Method, diagonal_mm, score_region
from scanjudge.metrics.runs import Runs
from scanjudge.metrics.surface import Convention, SurfaceDistances


def _encode(array: ArrayLike, name: str, binary: bool) -> LabelMap:
    array = np.asarray(array)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a numeric 2D or 3D array, got shape {array.shape} of {array.dtype}")
    runs = Runs.from_array(array)
    values = runs.values.astype(np.float64)
    wrong = ~((values >= 0) & (values <= (1 if binary else 2**53)) & (values == np.rint(values)))
    if wrong.any():
        expected = "booleans, or 0 and 1; select a region first" if binary else "whole, non-negative labels"
        raise ValueError(f"{name} must hold {expected}; got {values[wrong][0]:g}")
    return LabelMap.from_runs(replace(runs, values=values.astype(np.int64)))


def _pair(reference: ArrayLike, prediction: ArrayLike, binary: bool = True) -> tuple[LabelMap, LabelMap]:
    if np.shape(reference) != np.shape(prediction):
        raise ValueError(f"prediction has shape {np.shape(prediction)}, reference has {np.shape(reference)}")
    return _encode(reference, "reference", binary), _encode(prediction, "prediction", binary)


def _spacing(spacing_mm: Sequence[float], ndim: int) -> tuple[float, ...]:
    spacing = tuple(float(step) for step in spacing_mm)
    if len(spacing) != ndim or not all(0 < step < math.inf for step in spacing):
        raise ValueError(f"spacing_mm must be {ndim} positive numbers, one per array axis; got {spacing}")
    return spacing


def _method(
    reference: ArrayLike, spacing_mm: Sequence[float], convention: Convention, penalty_mm: float | None
) -> Method:
    spacing = _spacing(spacing_mm, np.ndim(reference))
    return Method(spacing, diagonal_mm(np.shape(reference), spacing) if penalty_mm is None else penalty_mm, convention)


def _tolerance(tolerance_mm: float) -> float:
    if not 0 <= tolerance_mm < math.inf:
        raise ValueError(f"tolerance_mm must be zero or positive, got {tolerance_mm}")
    return tolerance_mm


def _one(metric: str, reference: ArrayLike, prediction: ArrayLike, method: Method) -> float:
    return score_region(*_pair(reference, prediction), [metric], method)[metric]


def dice(reference: ArrayLike, prediction: ArrayLike) -> float:
    """2 |R and P| / (|R| + |P|), from 0 to 1; higher is better."""
    return _one("dice", reference, prediction, Method((), 0.0))


def iou(reference: ArrayLike, prediction: ArrayLike) -> float:
    """|R and P| / |R or P|, from 0 to 1; higher is better."""
    return _one("iou", reference, prediction, Method((), 0.0))


def hd(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    convention: Convention = "directed",
    penalty_mm: float | None = None,
) -> float:
    """Hausdorff distance: the largest distance from either surface to the other, in mm; lower is better."""
    return _one("hd", reference, prediction, _method(reference, spacing_mm, convention, penalty_mm))


def hd95(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    convention: Convention = "directed",
    penalty_mm: float | None = None,
) -> float:
    """The 95th percentile of the surface distances, in mm; lower is better.

    `directed` and `pooled` interpolate linearly; `area_weighted` takes the first distance at which
    95% of the area is reached.
    """
    return _one("hd95", reference, prediction, _method(reference, spacing_mm, convention, penalty_mm))


def assd(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    convention: Convention = "directed",
    penalty_mm: float | None = None,
) -> float:
    """The mean over both surfaces' points (or area) of the distance to the other, in mm; lower is better."""
    return _one("assd", reference, prediction, _method(reference, spacing_mm, convention, penalty_mm))


def nsd(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    tolerance_mm: float,
    *,
    convention: Convention = "directed",
) -> float:
    """Normalised surface Dice: the share of both surfaces within `tolerance_mm` of the other; higher is better."""
    method = replace(_method(reference, spacing_mm, convention, None), tolerance_mm=_tolerance(tolerance_mm))
    return _one("nsd", reference, prediction, method)


def surface_distances(
    reference: ArrayLike, prediction: ArrayLike, spacing_mm: Sequence[float], *, convention: Convention = "directed"
) -> SurfaceDistances:
    """The geometry of two non-empty masks, from which several metrics can be read at little extra cost."""
    r, p = _pair(reference, prediction)
    return SurfaceDistances(r.mask(), p.mask(), _spacing(spacing_mm, r.ndim), convention)


def lesion_scores(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    *,
    growth: int = 3,
    min_volume_mm3: float = 50.0,
    penalty_mm: float = BRATS_PENALTY_MM,
) -> LesionScores:
    """Lesion-wise Dice and area-weighted HD95 of BraTS 2023; the defaults are its glioma settings.

    Reference pieces that meet after `growth` dilations form one lesion, and lesions of at most
    `min_volume_mm3` are dropped. Each missed lesion and each stray component counts as Dice 0 and
    `penalty_mm`. With nothing to count, the scores are 1 and 0.
    """
    r, p = _pair(reference, prediction)
    return lesion_wise(r.mask(), p.mask(), _spacing(spacing_mm, r.ndim), growth, min_volume_mm3, penalty_mm)


def panoptic_quality(reference: ArrayLike, prediction: ArrayLike, *, instance_maps: bool = False) -> PanopticScores:
    """Mean IoU of matched instances times tp / (tp + fp/2 + fn/2) (Kirillov et al., 2019); higher is better.

    Instances are 26-connected components, or with `instance_maps` the distinct non-zero values. As in
    panoptica, a pair matches at an IoU of at least 0.5. With no instance on either side the result is 1.
    """
    r, p = _pair(reference, prediction, binary=not instance_maps)
    return panoptic(r, p) if instance_maps else panoptic(components(r.mask()), components(p.mask()))


def score_regions(
    reference: ArrayLike,
    prediction: ArrayLike,
    spacing_mm: Sequence[float],
    regions: Mapping[str, Sequence[int]],
    *,
    metrics: Collection[str] = ("dice", "hd95"),
    convention: Convention = "directed",
    tolerance_mm: float | Mapping[str, float] = 1.0,
    penalty_mm: float | None = None,
) -> dict[str, dict[str, float]]:
    """Region -> metric -> value for two label maps, each region being a list of non-zero labels."""
    r, p = _pair(reference, prediction, binary=False)
    method, scores = _method(reference, spacing_mm, convention, penalty_mm), {}
    if penalty_mm is not None:
        method = replace(method, lesion_penalty_mm=penalty_mm)
    for name, labels in regions.items():
        if min(labels, default=0) < 1:
            raise ValueError(f"region {name} must list positive labels, got {list(labels)}")
        tolerance = _tolerance(tolerance_mm[name] if isinstance(tolerance_mm, Mapping) else tolerance_mm)
        scores[name] = score_region(
            r.select(labels), p.select(labels), metrics, replace(method, tolerance_mm=tolerance)
        )
    return scores
