"""What the report's section shows: slices of a few cases, each copy beside its source, and histograms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from scanjudge.contract.inputs import PREDICTION
from scanjudge.contract.offers import Report
from scanjudge.contract.task import Gathered, Scoring
from scanjudge.features.volumes import FULL_HU, HISTOGRAM_EDGES_HU, Volume
from scanjudge.io.planes import Plane, orthogonal_planes
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import Sets
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.task import Truth
from scanjudge.kinds.ct_generation.training import Copy
from scanjudge.results.cases import WHOLE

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


def _planes(volume: Volume) -> list[Plane]:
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


def _samples(scoring: Scoring[CtSpec, Truth], gathered: Gathered) -> list[Card]:
    """The worst, the median and the best case by CLIP score; without one, cases by name."""
    task, references = scoring.task, scoring.task.truth.references
    values = {case: parts[WHOLE] for case, parts in gathered.table.values.items()}
    clip = [metric.name for metric in metrics.CHOICES["clip"] if metric.score_key in task.keys]
    ranked = sorted(values, key=lambda case: values[case][clip[0]] if clip else 0)
    cards = []
    for n, (case, place) in enumerate(_ends_and_middle(ranked).items()):
        strips = [Strip("Prediction", _planes(scoring.case(case)[PREDICTION]))]
        if task.references:
            shown = case if task.spec.paired else references.cases[n * (len(references.cases) - 1) // 2]
            real = replace(scoring.case(case), files=task.references[shown])
            strips.append(Strip("Reference" if task.spec.paired else "A real scan", _planes(real[REFERENCE])))
        cards.append(
            Card(case, f"{place} CLIP score" if clip else "", strips, (references.prompts or {}).get(case, ""))
        )
    return cards


def _pictures(scoring: Scoring[CtSpec, Truth], gathered: Gathered) -> dict[str, object]:
    sets = gathered.evidence and gathered.evidence.shared
    assert isinstance(sets, Sets) and sets.reference.summary and sets.prediction.summary
    spec, reference, prediction = sets.spec, sets.reference.summary, sets.prediction.summary
    copies = sorted(prediction.copies.items(), key=lambda item: -item[1].strength)
    return {
        "samples": _samples(scoring, gathered),
        "copies": [_copy_card(case, copy) for case, copy in copies],
        "in_hu": spec.intensity == "hu",
        "window": _SHOWN_HU if spec.intensity == "hu" else FULL_HU,
        "histogram_hu": ((HISTOGRAM_EDGES_HU[1:] + HISTOGRAM_EDGES_HU[:-1]) / 2).tolist(),
        "histograms": {"reference": 100 * reference.histogram, "prediction": 100 * prediction.histogram},
    }


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="plane")
