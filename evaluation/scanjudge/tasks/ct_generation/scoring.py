"""From the two sides' summaries to the scores, each with the notices that say how far it can be trusted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from scanjudge.core.errors import Finding, SubmissionError, count, excerpt
from scanjudge.core.types import Array
from scanjudge.features.settings import PLANES
from scanjudge.metrics.feature_sets import kid, mean_over_pairs, prdc
from scanjudge.metrics.frechet import frechet_distance, gaussian_distance
from scanjudge.metrics.similarity import clip_score
from scanjudge.results.cases import CaseTable
from scanjudge.results.model import TaskResult
from scanjudge.tasks.ct_generation import metrics
from scanjudge.tasks.ct_generation.repeats import equal_to_references, repeated
from scanjudge.tasks.ct_generation.spec import CtSpec
from scanjudge.tasks.ct_generation.summary import Summary

_FEW = "has fewer samples than dimensions, so it is biased upward and comparable at this size only"
_FEWEST_FOR_KID = 20
_FEWEST_PER_NEIGHBOUR = 10
_FEWEST_FOR_MS_SSIM = 10
_FIELD_OF_VIEW_RATIO = 1.5


@dataclass(frozen=True)
class Pairing:
    """Each generated volume has the reference of its name."""

    order: list[str]  # the cases in the order of the prediction files, by which FVD's chunks are cut
    texts: Mapping[str, Array]  # each case's prompt as CLIP's vector, or nothing


@dataclass(frozen=True)
class Sides:
    reference: Summary
    prediction: Summary
    pairing: Pairing | None = None

    @property
    def smaller(self) -> int:
        return min(len(self.reference.cases), len(self.prediction.cases))

    def fvd_rows(self) -> tuple[Array, Array]:
        return self.reference.fvd_rows(), self.prediction.fvd_rows()


def chunked_distance(reference: Array, prediction: Array, chunk_size: int | None, ridge: float) -> float:
    """The mean distance over consecutive chunks of the pairs; without a size, one distance over all."""
    if not chunk_size:
        return frechet_distance(reference, prediction, ridge=ridge)
    chunks = (slice(start, start + chunk_size) for start in range(0, len(reference), chunk_size))
    return fmean(frechet_distance(reference[chunk], prediction[chunk], ridge=ridge) for chunk in chunks)


def score(spec: CtSpec, sides: Sides) -> TaskResult:
    per_case: dict[str, dict[str, float]] = {case: {} for case in sorted(sides.prediction.cases)}
    result = TaskResult(references=sides.reference.sha256)
    if "fvd" in spec.metrics:
        _fvd(spec, sides, result)
    if "clip" in spec.metrics and sides.pairing:
        _clip(sides, sides.pairing.texts, per_case, result)
    if "fid" in spec.metrics:
        _fid(spec, sides, result)
    if "kid" in spec.metrics:
        _kid(sides, result)
    if "prdc" in spec.metrics:
        _prdc(spec.prdc.neighbours, sides, result)
    if "ms_ssim" in spec.metrics:
        _ms_ssim(sides, result)
    if "copies" in spec.metrics:
        _copies(sides.prediction, per_case, result)
    _field_of_view(sides, per_case, result)
    result.cases = CaseTable.from_view(per_case)
    result.notices += [*sides.prediction.notices, *repeated(sides.prediction)]
    result.private_notices += [*sides.reference.notices, *equal_to_references(sides.reference, sides.prediction)]
    return result


def _fvd(spec: CtSpec, sides: Sides, result: TaskResult) -> None:
    order, chunk_size = sides.pairing.order if sides.pairing else None, spec.fvd.chunk_size
    real, generated = sides.reference.fvd_rows(order), sides.prediction.fvd_rows(order)
    pooled = frechet_distance(real, generated, ridge=spec.fvd.ridge)
    result.scores[metrics.FVD.key] = (
        chunked_distance(real, generated, chunk_size, spec.fvd.ridge) if chunk_size else pooled
    )
    result.extras["fvd"] = {"pooled": pooled, "samples": len(generated), "dimensions": real.shape[1], "order": order}
    if chunk_size:
        cause = f"FVD averaged over chunks of {chunk_size} rewards a collapsed generator"
        result.notices.append(Finding("", cause, fix="The details give the pooled value too."))
    elif sides.smaller <= real.shape[1]:
        result.notices.append(Finding("", f"FVD {_FEW}", f"{sides.smaller} against {real.shape[1]}"))


def _clip(sides: Sides, texts: Mapping[str, Array], per_case: dict[str, dict[str, float]], result: TaskResult) -> None:
    for case, values in per_case.items():
        generated = sides.prediction.clip[case]
        values[metrics.CLIP_IMAGE.name] = to_image = clip_score(sides.reference.clip[case], generated)
        if texts:
            values[metrics.CLIP_TEXT.name] = to_text = clip_score(texts[case], generated)
            values[metrics.CLIP_MEAN.name] = (to_text + to_image) / 2
    for metric in metrics.CHOICES["clip"] if texts else [metrics.CLIP_IMAGE]:
        result.scores[metric.key] = fmean(values[metric.name] for values in per_case.values())


def _fid(spec: CtSpec, sides: Sides, result: TaskResult) -> None:
    distances, slices, dimensions = {}, {}, 0
    for plane in PLANES:
        real, generated = sides.reference.plane(plane), sides.prediction.plane(plane)
        if generated.n < 2:
            raise SubmissionError([Finding("", "the volumes give fewer than two slices in a plane, too few for FID")])
        distances[metrics.plane_key(plane).name] = gaussian_distance(real, generated)
        slices[plane], dimensions = {"reference": real.n, "prediction": generated.n}, real.mean.size
    result.scores |= {metrics.FID.key: fmean(distances.values()), **distances}
    result.extras["fid"] = {"slices": slices, "dimensions": dimensions}
    if (fewest := min(min(counts.values()) for counts in slices.values())) <= dimensions:
        result.notices.append(Finding("", f"FID {_FEW}", f"{fewest} against {dimensions}"))
    if spec.fid.max_cases and spec.fid.max_cases < max(len(sides.reference.cases), len(sides.prediction.cases)):
        result.notices.append(Finding("", f"FID counts the first {spec.fid.max_cases} cases only"))


def _too_small(what: str, found: int, advised: int) -> list[Finding]:
    cause = f"with {count(found, 'volume')} in a set, {what}"
    return [Finding("", cause, fix=f"Use {advised} or more.")] if found < advised else []


def _kid(sides: Sides, result: TaskResult) -> None:
    result.scores[metrics.KID.key] = kid(*sides.fvd_rows())
    result.notices += _too_small("KID is mostly chance", sides.smaller, _FEWEST_FOR_KID)


def _prdc(neighbours: int, sides: Sides, result: TaskResult) -> None:
    names = "Precision, Recall, Density and Coverage"
    if sides.smaller <= neighbours:
        result.left_out = [metric.name for metric in metrics.CHOICES["prdc"]]
        result.notices.append(Finding("", f"{names} are left out: they need {neighbours + 1} volumes in each set"))
        return
    values = prdc(*sides.fvd_rows(), neighbours=neighbours)._asdict()
    result.scores |= {metric.key: values[metric.name] for metric in metrics.CHOICES["prdc"]}
    what = f"{names} mean little, as each volume's {neighbours} neighbours are much of its set"
    result.notices += _too_small(what, sides.smaller, _FEWEST_PER_NEIGHBOUR * neighbours)


def _ms_ssim(sides: Sides, result: TaskResult) -> None:
    real, generated = sides.reference.ms_ssim, sides.prediction.ms_ssim
    assert real is not None and generated is not None
    result.scores[metrics.MS_SSIM.key] = mean_over_pairs(generated)
    result.extras["ms_ssim"] = {"volumes": len(generated), "references": mean_over_pairs(real)}
    result.resampling["ms_ssim"] = {"pairs": generated}
    result.notices += _too_small("MS_SSIM is mostly chance", len(generated), _FEWEST_FOR_MS_SSIM)


def _copies(prediction: Summary, per_case: dict[str, dict[str, float]], result: TaskResult) -> None:
    for case, values in per_case.items():
        values[metrics.COPIES.name] = float(case in prediction.copies)
    copies = {case: copy.details() for case, copy in sorted(prediction.copies.items())}
    result.scores[metrics.COPIES.key] = len(copies) / len(per_case)
    result.extras["copies"] = copies
    if copies:
        cause = f"{count(len(copies), 'volume')} of {len(per_case)} copied from the training set"
        result.notices.append(Finding("", cause, excerpt(f"{case} from {c['source']}" for case, c in copies.items())))


def _field_of_view(sides: Sides, per_case: dict[str, dict[str, float]], result: TaskResult) -> None:
    real, generated = sides.reference.extent_mm, sides.prediction.extent_mm
    for case, values in per_case.items():
        values |= {f"extent_{axis}_mm": size for axis, size in zip("xyz", generated[case], strict=True)}
    typical = np.median(list(real.values()), axis=0)
    ratios = np.median([np.divide(generated[c], real[c] if sides.pairing else typical) for c in per_case], axis=0)
    result.extras["field_of_view_ratio"] = ratios.tolist()
    if np.abs(np.log(ratios)).max() > np.log(_FIELD_OF_VIEW_RATIO):
        cause = "the generated volumes' field of view differs from the references' by over half, which FVD cannot see"
        result.notices.append(Finding("", cause, fix="Check the spacing in the headers."))
