"""The CT-generation kind's record: how it is recognised, its starter files, and its notice in a ranking."""

from __future__ import annotations

import numpy as np

from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.offers import Additions, Leaderboard, Ranked, Recognition, Starter, StarterLines, quoted
from scanjudge.core.errors import blame_ground_truth
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.images import open_image
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import restore
from scanjudge.kinds.ct_generation.gathering import gather
from scanjudge.kinds.ct_generation.inputs import Generated
from scanjudge.kinds.ct_generation.loading import load
from scanjudge.kinds.ct_generation.preparing import AUDIT, PREPARING
from scanjudge.kinds.ct_generation.report import REPORT
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.task import CtTask
from scanjudge.results.cases import WHOLE

_AIR_HU = -500


def recognises(folder: TaskFolder) -> bool:
    if not folder.references:
        return False
    first = next(iter(folder.references.values()))
    with blame_ground_truth(first.name), open_image(first) as image:
        return any(image.scaled(piece, np.float64).min() <= _AIR_HU for piece in image.pieces())


def starter(task: CtTask) -> StarterLines:
    spec = CtSpec()
    lines = [
        "protocol: standard  # open weights; vlm3d-2025 and vlm3d-2026 give the leaderboard's numbers from its weights",
        f"metrics: [{', '.join(task.spec.metrics)}]  # any of: {', '.join(metrics.CHOICES)}",
    ]
    if task.truth.references.prompts is None and task.rules.cases:
        lines.append("clip: {prompts: false}  # add prompts.csv (columns: case, prompt) and delete this line")
    lines += [
        "# paired: false  # the two sets are unrelated: any names, and any number of volumes unless `count` fixes it",
        "# intensity: percentiles  # for MRI; or a window, such as [0, 1]",
        "# The protocol's defaults:",
        f"# fvd: {{backbone: {spec.fvd.backbone}, shape: {list(spec.fvd.shape)}}}",
        f"# fid: {{backbone: {spec.fid.backbone}, spacing_mm: {spec.fid.spacing_mm}, shape: {list(spec.fid.shape)}}}",
        f"# clip: {{model: {quoted(spec.clip.model)}}}",
    ]
    return StarterLines(lines, has_metrics=True)


def differing_sizes(ranked: Ranked) -> Additions:
    sizes = [len(entry.tasks[ranked.task].cases.values) for entry in ranked.entries]
    if min(sizes) == max(sizes):
        return Additions()
    notice = (
        f"The entries of task {ranked.task} have from {min(sizes)} to {max(sizes)} volumes. FVD, FID, Recall and "
        "Coverage depend on that number; set `count` to fix it, or rank by KID."
    )
    return Additions(notices=[notice])


KIND = Kind(
    name="ct_generation",
    title="CT generation",
    spec=CtSpec,
    load=load,
    subjects=lambda case, spec: [(WHOLE, Generated(case))],
    metrics=metrics.ALL,
    gather=gather,
    sharing=Sharing(restore),
    offers=[Recognition(recognises), Starter(starter), Leaderboard(differing_sizes), AUDIT, PREPARING, REPORT],
)
