"""Scores of a classifier over a set of cases, as scikit-learn defines them, and VLM3D's CRG.

Every score takes `weights[draw, case]` (see `curves`). Those of single columns give `[draw, column]`, the others
`[draw]`. A column is a label of a multi-label task, a class against the rest, or a binary task's positive class.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.curves import SortedScores, ratio

KappaWeights = Literal["none", "linear", "quadratic"]


@dataclass(frozen=True)
class Counts:
    """Each column's outcomes, as `[draw, column]`."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array

    def precision(self) -> Array:
        """TP / (TP + FP); 0 if nothing was called positive."""
        return ratio(self.tp, self.tp + self.fp, undefined=0.0)

    def recall(self) -> Array:
        """TP / (TP + FN); 0 if nothing is positive."""
        return ratio(self.tp, self.tp + self.fn, undefined=0.0)

    def specificity(self) -> Array:
        """TN / (TN + FP); 0 if nothing is negative."""
        return ratio(self.tn, self.tn + self.fp, undefined=0.0)

    def f1(self) -> Array:
        """2 TP / (2 TP + FP + FN); 0 if nothing is positive on either side."""
        return ratio(2 * self.tp, 2 * self.tp + self.fp + self.fn, undefined=0.0)

    def mean_of_occurring(self, values: Array) -> Array:
        """The mean of `values[draw, class]` over the classes that occur on either side."""
        return mean_of_defined(np.where(self.tp + self.fp + self.fn > 0, values, np.nan))

    def accuracy(self) -> Array:
        return ratio(self.tp + self.tn, self.tp + self.fp + self.fn + self.tn)

    def balanced_accuracy(self) -> Array:
        """The mean of sensitivity and specificity, or the one of them that is defined."""
        both = [ratio(self.tp, self.tp + self.fn), ratio(self.tn, self.tn + self.fp)]
        return mean_of_defined(np.stack(both, axis=-1))

    def kappa(self) -> Array:
        """Cohen's kappa. NaN where the reference has one class only, since no prediction can beat chance there."""
        positives, negatives = self.tp + self.fn, self.tn + self.fp
        chance = (self.tp + self.fp) * negatives + positives * (self.fn + self.tn)
        return np.where(positives * negatives > 0, ratio(2 * (self.tp * self.tn - self.fn * self.fp), chance), np.nan)

    def crg(self) -> Array:
        """1 / (5 - 2 sensitivity - 2 specificity) of the pooled counts: 1 is perfect, 1/3 chance and 0.2 the worst."""
        tp, fp, fn, tn = (counts.sum(axis=1) for counts in (self.tp, self.fp, self.fn, self.tn))
        return np.asarray(1 / (5 - 2 * ratio(tp, tp + fn) - 2 * ratio(tn, tn + fp)))


def mean_of_defined(values: Array) -> Array:
    """Over the last axis, leaving out NaN."""
    return ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))


def weighted_mean(values: Array, weights: Array) -> Array:
    """`values[column, case]` averaged over the cases, as `[draw, column]`."""
    return ratio(weights @ values.T.astype(np.float64, copy=False), weights.sum(axis=1, keepdims=True))


def _binned(bins: Array, size: int, weights: Array) -> Array:
    return np.array([np.bincount(bins, row, size) for row in weights])


@dataclass(frozen=True)
class Calibration:
    """For each of the equal bins of confidence, as `[draw, bin]`: its cases, their summed confidence, and its hits."""

    cases: Array
    confidence: Array
    hits: Array

    @classmethod
    def of(cls, hit: Array, confidence: Array, bins: int, weights: Array) -> Self:
        """A bin includes its upper edge, and the first also 0."""
        index = np.searchsorted(np.arange(1, bins) / bins, confidence)
        return cls(*(_binned(index, bins, each) for each in (weights, weights * confidence, weights * hit)))


