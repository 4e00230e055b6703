"""Each score of a generator: its reduction under weights, its record, and the name under `metrics` that asks for it.

A draw with too few volumes for a score is NaN.
"""

from collections.abc import Iterable, Iterator
from functools import partial, reduce

import numpy as np

from scanjudge.contract.evidence import OVERALL, Score, Scores, with_overall
from scanjudge.contract.metric import Metric
from scanjudge.core.types import Array
from scanjudge.features.preprocess import PLANES
from scanjudge.kinds.ct_generation.evidence import Sets, Side
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.metrics.feature_sets import (
    Distances,
    Gaussian,
    Kernels,
    Prdc,
    chunked_distance,
    gaussian_distance,
    mean_over_pairs,
)
from scanjudge.results.keys import Key

_CENTRED = (
    "Fréchet distances are recomputed on resamples of volumes and centred on the observed score, because "
    "resampling biases them upward. Their intervals hold at this sample size only."
)
_NEIGHBOURS = (
    "The resamples of Precision, Recall, Density and Coverage are centred on the observed score, because a resample "
    "has fewer distinct neighbours. Their intervals hold at this sample size only."
)


def _has_pairs(*times: Array) -> bool:
    return all(np.count_nonzero(of_side) > 1 for of_side in times)


def _fvd(sets: Sets, weights: Array, settings: object) -> Scores:
    real, generated, draws = sets.weighed_rows(weights)
    spec = sets.spec.fvd

    def distance(real_times: Array, generated_times: Array) -> float:
        if not _has_pairs(real_times, generated_times):
            return np.nan
        if spec.chunk_size and sets.chunk_order:
            picks = _in_rounds(np.argsort(sets.prediction.positions(sets.chunk_order)), generated_times)
            return chunked_distance(real[picks], generated[picks], spec.chunk_size, spec.ridge)
        return gaussian_distance(Gaussian.fit(real, real_times), Gaussian.fit(generated, generated_times), spec.ridge)

    return {OVERALL: Score(np.array([distance(*times) for times in draws]))}


def _in_rounds(order: Array, times: Array) -> Array:
    """Each drawn case in its order, then those drawn twice, and so on. A chunk then seldom holds one case twice."""
    return np.concatenate([order[times[order] > done] for done in range(int(times.max()))])


def _fid(sets: Sets, weights: Array, settings: object) -> Scores:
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
        yield reduce(Gaussian.joined, side.summary.planes[plane])
        return
    included = side.measured[:max_cases]
    volumes = [side.slices(position)[plane] for position in side.positions(included)]
    for times in weights[:, side.mask(included)]:
        drawn = [volumes[n] for n in np.flatnonzero(times)]
        slice_times = np.repeat(times[times > 0], list(map(len, drawn)))
        yield Gaussian.fit(np.concatenate(drawn), slice_times) if len(drawn) > 1 else None


def _kid(sets: Sets, weights: Array, settings: object) -> Scores:
    real, generated, draws = sets.weighed_rows(weights)
    if min(len(real), len(generated)) < 2:
        return {}
    kernels = Kernels.of(real, generated)
    values = [kernels.distance(*times, paired=sets.spec.paired) if _has_pairs(*times) else np.nan for times in draws]
    return {OVERALL: Score(np.array(values))}


def _prdc(name: str, sets: Sets, weights: Array, settings: object) -> Scores:
    """`name` is that of one of the four scores."""
    real, generated, draws = sets.weighed_rows(weights)
    neighbours = sets.spec.prdc.neighbours
    if min(len(real), len(generated)) <= neighbours:
        return {}
    key = weights.tobytes()
    if key not in sets.memo:
        distances = Distances.of(real, generated)
        sets.memo[key] = np.array([distances.scores(neighbours, *times) for times in draws])
    counted = sets.prediction if name in ("precision", "density") else sets.reference
    return {OVERALL: Score(sets.memo[key][:, Prdc._fields.index(name)], [counted.mask()])}


