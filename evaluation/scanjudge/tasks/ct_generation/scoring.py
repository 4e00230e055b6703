"""From the two sides' features to the eight scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from scanjudge.core.errors import Finding, SubmissionError
from scanjudge.core.types import Array
from scanjudge.metrics.frechet import frechet_distance, gaussian_distance
from scanjudge.metrics.similarity import clip_score
from scanjudge.results.cases import WHOLE, CaseTable
from scanjudge.results.model import TaskResult
from scanjudge.tasks.ct_generation.spec import PLANES, CtSpec
from scanjudge.tasks.ct_generation.summary import Summary

_FEW = "has fewer samples than dimensions, so it is biased upward and comparable at this size only"


def chunked_distance(reference: Array, prediction: Array, chunk_size: int | None, ridge: float) -> float:
    """The mean distance over consecutive chunks of the pairs; without a size, one distance over all."""
    size = chunk_size or len(reference)
    chunks = (slice(start, start + size) for start in range(0, len(reference), size))
    return fmean(frechet_distance(reference[chunk], prediction[chunk], ridge=ridge) for chunk in chunks)


def score(
    spec: CtSpec, reference: Summary, prediction: Summary, texts: Mapping[str, Array], order: Sequence[str]
) -> TaskResult:
    """`order` is that of the prediction files, by which chunks are cut."""
    result = TaskResult(cases=CaseTable({case: {WHOLE: {}} for case in sorted(order)}), references=reference.sha256)
    if "fvd" in spec.metrics:
        real, generated = (np.stack([side.fvd[case] for case in order]) for side in (reference, prediction))
        _fvd(spec, real, generated, result)
        result.extras["fvd"]["order"] = list(order)
    if "clip" in spec.metrics:
        _clip(reference, prediction, texts, result)
    if "fid" in spec.metrics:
        _fid(reference, prediction, result)
    for case, values in result.cases.view().items():
        values |= {f"extent_{axis}_mm": size for axis, size in zip("xyz", prediction.extent_mm[case], strict=True)}
    ratios = np.median([np.divide(prediction.extent_mm[case], reference.extent_mm[case]) for case in order], axis=0)
    result.extras["field_of_view_ratio"] = ratios.tolist()
    if np.abs(np.log(ratios)).max() > np.log(1.5):
        cause = "the generated volumes' field of view differs from the references' by over half, which FVD cannot see"
        result.notices.append(Finding("", cause, fix="Check the spacing in the headers."))
    return result


def _fvd(spec: CtSpec, reference: Array, prediction: Array, result: TaskResult) -> None:
    pooled = chunked_distance(reference, prediction, None, spec.fvd.ridge)
    chunked = (
        chunked_distance(reference, prediction, spec.fvd.chunk_size, spec.fvd.ridge) if spec.fvd.chunk_size else pooled
    )
    result.scores["FVD_CTNet"] = chunked
    result.extras["fvd"] = {"pooled": pooled, "samples": len(reference), "dimensions": reference.shape[1]}
    if spec.fvd.chunk_size:
        cause = f"FVD averaged over chunks of {spec.fvd.chunk_size} rewards a collapsed generator"
        result.notices.append(Finding("", cause, fix="The details give the pooled value too."))
    elif len(reference) <= reference.shape[1]:
        result.notices.append(Finding("", f"FVD {_FEW}", f"{len(reference)} against {reference.shape[1]}"))


def _clip(reference: Summary, prediction: Summary, texts: Mapping[str, Array], result: TaskResult) -> None:
    for case, values in result.cases.view().items():
        values["clip_i2i"] = clip_score(reference.clip[case], prediction.clip[case])
        if texts:
            values["clip_i2t"] = clip_score(texts[case], prediction.clip[case])
            values["clip_mean"] = (values["clip_i2t"] + values["clip_i2i"]) / 2
    names = {"CLIPScore_I2I": "clip_i2i"} | ({"CLIPScore": "clip_i2t", "CLIPScore_mean": "clip_mean"} if texts else {})
    result.scores |= {
        key: fmean(values[name] for values in result.cases.view().values()) for key, name in names.items()
    }


def _fid(reference: Summary, prediction: Summary, result: TaskResult) -> None:
    slices, dimensions = {}, 0
    for plane in PLANES:
        real, generated = reference.plane(plane), prediction.plane(plane)
        if generated.n < 2:
            raise SubmissionError([Finding("", "the volumes give fewer than two slices in a plane, too few for FID")])
        result.scores[f"FID_2p5D_{plane}"] = gaussian_distance(real, generated)
        slices[plane], dimensions = {"reference": real.n, "prediction": generated.n}, real.mean.size
    result.scores["FID_2p5D_Avg"] = fmean(result.scores[f"FID_2p5D_{plane}"] for plane in PLANES)
    result.extras["fid"] = {"slices": slices, "dimensions": dimensions}
    if (fewest := min(min(counts.values()) for counts in slices.values())) <= dimensions:
        result.notices.append(Finding("", f"FID {_FEW}", f"{fewest} against {dimensions}"))


def yardsticks(reference: Summary, prediction: Summary) -> dict[str, dict[str, Any]]:
    """How far one half of the references is from the other, beside predictions at the same sample size.

    N references cannot give two independent samples of N, and the distance's bias depends on the size.
    So both rows use halves: the second half of the references, against the first half of either side.
    """
    rows: dict[str, dict[str, Any]] = {}
    cases = list(reference.sha256)
    if len(cases) < 4:
        return rows
    if reference.fvd:
        held_out = [reference.fvd[case] for case in cases[1::2]]
        real, generated = (
            frechet_distance(held_out, [side.fvd[c] for c in cases[::2]]) for side in (reference, prediction)
        )
        rows["FVD_CTNet"] = {"real": real, "generated": generated}
    if (
        reference.planes
        and min(half.n for side in (reference, prediction) for h in side.planes.values() for half in h) > 1
    ):
        real, generated = (
            fmean(gaussian_distance(reference.planes[plane][1], side.planes[plane][0]) for plane in PLANES)
            for side in (reference, prediction)
        )
        rows["FID_2p5D_Avg"] = {"real": real, "generated": generated}
    return rows