@dataclass(frozen=True)
class Columns:
    """A classifier's answers as `[column, case]`. Each column is scored alone.

    A case that has `failed` holds answers that are wrong with certainty. That is not always the worst: a wrong answer
    can even out a bin's error, or lower the agreement that chance would give. So each score counts such a case at
    least as badly as any answer, and failing never improves it.
    """

    positive: Array
    called: Array  # decided to be positive
    probability: Array
    failed: Array | None = None  # [case]; None if no case has

    @cached_property
    def sorted(self) -> list[SortedScores]:
        return [SortedScores.of(*column) for column in zip(self.positive, self.probability, strict=True)]

    @property
    def calls(self) -> Array:
        return self.called if self.failed is None else np.where(self.failed, ~self.positive, self.called)

    def counts(self, weights: Array) -> Counts:
        calls = self.calls
        tp, called, positive = (weights @ each.T for each in (self.positive & calls, calls, self.positive))
        return Counts(tp, called - tp, positive - tp, weights.sum(axis=1, keepdims=True) - positive - called + tp)

    def auroc(self, weights: Array) -> Array:
        """NaN for a column without both a positive and a negative case."""
        return np.stack([column.curve(weights).auroc() for column in self.sorted], axis=1)

    def average_precision(self, weights: Array) -> Array:
        """NaN for a column without a positive case. A positive case that has failed is never found."""
        by_column = []
        for column, positive in zip(self.sorted, self.positive, strict=True):
            findable = weights if self.failed is None else weights * ~(positive & self.failed)
            by_column.append(column.curve(findable).average_precision(weights @ positive))
        return np.stack(by_column, axis=1)

    def kappa(self, weights: Array) -> Array:
        if self.failed is None:
            return self.counts(weights).kappa()
        by_column = [
            Choices(Columns(np.array([~positive, positive]), np.array([~called, called]), probability, self.failed))
            for positive, called, probability in zip(self.positive, self.called, self.probability, strict=True)
        ]
        return np.stack([choices.kappa("none", weights) for choices in by_column], axis=1)

    def of_answered(self, weights: Array) -> Array:
        return weights if self.failed is None else weights * ~self.failed

    def calibration_error(self, calibration: Calibration, weights: Array) -> Array:
        """ECE: the gap between mean confidence and share of hits, averaged over bins by cases; lower is better.

        `calibration` is that of the answered cases. Each of the others adds the widest gap, 1.
        """
        failed = 0 if self.failed is None else weights @ self.failed
        return ratio(np.abs(calibration.confidence - calibration.hits).sum(axis=1) + failed, weights.sum(axis=1))

    def brier(self, weights: Array) -> Array:
        """The mean squared difference between probability and outcome, from 0 to 1; lower is better."""
        return weighted_mean((self.probability - self.positive) ** 2, weights)

    def calibration(self, column: int, bins: int, weights: Array) -> Calibration:
        return Calibration.of(self.positive[column], self.probability[column], bins, self.of_answered(weights))

    def ece(self, bins: int, weights: Array) -> Array:
        calibrations = (self.calibration(column, bins, weights) for column in range(len(self.positive)))
        return np.stack([self.calibration_error(calibration, weights) for calibration in calibrations], axis=1)


@dataclass(frozen=True)
class Choices:
    """The scores of a task in which each case has one of several classes, where they are no mean over columns."""

    columns: Columns

    @cached_property
    def _cells(self) -> Array:
        reference, prediction = self.columns.positive.argmax(axis=0), self.columns.called.argmax(axis=0)
        return np.asarray(reference * len(self.columns.positive) + prediction)

    def confusion(self, weights: Array) -> Array:
        """Cases as `[draw, reference class, predicted class]`."""
        classes = len(self.columns.positive)
        return _binned(self._cells, classes**2, weights).reshape(-1, classes, classes)

    def accuracy(self, weights: Array) -> Array:
        return ratio(np.trace(self.confusion(weights), axis1=1, axis2=2), weights.sum(axis=1))

    def balanced_accuracy(self, weights: Array) -> Array:
        """The mean recall of the classes in the reference."""
        matrix = self.confusion(weights)
        return mean_of_defined(ratio(matrix.diagonal(axis1=1, axis2=2), matrix.sum(axis=2)))

    def kappa(self, penalty: KappaWeights, weights: Array) -> Array:
        """Cohen's kappa: 1 - observed / expected disagreement. NaN if the reference has one class only."""
        matrix, classes = self.confusion(weights), np.arange(len(self.columns.positive))
        steps = np.abs(classes[:, None] - classes)
        cost = {"none": steps > 0, "linear": steps, "quadratic": steps**2}[penalty]
        reference = matrix.sum(axis=2)
        by_chance = reference @ cost  # [draw, predicted class]
        answered = matrix if self.columns.failed is None else self.confusion(self.columns.of_answered(weights))
        failed = (matrix - answered).sum(axis=(1, 2))  # each gets the class from which chance expects the least
        expected = (by_chance * answered.sum(axis=1)).sum(axis=1) + failed * by_chance.min(axis=1)
        kappa = 1 - ratio((matrix * cost).sum(axis=(1, 2)), ratio(expected, reference.sum(axis=1)))
        return np.where(np.count_nonzero(reference, axis=1) > 1, kappa.clip(min=-1), np.nan)

    def brier(self, weights: Array) -> Array:
        """Squared errors summed over the classes, so from 0 to 2; lower is better."""
        errors = ((self.columns.probability - self.columns.positive) ** 2).sum(axis=0, keepdims=True)
        return weighted_mean(np.minimum(errors, 2), weights)[:, 0]

    def calibration(self, bins: int, weights: Array) -> Calibration:
        """Of the probability given to the predicted class."""
        columns = self.columns
        hit, confidence = (np.sum(each * columns.called, axis=0) for each in (columns.positive, columns.probability))
        return Calibration.of(hit, confidence, bins, columns.of_answered(weights))

    def ece(self, bins: int, weights: Array) -> Array:
        return self.columns.calibration_error(self.calibration(bins, weights), weights)
