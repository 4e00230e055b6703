"""eval_spec.yaml of a synthesis task. The settings of single metrics lie with their records."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from scanjudge.core.schema import Lower, Number
from scanjudge.ground_truth.task_files import CommonSpec, MetricNames

ROI_FOLDER = "roi/{case}"


def _names_case(template: str) -> str:
    if "{case}" not in template:
        raise ValueError("give a path with {case} in it, such as '{case}/mask'")
    return template


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give [low, high], with low below high")
    return ends


class SynthesisSpec(CommonSpec):
    metrics: MetricNames = ["mae", "psnr", "ssim"]
    value_range: Annotated[tuple[Number, Number], AfterValidator(_rising)] | None = None  # None: each reference's own
    scale: Annotated[Number, Field(ge=1e-20, le=1e20)] = 1.0
    roi: bool | None = None  # None: if there is such a folder, or a `roi_layout`
    roi_layout: Annotated[str, AfterValidator(_names_case)] = Field(ROI_FOLDER, exclude=True)  # it bears on no score
    geometry: Annotated[Literal["strict", "trust_reference"], Lower] = "strict"
