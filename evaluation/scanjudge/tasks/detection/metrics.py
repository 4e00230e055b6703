"""The kind's metrics. Each keeps a case's `Detections` as its term, and scores them over the whole set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import NonNegative, OneOrMore, Settings
from scanjudge.core.types import Array
from scanjudge.metrics.detection import Detections, DetectionSet
from scanjudge.results.cases import WHOLE, CaseTable, Term
from scanjudge.results.keys import Key
from scanjudge.tasks.metric import Metric, UndefinedScoreError
from scanjudge.tasks.resampling import Resampled, Resampling, resample_cases

_PART_ENDING = "FP"
_BLOCK = 50  # resamples at a time, to bound memory


@dataclass(frozen=True)
class DetectionCase:
    """What a metric is given. `reference` is boolean and `prediction` the map, both read-only and (i, j, k)."""

    case: str
    reference: Array
    prediction: Array
    spacing_mm: tuple[float, ...]
    detections: Detections


class SensitivitySettings(Settings):
    false_positives_per_case: Annotated[list[NonNegative], Field(min_length=1), OneOrMore] = Field(
        [0.125, 0.25, 0.5, 1, 2, 4, 8], description="each gives a key, and Sensitivity is their mean"
    )


class ReferencesUnfitError(UndefinedScoreError, ChallengeError):
    """The references lack the cases that a metric needs."""


def part_of_rate(rate: float) -> str:
    return f"{rate:g}{_PART_ENDING}"


def scores_of(name: str, part: str | None, terms: Sequence[Term]) -> Callable[[Array], Array]:
    """From `weights[draw, case]` to the score of each draw. Sensitivity's terms end with the stated rates."""
    scored = DetectionSet([Detections(*(term[:-1] if name == "sensitivity" else term)) for term in terms])
    if name == "sensitivity":
        rates = [rate for rate in terms[0][-1] if part in (None, part_of_rate(rate))]
        return lambda weights: np.mean([scored.sensitivity(rate, weights) for rate in rates], axis=0)
    return {"ap": scored.average_precision, "auroc": scored.auroc, "score": scored.picai_score}[name]


def _metric(name: str, key: str, description: str, **facts: Any) -> Metric:
    def reduce(terms: list[Term]) -> float:
        (score,) = scores_of(name, None, terms)(np.ones((1, len(terms))))
        if np.isnan(score):
            needs = "cases with and without a lesion" if name in ("auroc", "score") else "a lesion"
            raise ReferencesUnfitError(f"{key} needs {needs} in the ground truth; take {name} out of `metrics`.")
        return float(score)

    facts = {"compute": lambda case: case.detections.term(), "best": 1.0, "worst": 0.0, **facts}
    return Metric(name=name, key=key, description=description, higher_is_better=True, reduce=reduce, **facts)


METRICS = (
    _metric("ap", "AP", "Average precision over the lesions of all cases"),
    _metric("auroc", "AUROC", "Area under the ROC curve over cases, each scored by its highest confidence"),
    _metric("score", "Score", "The mean of AP and AUROC"),
    _metric(
        "sensitivity",
        "Sensitivity",
        "Share of the lesions found at stated false positives per case",
        settings=SensitivitySettings,
        compute=lambda case, settings: (*case.detections.term(), settings.false_positives_per_case),
    ),
)


def terms_of(table: CaseTable, name: str, cases: Sequence[str]) -> list[Term]:
    return [table.terms[case][WHOLE][name] for case in cases]


def resample(resampling: Resampling, key: Key) -> Resampled:
    """The built-in scores sort their candidates once, and take each resample as weights."""
    if key.metric not in {metric.name for metric in METRICS}:
        return resample_cases(resampling, key)
    cases, counts, observed = resampling.cases, resampling.counts, resampling.observed(key)
    draws = np.empty((len(counts), len(observed)))
    for entry, result in enumerate(resampling.results):
        score = scores_of(key.metric, key.part, terms_of(result.cases, key.metric, cases))
        for start in range(0, len(counts), _BLOCK):
            draws[start : start + _BLOCK, entry] = score(counts[start : start + _BLOCK])
    # A resample without a lesion has no score, and then keeps the observed one.
    return Resampled(key, observed, np.where(np.isnan(draws), observed, draws), len(cases))
