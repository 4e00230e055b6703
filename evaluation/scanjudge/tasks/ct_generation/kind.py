"""The CT-generation kind's record: how it is recognised, and its starter files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from scanjudge.core.errors import blame_ground_truth
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.images import open_image
from scanjudge.tasks.ct_generation import metrics
from scanjudge.tasks.ct_generation.loading import load
from scanjudge.tasks.ct_generation.resampling import case_list, ranking_extras, resample
from scanjudge.tasks.ct_generation.rules import CtRules
from scanjudge.tasks.ct_generation.spec import CtSpec, comparison_settings
from scanjudge.tasks.ct_generation.task import CtTask
from scanjudge.tasks.kind import Kind, Starter, quoted

_AIR_HU = -500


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
        f"metrics: [{', '.join(task.spec.metrics)}]  # any of: {', '.join(metrics.CHOICES)}",
    ]
    if task.references.prompts is None and task.rules.cases:
        lines.append("clip: {prompts: false}  # add prompts.csv (columns: case, prompt) and delete this line")
    lines += [
        "# paired: false  # the two sets are unrelated: any names, and any number of volumes unless `count` fixes it",
        "# intensity: percentiles  # for MRI; or a window, such as [0, 1]",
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
    metrics=metrics.ALL,
    part_title="plane",
    extras=("ct",),
    recognises=recognises,
    starter=starter,
    resample=resample,
    case_list=case_list,
    ranking_extras=ranking_extras,
    comparing=comparison_settings,
    section=Path(__file__).with_name("section.html"),
)
