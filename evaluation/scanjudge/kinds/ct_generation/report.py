"""What the report's section shows: slices of a few cases, each copy beside its source, histograms and yardsticks."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from scanjudge.contract.offers import Report
from scanjudge.contract.task import PREDICTION, Gathered, Scoring
from scanjudge.features.preprocess import PLANES
from scanjudge.features.volumes import FULL_HU, HISTOGRAM_EDGES_HU, Volume
from scanjudge.io.grid import Plane, orthogonal_planes
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import Sets, Summary
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.references import Truth
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.training import Copy
from scanjudge.metrics.feature_sets import frechet_distance, gaussian_distance, kid, mean_over_pairs, prdc
from scanjudge.results.cases import WHOLE

_SHOWN_HU = (-1000.0, 400.0)  # black and white in the report


def yardsticks(spec: CtSpec, reference: Summary, prediction: Summary) -> dict[str, dict[str, float]]:
    """For each key, what real scans score against each other, and the generated volumes at the same sample size.

    N references cannot give two independent samples of N, and most scores depend on the size. So the second half of
    the references is held out, and compared with the first half of either side.
    """
    real, generated = (_against_held_out(spec, reference, side) for side in (reference, prediction))
    rows = {key: {"real": real[key], "generated": generated[key]} for key in real if key in generated}
    if reference.ms_ssim is not None and prediction.ms_ssim is not None:
        of_references = mean_over_pairs(reference.ms_ssim)
        rows[metrics.MS_SSIM.key] = {"real": of_references, "generated": mean_over_pairs(prediction.ms_ssim)}
    return rows


def _against_held_out(spec: CtSpec, reference: Summary, side: Summary) -> dict[str, float]:
    held_out, half = reference.cases[1::2], len(reference.cases[::2])
    if len(held_out) < 2 or len(side.cases) < half:
        return {}
    scores: dict[str, float] = {}
    if side.fvd:
        chosen = (side.cases[::2] + side.cases[1::2])[:half]
        rows = reference.fvd_rows(held_out), side.fvd_rows(chosen)
        if "fvd" in spec.metrics:
            scores[metrics.FVD.key] = frechet_distance(*rows)
        if "kid" in spec.metrics:
            scores[metrics.KID.key] = kid(*rows)
        if "prdc" in spec.metrics and len(held_out) > spec.prdc.neighbours:
            values = prdc(*rows, neighbours=spec.prdc.neighbours)._asdict()
            scores |= {metric.key: values[metric.name] for metric in metrics.CHOICES["prdc"]}
    # Slices are kept as the moments of two halves, which have the right size only if the sets are equally large.
    if side.planes and len(side.cases[::2]) == half:
        pairs = [(reference.planes[plane][1], side.planes[plane][0]) for plane in PLANES]
        if min(part.n for pair in pairs for part in pair) > 1:
            scores[metrics.FID.key] = fmean(gaussian_distance(*pair) for pair in pairs)
    return scores


@dataclass(frozen=True)
class Card:
    title: str
    remark: str
    strips: dict[str, list[Plane]]  # three planes of each volume, by its title
    prompt: str = ""


def _planes(volume: Volume) -> list[Plane]:
    x, y, z = volume.grid.shape
    at = (x // 3, y // 2, z // 2)  # x: through a lung
    return orthogonal_planes(volume.hu_ijk, volume.grid.spacing_mm, at)


def _copy_card(case: str, copy: Copy) -> Card:
    title = "Generated, mirrored back" if copy.mirrored else "Generated"
    strips = {title: copy.preview.planes(), f"Training scan {copy.source.name}": copy.source.preview.planes()}
    return Card(case, f"match {copy.strength:.2f}", strips)


def _samples(scoring: Scoring[CtSpec, Truth], gathered: Gathered) -> list[Card]:
    """The worst, the median and the best case by CLIP score; without one, cases by name."""
    task, truth = scoring.task, scoring.task.truth
    values = {case: parts[WHOLE] for case, parts in gathered.table.values.items()}
    clip = [metric.name for metric in metrics.CHOICES["clip"] if metric.score_key in task.keys]
    ranked = sorted(values, key=lambda case: values[case][clip[0]] if clip else 0)
    places = {ranked[0]: "lowest", ranked[len(ranked) // 2]: "median", ranked[-1]: "highest"}
    cards = []
    for n, (case, place) in enumerate(places.items()):
        strips = {"Prediction": _planes(scoring.case(case)[PREDICTION])}
        if task.references:
            shown = case if task.spec.paired else truth.cases[n * (len(truth.cases) - 1) // 2]
            real = replace(scoring.case(case), files=task.references[shown])
            strips["Reference" if task.spec.paired else "A real scan"] = _planes(real[REFERENCE])
        cards.append(Card(case, f"{place} CLIP score" if clip else "", strips, (truth.prompts or {}).get(case, "")))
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
