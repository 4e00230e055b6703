"""The kind's metrics. Each scores a whole set, so a group or a resample is that set under other weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from scanjudge.core.errors import PluginError
from scanjudge.core.schema import Lower, Settings
from scanjudge.core.types import Array
from scanjudge.metrics.classification import Choices, Columns, Counts, KappaWeights, mean_of_defined
from scanjudge.tasks.classification.labels import Scheme
from scanjudge.tasks.metric import THE_SET, Metric


@dataclass(frozen=True)
class Answers:
    """What a metric is given. Arrays are (case, column), and `scheme.columns` names the columns."""

    scheme: Scheme
    reference: Array  # boolean
    prediction: Array  # boolean
    probability: Array
    failed: Array | None = None  # [case], if any has

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.reference.T, self.prediction.T, self.probability.T, self.failed)

    @cached_property
    def choices(self) -> Choices | None:
        return Choices(self.columns) if self.scheme.one_of_several else None

    def of_cases(self, picks: Array) -> Answers:
        """With arrays of its own, so that a plug-in can change nothing that others see."""
        failed = None if self.failed is None else self.failed[picks]
        return Answers(self.scheme, self.reference[picks], self.prediction[picks], self.probability[picks], failed)


class Scores(NamedTuple):
    overall: Array  # [draw]
    by_column: Array | None = None  # [draw, column]

    @classmethod
    def averaged(cls, by_column: Array) -> Scores:
        return cls(mean_of_defined(by_column), by_column)


class KappaSettings(Settings):
    kappa_weights: Annotated[KappaWeights | None, Lower] = Field(
        None, description="none, linear or quadratic; by default quadratic for an ordinal task, else none"
    )


class EceSettings(Settings):
    ece_bins: int = Field(10, ge=2, le=1000, description="equal bins of confidence")


def _of_counts(score: Callable[[Counts], Array]) -> Callable[[Answers, Array], Scores]:
    def compute(answers: Answers, weights: Array) -> Scores:
        by_column = score(answers.columns.counts(weights))
        if answers.choices:
            return Scores(answers.choices.average(by_column, weights), by_column)
        return Scores.averaged(by_column)

    return compute


def _accuracy(answers: Answers, weights: Array) -> Scores:
    if answers.choices:
        return Scores(answers.choices.accuracy(weights))
    return Scores.averaged(answers.columns.counts(weights).accuracy())


def _balanced_accuracy(answers: Answers, weights: Array) -> Scores:
    if answers.choices:
        return Scores(answers.choices.balanced_accuracy(weights))
    return Scores.averaged(answers.columns.counts(weights).balanced_accuracy())


def _kappa(answers: Answers, weights: Array, settings: KappaSettings) -> Scores:
    if answers.choices:
        default: KappaWeights = "quadratic" if answers.scheme.mode == "ordinal" else "none"
        return Scores(answers.choices.kappa(settings.kappa_weights or default, weights))
    return Scores.averaged(answers.columns.kappa(weights))


def _brier(answers: Answers, weights: Array) -> Scores:
    if answers.choices:
        return Scores(answers.choices.brier(weights))
    return Scores.averaged(answers.columns.brier(weights))


def _ece(answers: Answers, weights: Array, settings: EceSettings) -> Scores:
    if answers.choices:
        return Scores(answers.choices.ece(settings.ece_bins, weights))
    return Scores.averaged(answers.columns.ece(settings.ece_bins, weights))


def _metric(name: str, key: str, description: str, compute: Callable[..., Scores], **facts: Any) -> Metric:
    facts = {"higher_is_better": True, "best": 1.0, "worst": 0.0} | facts
    return Metric(name=name, key=key, description=description, compute=compute, whole_set=True, **facts)


_LOWER = {"higher_is_better": False, "best": 0.0}
METRICS = (
    _metric("auroc", "AUROC", "Area under the ROC curve", lambda a, w: Scores.averaged(a.columns.auroc(w))),
    _metric("ap", "AP", "Average precision", lambda a, w: Scores.averaged(a.columns.average_precision(w))),
    _metric("f1", "F1", "Harmonic mean of precision and recall", _of_counts(Counts.f1)),
    _metric("precision", "Precision", "Share of the positive calls that are right", _of_counts(Counts.precision)),
    _metric("recall", "Recall", "Share of the positive cases that are called", _of_counts(Counts.recall)),
    _metric("accuracy", "Accuracy", "Share of the calls that are right", _accuracy),
    _metric("balanced_accuracy", "BalancedAccuracy", "Mean recall of the classes", _balanced_accuracy),
    _metric("kappa", "Kappa", "Cohen's kappa: agreement beyond chance", _kappa, worst=-1.0, settings=KappaSettings),
    _metric("brier", "Brier", "Mean squared error of the probabilities", _brier, worst=2.0, **_LOWER),
    _metric("ece", "ECE", "Expected calibration error", _ece, worst=1.0, settings=EceSettings, **_LOWER),
    _metric(
        "crg",
        "CRG",
        "VLM3D's 1 / (5 - 2 sensitivity - 2 specificity), pooled over labels",
        lambda answers, weights: Scores(answers.columns.counts(weights).crg()),
        worst=0.2,
    ),
)
OF_PROBABILITIES = ("auroc", "ap", "brier", "ece")


def scores_of(metric: Metric, settings: Settings | None, answers: Answers, weights: Array) -> dict[str | None, Array]:
    """A key's part, or None for the overall key -> its score in each draw, NaN where that is undefined."""
    if metric.plugin:
        return {None: np.array([_of_drawn(metric, settings, answers, row) for row in weights])}
    overall, by_column = metric(answers, weights, *([settings] if settings else []))
    if by_column is None or answers.scheme.mode == "binary":
        return {None: overall}
    return {None: overall, **dict(zip(answers.scheme.columns, by_column.T, strict=True))}


def of_plugin(metric: Metric, settings: Settings | None, answers: Answers, times: Array) -> float:
    """A plug-in knows no weights, so it gets each case as many `times` as it counts."""
    drawn = answers.of_cases(np.repeat(np.arange(len(times)), times.astype(int)))
    with np.errstate(all="ignore"):
        value = metric.value(THE_SET, drawn, settings, failed=False)
    return metric.number(THE_SET, value)


def _of_drawn(metric: Metric, settings: Settings | None, answers: Answers, times: Array) -> float:
    """A group or a resample may lack what a plug-in needs, such as a positive case."""
    try:
        return of_plugin(metric, settings, answers, times)
    except PluginError:
        return np.nan