def _ms_ssim(sets: Sets, weights: Array, settings: object) -> Scores:
    likeness = sets.likeness()
    sampled = sets.prediction.mask(likeness["cases"])
    positions = sets.prediction.positions(likeness["cases"])
    pairs = likeness["pairs"]
    of_sample = weights[:, sampled] @ np.eye(len(pairs))[positions]  # in the table's order, which no name bears on
    draws = [mean_over_pairs(pairs, times) if _has_pairs(times) else np.nan for times in of_sample]
    return {OVERALL: Score(np.array(draws), [sampled])}


_distance = partial(Metric, higher_is_better=False, best=0.0)
_of_frechet = partial(_distance, centred=True, resamples=100, caveat=_CENTRED)
_of_clip = partial(Metric, higher_is_better=True, best=100.0, worst=0.0)
_of_neighbours = partial(Metric, higher_is_better=True, worst=0.0, centred=True, resamples=200, caveat=_NEIGHBOURS)


def _of_balls(key: str, description: str, best: float | None = 1.0) -> Metric:
    name = key.lower()
    return _of_neighbours(name=name, key=key, best=best, reduce=partial(_prdc, name), description=description)


CLIP_TEXT = _of_clip(name="clip_i2t", key="CLIPScore", description="How well each volume fits its prompt.")
CLIP_IMAGE = _of_clip(name="clip_i2i", key="CLIPScore_I2I", description="How much each volume resembles its reference.")
CLIP_MEAN = _of_clip(name="clip_mean", key="CLIPScore_mean", description="The mean of the two CLIP scores.")
FVD = _of_frechet(
    name="fvd", key="FVD_CTNet", reduce=_fvd, description="The Fréchet distance between the two sets of volumes."
)
FID = _of_frechet(
    name="fid",
    key="FID_2p5D_Avg",
    reduce=_fid,
    description="The Fréchet distance between the two sets of slices, averaged over the three planes.",
)
KID = _distance(
    name="kid",
    key="KID",
    reduce=_kid,
    description="The kernel distance between the two sets of volumes. It is unbiased, so it can be negative.",
)
PRECISION = _of_balls("Precision", "The share of generated volumes that lie near a reference.")
RECALL = _of_balls("Recall", "The share of references that lie near a generated volume.")
DENSITY = _of_balls("Density", "How many references each generated volume lies near; real scans get about 1.", None)
COVERAGE = _of_balls("Coverage", "The share of references with a generated volume among their neighbours.")
MS_SSIM = _distance(
    name="ms_ssim",
    key="MS_SSIM",
    worst=1.0,
    reduce=_ms_ssim,
    caveat="Noise has the lowest MS_SSIM of all, so read it beside the references' own value.",
    description="The mean likeness of two generated volumes; lower is more diverse.",
)
COPIES = _distance(
    name="copies", key="Copies", worst=1.0, description="The share of generated volumes that copy a training scan."
)

CHOICES: dict[str, tuple[Metric, ...]] = {
    "fvd": (FVD,),
    "clip": (CLIP_TEXT, CLIP_IMAGE, CLIP_MEAN),
    "fid": (FID,),
    "kid": (KID,),
    "prdc": (PRECISION, RECALL, DENSITY, COVERAGE),
    "ms_ssim": (MS_SSIM,),
    "copies": (COPIES,),
}
ALL = tuple(metric for chosen in CHOICES.values() for metric in chosen)


def keys_of(metrics: Iterable[Metric]) -> list[Key]:
    keys = []
    for metric in metrics:
        keys.append(metric.score_key)
        if metric.name == FID.name:
            keys += [Key(f"FID_2p5D_{plane}", FID.higher_is_better, FID.name, plane) for plane in PLANES]
    return keys


def in_use(spec: CtSpec, *, has_prompts: bool) -> list[Metric]:
    of_clip = CHOICES["clip"] if has_prompts else (CLIP_IMAGE,)
    choices = CHOICES | {"clip": of_clip if spec.paired else ()}
    return [metric for name in choices if name in spec.metrics for metric in choices[name]]
