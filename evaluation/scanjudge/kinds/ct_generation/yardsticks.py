"""What real scans score against each other, beside what the generated volumes score at the same sample size.

N references cannot give two independent samples of N, and most scores depend on the size. So the second half of the
references is held out, and compared with the first half of either side.
"""

from __future__ import annotations

from statistics import fmean

from scanjudge.core.types import Array
from scanjudge.features.settings import PLANES
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.summary import Summary
from scanjudge.metrics.feature_sets import kid, mean_over_pairs, prdc
from scanjudge.metrics.frechet import frechet_distance, gaussian_distance


def yardsticks(spec: CtSpec, reference: Summary, prediction: Summary) -> dict[str, dict[str, float]]:
    """Key -> its `real` and its `generated` value."""
    real, generated = (_against_held_out(spec, reference, side) for side in (reference, prediction))
    rows = {key: {"real": real[key], "generated": generated[key]} for key in real if key in generated}
    if "ms_ssim" in spec.metrics and reference.ms_ssim is not None and prediction.ms_ssim is not None:
        rows[metrics.MS_SSIM.key] = {
            "real": mean_over_pairs(reference.ms_ssim),
            "generated": mean_over_pairs(prediction.ms_ssim),
        }
    return rows


def _against_held_out(spec: CtSpec, reference: Summary, side: Summary) -> dict[str, float]:
    held_out, half = reference.cases[1::2], len(reference.cases[::2])
    if len(held_out) < 2 or len(side.cases) < half:
        return {}
    scores: dict[str, float] = {}
    if side.fvd:
        chosen = (side.cases[::2] + side.cases[1::2])[:half]
        scores |= _of_rows(spec, reference.fvd_rows(held_out), side.fvd_rows(chosen))
    # Slices are kept as the moments of two halves, which have the right size only if the sets are equally large.
    if side.planes and len(side.cases[::2]) == half:
        pairs = [(reference.planes[plane][1], side.planes[plane][0]) for plane in PLANES]
        if min(part.n for pair in pairs for part in pair) > 1:
            scores[metrics.FID.key] = fmean(gaussian_distance(*pair) for pair in pairs)
    return scores


def _of_rows(spec: CtSpec, held_out: Array, rows: Array) -> dict[str, float]:
    scores = {}
    if "fvd" in spec.metrics:
        scores[metrics.FVD.key] = frechet_distance(held_out, rows)
    if "kid" in spec.metrics:
        scores[metrics.KID.key] = kid(held_out, rows)
    if "prdc" in spec.metrics and len(held_out) > spec.prdc.neighbours:
        values = prdc(held_out, rows, neighbours=spec.prdc.neighbours)._asdict()
        scores |= {metric.key: values[metric.name] for metric in metrics.CHOICES["prdc"]}
    return scores
