"""What the report's section shows: slices of a few cases, each copy beside its source, and histograms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.features.volumes import FULL_HU, HISTOGRAM_EDGES_HU
from scanjudge.io.planes import LPS, Plane, orthogonal_planes
from scanjudge.io.source import Source
from scanjudge.results.model import TaskResult
from scanjudge.tasks.ct_generation import metrics
from scanjudge.tasks.ct_generation.references import References
from scanjudge.tasks.ct_generation.scoring import Sides
from scanjudge.tasks.ct_generation.spec import CtSpec
from scanjudge.tasks.ct_generation.training import Copy

_SHOWN_HU = (-1000.0, 400.0)  # black and white in the report


@dataclass(frozen=True)
class Strip:
    """Three planes of one volume."""

    title: str
    planes: list[Plane]


@dataclass(frozen=True)
class Card:
    title: str
    remark: str
    strips: list[Strip]
    prompt: str = ""


def _planes(file: Source, spec: CtSpec, limits: Limits) -> list[Plane]:
    volume = spec.reading().from_file(file, limits).oriented(LPS)
    x, y, z = volume.grid.shape
    at = (x // 3, y // 2, z // 2)  # x: through a lung
    return orthogonal_planes(volume.hu_ijk, volume.grid.spacing_mm, at)


def _copy_card(case: str, copy: Copy) -> Card:
    strips = [
        Strip("Generated, mirrored back" if copy.mirrored else "Generated", copy.preview.planes()),
        Strip(f"Training scan {copy.source.name}", copy.source.preview.planes()),
    ]
    return Card(case, f"match {copy.strength:.2f}", strips)


def _ends_and_middle(cases: list[str]) -> dict[str, str]:
    return {cases[0]: "lowest", cases[len(cases) // 2]: "median", cases[-1]: "highest"}


def pictures(
    spec: CtSpec, references: References, files: Mapping[str, Source], sides: Sides, result: TaskResult, limits: Limits
) -> dict[str, Any]:
    """The samples are the worst, the median and the best case by CLIP score; without one, cases by name."""
    clip = [metric for metric in metrics.CHOICES["clip"] if metric.key in result.scores]
    per_case = result.cases.view()
    ranked = sorted(per_case, key=lambda case: per_case[case][clip[0].name] if clip else 0)
    scans, samples = references.scans, []
    for n, (case, place) in enumerate(_ends_and_middle(ranked).items()):
        with blame_submission(files[case].name):
            strips = [Strip("Prediction", _planes(files[case], spec, limits))]
        if scans:
            other = case if spec.paired else references.cases[n * (len(scans) - 1) // 2]
            with blame_ground_truth(other):
                strips.append(Strip("Reference" if spec.paired else "A real scan", _planes(scans[other], spec, limits)))
        samples.append(
            Card(case, f"{place} CLIP score" if clip else "", strips, (references.prompts or {}).get(case, ""))
        )
    copies = sorted(sides.prediction.copies.items(), key=lambda item: -item[1].strength)
    return {
        "samples": samples,
        "copies": [_copy_card(case, copy) for case, copy in copies],
        "in_hu": spec.intensity == "hu",
        "window": _SHOWN_HU if spec.intensity == "hu" else FULL_HU,
        "histogram_hu": ((HISTOGRAM_EDGES_HU[1:] + HISTOGRAM_EDGES_HU[:-1]) / 2).tolist(),
        "histograms": {"reference": 100 * sides.reference.histogram, "prediction": 100 * sides.prediction.histogram},
    }
