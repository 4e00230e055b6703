"""The kind's metrics. Each keeps a case's `Detections` as its term, and scores them over the whole set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from scanjudge.contract.evidence import OVERALL, Measurements, Score, Scores
from scanjudge.contract.metric import Matcher, Metric
from scanjudge.core.schema import NonNegative, OneOrMore, Settings
from scanjudge.core.types import Array
from scanjudge.metrics.detection import Detections, DetectionSet
from scanjudge.results.cases import WHOLE


@dataclass(frozen=True)
class DetectionCase:
    """What a metric is given. `reference` is boolean and `prediction` the map, both read-only and (i, j, k)."""

    case: str
    reference: Array
    prediction: Array
    spacing_mm: tuple[float, ...]
    detections: Detections
    _object_table: Callable[[], Array]


class SensitivitySettings(Settings):
    false_positives_per_case: Annotated[list[NonNegative], Field(min_length=1), OneOrMore] = Field(
        [0.125, 0.25, 0.5, 1, 2, 4, 8], description="each gives a key, and Sensitivity is their mean"
    )


def part_of_rate(rate: float) -> str:
    return f"{rate:g}FP"


def _cases(measurements: Measurements, end: int | None = None) -> DetectionSet:
    return DetectionSet([Detections(*term[:end]) for term in measurements.terms[WHOLE] if term])


def _average_precision(measurements: Measurements, weights: Array, settings: None) -> Scores:
    cases = _cases(measurements)
    return {OVERALL: Score(cases.average_precision(weights), [cases.has_lesion])}


def _auroc(measurements: Measurements, weights: Array, settings: None) -> Scores:
    cases = _cases(measurements)
    return {OVERALL: Score(cases.auroc(weights), [cases.has_lesion, ~cases.has_lesion])}


def _picai_score(measurements: Measurements, weights: Array, settings: None) -> Scores:
    cases = _cases(measurements)
    return {OVERALL: Score(cases.picai_score(weights), [cases.has_lesion, ~cases.has_lesion])}


def _sensitivity(measurements: Measurements, weights: Array, settings: SensitivitySettings) -> Scores:
    cases = _cases(measurements, end=-1)  # its terms end with the rates
    rates = settings.false_positives_per_case
    at_rates = [cases.sensitivity(rate, weights) for rate in rates]
    score = partial(Score, rests_on=[cases.has_lesion], hit_or_miss=True)
    by_rate: Scores = {part_of_rate(rate): score(draws) for rate, draws in zip(rates, at_rates, strict=True)}
    return {OVERALL: score(np.mean(at_rates, axis=0)), **by_rate}


_metric = partial(
    Metric,
    higher_is_better=True,
    best=1.0,
    worst=0.0,
    measure=lambda case: case.detections.term(),
    matcher=Matcher("detection", lambda case, *_: case._object_table()),
)

METRICS = (
    _metric(
        name="ap", key="AP", reduce=_average_precision, description="Average precision over the lesions of all cases"
    ),
    _metric(
        name="auroc",
        key="AUROC",
        reduce=_auroc,
        description="Area under the ROC curve over cases, each scored by its highest confidence",
    ),
    _metric(name="score", key="Score", reduce=_picai_score, description="The mean of AP and AUROC"),
    _metric(
        name="sensitivity",
        key="Sensitivity",
        measure=lambda case, settings: (*case.detections.term(), settings.false_positives_per_case),
        reduce=_sensitivity,
        description="Share of the lesions found at stated false positives per case",
        settings=SensitivitySettings,
    ),
)
