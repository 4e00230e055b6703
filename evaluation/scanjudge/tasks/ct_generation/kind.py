"""The CT-generation kind's record, its metrics and its starter files."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from scanjudge.core.errors import blame_ground_truth
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.images import open_image
from scanjudge.tasks.ct_generation.resampling import resample
from scanjudge.tasks.ct_generation.rules import CtRules
from scanjudge.tasks.ct_generation.spec import CtSpec
from scanjudge.tasks.ct_generation.task import CtTask, load
from scanjudge.tasks.kind import Kind, Starter, quoted
from scanjudge.tasks.metric import Metric

_AIR_HU = -500
_frechet = partial(
    Metric,
    higher_is_better=False,
    best=0.0,
    whole_set=True,
    resamples=100,
    caveat="Fréchet distances are recomputed on resamples of volumes and centred on the observed score, because "
    "resampling biases them upward. Their intervals hold at this sample size only.",
)
_clip = partial(Metric, higher_is_better=True, best=100.0)


def recognises(folder: TaskFolder) -> bool:
    if not folder.references:
        return False
    first = next(iter(folder.references.values()))
    with blame_ground_truth(first.name), open_image(first) as image:
        return any(image.scaled(piece, np.float64).min() <= _AIR_HU for piece in image.pieces())


def starter(task: CtTask) -> Starter:
    spec = CtSpec()
    lines = [
        "protocol: standard  # open weights; vlm3d-2025 and vlm3d-2026 give the leaderboard's numbers from its weights",
        "metrics: [fvd, clip, fid]",
    ]
    if task.prompts is None and task.rules.cases:
        lines.append("clip: {prompts: false}  # add prompts.csv (columns: case, prompt) and delete this line")
    lines += [
        "# The protocol's defaults:",
        f"# fvd: {{backbone: {spec.fvd.backbone}, shape: {list(spec.fvd.shape)}}}",
        f"# fid: {{backbone: {spec.fid.backbone}, spacing_mm: {spec.fid.spacing_mm}, shape: {list(spec.fid.shape)}}}",
        f"# clip: {{model: {quoted(spec.clip.model)}}}",
    ]
    return Starter(lines, metrics=())


KIND = Kind(
    name="ct_generation",
    title="CT generation",
    load=load,
    rules=CtRules,
    spec=CtSpec,
    metrics=(
        _frechet(name="fvd", key="FVD_CTNet"),
        _clip(name="clip_i2t", key="CLIPScore"),
        _clip(name="clip_i2i", key="CLIPScore_I2I"),
        _clip(name="clip_mean", key="CLIPScore_mean"),
        _frechet(name="fid", key="FID_2p5D_Avg"),
    ),
    part_title="plane",
    extras=("ct",),
    recognises=recognises,
    starter=starter,
    resample=resample,
    section=Path(__file__).with_name("section.html"),
)
