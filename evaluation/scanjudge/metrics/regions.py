"""Several metrics of one region at once, with the rules for empty masks, for the functions on arrays."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from scanjudge.metrics.instances import BRATS_PENALTY_MM, lesion_wise, panoptic
from scanjudge.metrics.masks import Connectivity, components
from scanjudge.metrics.overlap import Overlap
from scanjudge.metrics.packed import AnyMask
from scanjudge.metrics.surface import Convention, SurfaceDistances

METRICS = ("dice", "iou", "hd", "hd95", "assd", "masd", "nsd", "lesion_dice", "lesion_hd95", "pq")
_SURFACE = ("assd", "masd", "nsd", "hd95", "hd")


@dataclass(frozen=True)
class Method:
    """How a region is scored. `penalty_mm` is the distance given when exactly one mask is empty."""

    spacing_mm: tuple[float, ...]
    penalty_mm: float
    convention: Convention = "directed"
    tolerance_mm: float = 1.0
    lesion_penalty_mm: float = BRATS_PENALTY_MM
    connectivity: Connectivity = 6
    thickness_mm: float = 1.0  # of a 2D image


def diagonal_mm(shape: Sequence[int], spacing_mm: Sequence[float]) -> float:
    return math.hypot(*(size * step for size, step in zip(shape, spacing_mm, strict=True)))


def score_region(r: AnyMask, p: AnyMask, metrics: Collection[str], method: Method) -> dict[str, float]:
    """The requested metrics, and the counts behind the lesion-wise and panoptic ones."""
    if unknown := set(metrics) - set(METRICS):
        raise ValueError(f"metrics must be among {', '.join(METRICS)}, got {', '.join(sorted(unknown))}")
    overlap = Overlap.of(r, p)
    total = overlap.reference + overlap.prediction
    scores = {"dice": overlap.dice, "iou": overlap.iou}
    counts: dict[str, float] = {}

    wanted = [name for name in _SURFACE if name in metrics]
    if wanted and r and p:
        surfaces = SurfaceDistances(r, p, method.spacing_mm, method.convention, method.connectivity)
        for name in wanted:
            scores[name] = surfaces.nsd(method.tolerance_mm) if name == "nsd" else getattr(surfaces, name)()
    else:
        scores |= dict.fromkeys(wanted, method.penalty_mm if total else 0.0) | {"nsd": 0.0 if total else 1.0}

    if "lesion_dice" in metrics or "lesion_hd95" in metrics:
        smallest = 50.0 / method.thickness_mm
        lesions = lesion_wise(r.whole(), p.whole(), method.spacing_mm, 3, smallest, method.lesion_penalty_mm)
        scores |= {"lesion_dice": lesions.dice, "lesion_hd95": lesions.hd95}
        counts |= {"lesion_tp": lesions.tp, "lesion_fp": lesions.fp, "lesion_fn": lesions.fn}
    if "pq" in metrics:
        quality = panoptic(components(r.whole()), components(p.whole()))
        scores["pq"] = quality.pq
        counts |= {"sq": quality.sq, "rq": quality.rq, "pq_tp": quality.tp, "pq_fp": quality.fp, "pq_fn": quality.fn}
    return {name: float(scores[name]) for name in metrics} | counts
