"""A record for each score of a generator, and which of them each name under `metrics` asks for."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from scanjudge.contract.metric import Metric
from scanjudge.features.settings import PLANES
from scanjudge.kinds.ct_generation import reductions
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.results.keys import Key

_FRECHET_RESAMPLES = 100
_CENTRED = (
    "Fréchet distances are recomputed on resamples of volumes and centred on the observed score, because "
    "resampling biases them upward. Their intervals hold at this sample size only."
)
_NEIGHBOURS = (
    "The resamples of Precision, Recall, Density and Coverage are centred on the observed score, because a resample "
    "has fewer distinct neighbours. Their intervals hold at this sample size only."
)

FVD = Metric(
    name="fvd",
    key="FVD_CTNet",
    higher_is_better=False,
    best=0.0,
    reduce=reductions.fvd,
    centred=True,
    resamples=_FRECHET_RESAMPLES,
    caveat=_CENTRED,
    description="The Fréchet distance between the two sets of volumes.",
)


def _of_clip(name: str, key: str, description: str) -> Metric:
    return Metric(name=name, key=key, higher_is_better=True, best=100.0, worst=0.0, description=description)


CLIP_TEXT = _of_clip("clip_i2t", "CLIPScore", "How well each volume fits its prompt.")
CLIP_IMAGE = _of_clip("clip_i2i", "CLIPScore_I2I", "How much each volume resembles its reference.")
CLIP_MEAN = _of_clip("clip_mean", "CLIPScore_mean", "The mean of the two CLIP scores.")
FID = Metric(
    name="fid",
    key="FID_2p5D_Avg",
    higher_is_better=False,
    best=0.0,
    reduce=reductions.fid,
    centred=True,
    resamples=_FRECHET_RESAMPLES,
    caveat=_CENTRED,
    description="The Fréchet distance between the two sets of slices, averaged over the three planes.",
)
KID = Metric(
    name="kid",
    key="KID",
    higher_is_better=False,
    best=0.0,
    reduce=reductions.kid,
    description="The kernel distance between the two sets of volumes. It is unbiased, so it can be negative.",
)


def _of_balls(key: str, description: str, best: float | None = 1.0) -> Metric:
    return Metric(
        name=key.lower(),
        key=key,
        higher_is_better=True,
        best=best,
        worst=0.0,
        reduce=partial(reductions.prdc, key.lower()),
        centred=True,
        resamples=200,
        caveat=_NEIGHBOURS,
        description=description,
    )


PRECISION = _of_balls("Precision", "The share of generated volumes that lie near a reference.")
RECALL = _of_balls("Recall", "The share of references that lie near a generated volume.")
DENSITY = _of_balls("Density", "How many references each generated volume lies near; real scans get about 1.", None)
COVERAGE = _of_balls("Coverage", "The share of references with a generated volume among their neighbours.")
MS_SSIM = Metric(
    name="ms_ssim",
    key="MS_SSIM",
    higher_is_better=False,
    best=0.0,
    worst=1.0,
    reduce=reductions.ms_ssim,
    caveat="Noise has the lowest MS_SSIM of all, so read it beside the references' own value.",
    description="The mean likeness of two generated volumes; lower is more diverse.",
)
COPIES = Metric(
    name="copies",
    key="Copies",
    higher_is_better=False,
    best=0.0,
    worst=1.0,
    description="The share of generated volumes that copy a training scan.",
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
    chosen = {name: CHOICES[name] for name in CHOICES if name in spec.metrics}
    if "clip" in chosen and not spec.paired:
        del chosen["clip"]
    elif "clip" in chosen and not has_prompts:
        chosen["clip"] = (CLIP_IMAGE,)
    return [metric for of_choice in chosen.values() for metric in of_choice]
