"""Central slices of a few cases, for the report."""

from __future__ import annotations

from collections.abc import Mapping

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.core.types import Record
from scanjudge.features.volumes import read_volume
from scanjudge.io.planes import LPS, Plane, orthogonal_planes
from scanjudge.io.source import Source
from scanjudge.results.model import TaskResult


def _planes(file: Source, limits: Limits) -> list[Plane]:
    volume = read_volume(file, limits, check_hounsfield=False).oriented(LPS)
    x, y, z = volume.grid.shape
    return orthogonal_planes(volume.hu_ijk, volume.grid.spacing_mm, (x // 3, y // 2, z // 2))  # x: through a lung


def sample_cases(
    result: TaskResult,
    files: Mapping[str, Source],
    references: Mapping[str, Source],
    prompts: Mapping[str, str],
    limits: Limits,
) -> list[Record]:
    """The worst, the median and the best case by CLIP score; without one, cases by name."""
    per_case = result.cases.view()
    ranked = sorted(files, key=lambda case: per_case[case].get("clip_i2t", per_case[case].get("clip_i2i", 0)))
    chosen = {ranked[0]: "lowest", ranked[len(ranked) // 2]: "median", ranked[-1]: "highest"}
    samples = []
    for case, place in chosen.items():
        sample: Record = {"case": case, "place": place if "clip_i2i" in per_case[case] else ""}
        with blame_submission(files[case].name):
            sample["prediction"] = _planes(files[case], limits)
        with blame_ground_truth(case):
            sample["reference"] = _planes(references[case], limits) if references else []
        samples.append(sample | {"prompt": prompts.get(case, "")})
    return samples
