"""The kind's metrics, and the answers that they share. A group or a resample is the whole set under other weights."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from scanjudge.contract.evidence import OVERALL, Evidence, Reduction, Score, Scores
from scanjudge.contract.metric import Metric
from scanjudge.core.schema import Lower, Settings
from scanjudge.core.types import Array, Record
from scanjudge.kinds.classification.spec import Scheme
from scanjudge.metrics.classification import Choices, Columns, Counts, KappaWeights, mean_of_defined
from scanjudge.results.cases import WHOLE
from scanjudge.results.entries import Entry

_STORED = "answers"


@dataclass(frozen=True)
class Answers:
    """What a metric is given. Arrays are (case, column), and `scheme.columns` names the columns."""

    scheme: Scheme
    reference: Array  # boolean
    prediction: Array  # boolean
    probability: Array
    failed: Array | None = None  # [case], if any has

    @classmethod
    def of(cls, scheme: Scheme, positive: Array, probability: Array, threshold: float) -> Self:
        """From `[column, case]`. A case of NaN has failed: it is wrong with certainty, and as far off as can be."""
        failed = np.isnan(probability[0])
        probability = np.where(failed, ~positive, probability)
        called = probability >= threshold
        if scheme.one_of_several:
            last = len(positive) - 1
            farthest = np.where(2 * positive.argmax(axis=0) < last, last, 0)
            called = scheme.marks(np.where(failed, farthest, probability.argmax(axis=0)))
        return cls(scheme, positive.T, called.T, probability.T, failed if failed.any() else None)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.reference.T, self.prediction.T, self.probability.T, self.failed)

    @cached_property
    def choices(self) -> Choices | None:
        return Choices(self.columns) if self.scheme.one_of_several else None

    def among(self, picks: Array) -> Self:
        failed = None if self.failed is None else self.failed[picks]
        return type(self)(self.scheme, self.reference[picks], self.prediction[picks], self.probability[picks], failed)

    def subjects(self) -> list[tuple[str, Self]]:
        """A private copy, so that a plug-in can change nothing that others see."""
        return [(WHOLE, self.among(np.arange(len(self.reference))))]


def stored(answers: Answers, cases: Sequence[str]) -> dict[str, Record]:
    arrays = {"reference": answers.reference, "prediction": answers.prediction, "probability": answers.probability}
    if answers.failed is not None:
        arrays["unanswered"] = answers.failed
    return {_STORED: {"scheme": asdict(answers.scheme), "cases": cases, **arrays}}


def restore(entry: Entry, task: str) -> Evidence:
    """The cases are sorted by id, as the references are, so all entries share their resamples."""
    record = entry.resampling(task, _STORED, " with --details")
    arrays = record["reference"], record["prediction"], record["probability"], record.get("unanswered")
    return Evidence(record["cases"], entry.tasks[task].cases, Answers(Scheme(**record["scheme"]), *arrays))


_Sorts = Callable[[Answers], list[Array]]  # the cases that a score averages apart, each as [column, case]


class KappaSettings(Settings):
    kappa_weights: Annotated[KappaWeights | None, Lower] = Field(
        None, description="none, linear or quadratic; by default quadratic for an ordinal task, else none"
    )


class EceSettings(Settings):
    ece_bins: int = Field(10, ge=2, le=1000, description="equal bins of confidence")


def _by_column(answers: Answers, values: Array, sorts: Sequence[Array] = (), hit_or_miss: bool = False) -> Scores:
    """`values[draw, column]` and their mean. They rest on each of `sorts[n][column, case]`, or else on all cases."""
    names = answers.scheme.columns
    scores = [Score(draws, [sort[n] for sort in sorts], hit_or_miss) for n, draws in enumerate(values.T)]
    masks = [mask for score in scores if not np.isnan(score.draws).all() for mask in score.rests_on]
    overall: Scores = {OVERALL: Score(mean_of_defined(values), masks, hit_or_miss)}
    return overall if answers.scheme.mode == "binary" else {**overall, **dict(zip(names, scores, strict=True))}


def _positives(answers: Answers) -> list[Array]:
    return [answers.columns.positive]


def _negatives(answers: Answers) -> list[Array]:
    return [~answers.columns.positive]


def _both_classes(answers: Answers) -> list[Array]:
    return [answers.columns.positive, ~answers.columns.positive]


def _calls(answers: Answers) -> list[Array]:
    """Or the positives of a column without any."""
    calls = answers.columns.calls
    return [np.where(calls.any(axis=1, keepdims=True), calls, answers.columns.positive)]


def _of_curves(score: Callable[..., Array], sorts_of: _Sorts, answers: Answers, weights: Array, _: None) -> Scores:
    return _by_column(answers, score(answers.columns, weights), sorts_of(answers))


def _of_counts(score: Callable[[Counts], Array], sorts_of: _Sorts, answers: Answers, weights: Array, _: None) -> Scores:
    counts = answers.columns.counts(weights)
    sorts = sorts_of(answers)
    values = score(counts)
    for sort in sorts:  # a resample may lack a sort of case that the set has
        values[sort.any(axis=1) & (weights @ sort.T == 0)] = np.nan
    scores = _by_column(answers, values, sorts, hit_or_miss=True)
    if answers.choices:
        return {**scores, OVERALL: scores[OVERALL]._replace(draws=counts.mean_of_occurring(values))}
    return scores


def _accuracy(answers: Answers, weights: Array, _: None) -> Scores:
    if answers.choices:
        return {OVERALL: Score(answers.choices.accuracy(weights), hit_or_miss=True)}
    return _by_column(answers, answers.columns.counts(weights).accuracy(), hit_or_miss=True)


def _balanced_accuracy(answers: Answers, weights: Array, _: None) -> Scores:
    if answers.choices:
        return {OVERALL: Score(answers.choices.balanced_accuracy(weights), list(answers.reference.T), hit_or_miss=True)}
    return _of_counts(Counts.balanced_accuracy, _both_classes, answers, weights, None)


def _kappa(answers: Answers, weights: Array, settings: KappaSettings) -> Scores:
    if answers.choices:
        kappa = answers.choices.kappa(settings.kappa_weights or answers.scheme.usual_kappa_weights, weights)
        return {OVERALL: Score(kappa, list(answers.reference.T), hit_or_miss=True)}
    return _by_column(answers, answers.columns.kappa(weights), _both_classes(answers), hit_or_miss=True)


def _brier(answers: Answers, weights: Array, _: None) -> Scores:
    if answers.choices:
        return {OVERALL: Score(answers.choices.brier(weights))}
    return _by_column(answers, answers.columns.brier(weights))


def _ece(answers: Answers, weights: Array, settings: EceSettings) -> Scores:
    if answers.choices:
        return {OVERALL: Score(answers.choices.ece(settings.ece_bins, weights))}
    return _by_column(answers, answers.columns.ece(settings.ece_bins, weights))


def _crg(answers: Answers, weights: Array, _: None) -> Scores:
    """It rests on the rarer sort alone: near 1, one more miss costs it five times what it costs balanced accuracy."""
    rarer = min((np.asarray(sort.any(axis=0)) for sort in _both_classes(answers)), key=np.count_nonzero)
    return {OVERALL: Score(answers.columns.counts(weights).crg(), [rarer], hit_or_miss=True)}


def _metric(name: str, key: str, description: str, reduce: Reduction, **facts: Any) -> Metric:
    usual: dict[str, Any] = {"higher_is_better": True, "best": 1.0, "worst": 0.0}
    return Metric(name=name, key=key, description=description, reduce=reduce, **usual | facts)


_auroc = partial(_of_curves, Columns.auroc, _both_classes)
_ap = partial(_of_curves, Columns.average_precision, _positives)
_f1 = partial(_of_counts, Counts.f1, _positives)
_precision = partial(_of_counts, Counts.precision, _calls)
_recall = partial(_of_counts, Counts.recall, _positives)
_specificity = partial(_of_counts, Counts.specificity, _negatives)
_LOWER = {"higher_is_better": False, "best": 0.0}
METRICS = (
    _metric("auroc", "AUROC", "Area under the ROC curve", _auroc),
    _metric("ap", "AP", "Average precision", _ap),
    _metric("f1", "F1", "Harmonic mean of precision and recall", _f1),
    _metric("precision", "Precision", "Share of the positive calls that are right", _precision),
    _metric("recall", "Recall", "Share of the positive cases that are called", _recall),
    _metric("specificity", "Specificity", "Share of the negative cases that are not called", _specificity),
    _metric("accuracy", "Accuracy", "Share of the calls that are right", _accuracy),
    _metric("balanced_accuracy", "BalancedAccuracy", "Mean recall of the classes", _balanced_accuracy),
    _metric("kappa", "Kappa", "Cohen's kappa: agreement beyond chance", _kappa, worst=-1.0, settings=KappaSettings),
    _metric("brier", "Brier", "Mean squared error of the probabilities", _brier, worst=2.0, **_LOWER),
    _metric("ece", "ECE", "Expected calibration error", _ece, worst=1.0, settings=EceSettings, **_LOWER),
    _metric("crg", "CRG", "VLM3D's 1 / (5 - 2 sensitivity - 2 specificity), pooled over labels", _crg, worst=0.2),
)
OF_PROBABILITIES = ("auroc", "ap", "brier", "ece")
