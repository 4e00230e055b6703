"""The scores of whole sets, under weights. A draw with too few volumes for a score is NaN."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from scanjudge.contract.evidence import OVERALL, Score, Scores
from scanjudge.contract.reductions import with_overall
from scanjudge.core.types import Array
from scanjudge.features.settings import PLANES
from scanjudge.kinds.ct_generation.evidence import Sets, Side
from scanjudge.metrics.feature_sets import Distances, Kernels, Prdc, mean_over_pairs
from scanjudge.metrics.frechet import Gaussian, chunked_distance, gaussian_distance


def _has_pairs(*times: Array) -> bool:
    return all(np.count_nonzero(of_side) > 1 for of_side in times)


def fvd(sets: Sets, weights: Array, settings: object) -> Scores:
    real, real_weights = sets.reference.weighed_rows(weights)
    generated, generated_weights = sets.prediction.weighed_rows(weights)
    spec = sets.spec.fvd

    def distance(real_times: Array, generated_times: Array) -> float:
        if not _has_pairs(real_times, generated_times):
            return np.nan
        if spec.chunk_size and sets.chunk_order:
            picks = _in_rounds(np.argsort(sets.prediction.positions(sets.chunk_order)), generated_times)
            return chunked_distance(real[picks], generated[picks], spec.chunk_size, spec.ridge)
        return gaussian_distance(Gaussian.fit(real, real_times), Gaussian.fit(generated, generated_times), spec.ridge)

    return {OVERALL: Score(np.array(list(map(distance, real_weights, generated_weights))))}


def _in_rounds(order: Array, times: Array) -> Array:
    """Each drawn case in its order, then those drawn twice, and so on. A chunk then seldom holds one case twice."""
    return np.concatenate([order[times[order] > done] for done in range(int(times.max()))])


def fid(sets: Sets, weights: Array, settings: object) -> Scores:
    sides = sets.reference, sets.prediction
    max_cases = sets.spec.fid.max_cases
    masks = [side.mask(side.measured[:max_cases]) for side in sides]

    def of_plane(plane: str) -> Score:
        real, generated = (_slice_sets(side, plane, weights, max_cases) for side in sides)
        draws = [gaussian_distance(a, b) if a and b else np.nan for a, b in zip(real, generated, strict=True)]
        return Score(np.array(draws), masks[:1] if sets.spec.paired else masks)

    # The planes rest on the same volumes, so their mean rests on no more than each does.
    scores = with_overall({plane: of_plane(plane) for plane in PLANES})
    return {**scores, OVERALL: scores[OVERALL]._replace(rests_on=scores[PLANES[0]].rests_on)}


def _slice_sets(side: Side, plane: str, weights: Array, max_cases: int | None) -> Iterator[Gaussian | None]:
    """One for each draw. The whole side has the moments that were summed as its volumes passed."""
    if side.summary and len(weights) == 1 and (weights == 1).all():
        yield side.summary.plane(plane)
        return
    included = side.measured[:max_cases]
    volumes = [side.slices(position)[plane] for position in side.positions(included)]
    for times in weights[:, side.mask(included)]:
        drawn = [volumes[n] for n in np.flatnonzero(times)]
        slice_times = np.repeat(times[times > 0], list(map(len, drawn)))
        yield Gaussian.fit(np.concatenate(drawn), slice_times) if len(drawn) > 1 else None


def kid(sets: Sets, weights: Array, settings: object) -> Scores:
    real, real_weights = sets.reference.weighed_rows(weights)
    generated, generated_weights = sets.prediction.weighed_rows(weights)
    if min(len(real), len(generated)) < 2:
        return {}
    kernels = Kernels.of(real, generated)
    draws = [
        kernels.distance(*times, paired=sets.spec.paired) if _has_pairs(*times) else np.nan
        for times in zip(real_weights, generated_weights, strict=True)
    ]
    return {OVERALL: Score(np.array(draws))}


def prdc(name: str, sets: Sets, weights: Array, settings: object) -> Scores:
    """`name` is that of one of the four scores."""
    real, real_weights = sets.reference.weighed_rows(weights)
    generated, generated_weights = sets.prediction.weighed_rows(weights)
    neighbours = sets.spec.prdc.neighbours
    if min(len(real), len(generated)) <= neighbours:
        return {}
    key = weights.tobytes()
    if key not in sets.memo:
        distances = Distances.of(real, generated)
        draws = zip(real_weights, generated_weights, strict=True)
        sets.memo[key] = np.array([distances.scores(neighbours, *times) for times in draws])
    counted = sets.prediction if name in ("precision", "density") else sets.reference
    return {OVERALL: Score(sets.memo[key][:, Prdc._fields.index(name)], [counted.mask()])}


def ms_ssim(sets: Sets, weights: Array, settings: object) -> Scores:
    likeness = sets.likeness()
    sampled = sets.prediction.mask(likeness["cases"])
    positions = sets.prediction.positions(likeness["cases"])
    pairs = likeness["pairs"]
    of_sample = weights[:, sampled] @ np.eye(len(pairs))[positions]  # in the table's order, which no name bears on
    draws = [mean_over_pairs(pairs, times) if _has_pairs(times) else np.nan for times in of_sample]
    return {OVERALL: Score(np.array(draws), [sampled])}
