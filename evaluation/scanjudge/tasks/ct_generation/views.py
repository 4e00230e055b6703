"""Central slices of a few cases, for the report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.features.volumes import read_volume
from scanjudge.io.planes import LPS, Plane, orthogonal_planes
from scanjudge.io.source import Source
from scanjudge.results.model import TaskResult
from scanjudge.tasks.rules import Files

if TYPE_CHECKING:
    from scanjudge.tasks.ct_generation.task import CtTask


def _planes(file: Source, limits: Limits) -> list[Plane]:
    volume = read_volume(file, limits, check_hounsfield=False).oriented(LPS)
    x, y, z = volume.grid.shape
    return orthogonal_planes(volume.hu_ijk, volume.grid.spacing_mm, (x // 3, y // 2, z // 2))  # x: through a lung


def sample_cases(task: CtTask, result: TaskResult, cases: Mapping[str, Files], limits: Limits) -> list[Record]:
    """The worst, the median and the best case by CLIP score; without one, cases by name."""
    ranked = sorted(cases, key=lambda c: result.per_case[c].get("clip_i2t", result.per_case[c].get("clip_i2i", 0)))
    chosen = {ranked[0]: "lowest", ranked[len(ranked) // 2]: "median", ranked[-1]: "highest"}
    samples = []
    for case, place in chosen.items():
        sample = {"case": case, "place": place if "clip" in task.spec.metrics else "", "scores": result.per_case[case]}
        with blame_submission(cases[case][0].name):
            sample["prediction"] = _planes(cases[case][0], limits)
        with blame_ground_truth(case):
            sample["reference"] = _planes(task.references[case], limits) if task.references else []
        samples.append(sample | {"prompt": (task.prompts or {}).get(case, "")})
    return samples
