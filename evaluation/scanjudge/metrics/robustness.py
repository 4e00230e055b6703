"""Balanced error, AUC, BE and rBE, as MedMNIST and MedMNIST-C (Di Salvo et al., arXiv:2406.17536) define them.

Error and AUC are built from one value per image and column, averaged separately over each column's positive and
negative images. Those values are what a bootstrap resamples. BE and rBE are means of ratios, and nothing is clipped.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.curves import SortedScores

SEVERITIES = 5
CLEAN = "clean"
Thresholds = float | Sequence[float]  # one for all labels, or one for each
ByCondition = Mapping[str, ArrayLike]


class Truth:
    """Labels as `positive[column, image]`: one column per class, or per label of a multi-label task.

    A two-class task has the single column of class 1. `thresholded` tasks decide each column by a
    threshold; the others take the highest score.
    """

    def __init__(self, labels: ArrayLike, classes: int, multi_label: bool = False) -> None:
        labels = np.asarray(labels)
        labels = labels.reshape(len(labels), -1)
        allowed = np.arange(2 if multi_label else classes)
        if not len(labels) or labels.shape[1] != (classes if multi_label else 1) or not np.isin(labels, allowed).all():
            raise ValueError(f"labels of shape {labels.shape} do not fit a task with {classes} classes")
        self.thresholded = multi_label or classes == 2
        self.positive: Array = np.ascontiguousarray((1 if self.thresholded else allowed[:, None]) == labels.T)
        positives = self.positive.sum(axis=1, keepdims=True)
        negatives = len(labels) - positives
        self.has_auc: Array = ((positives > 0) & (negatives > 0))[:, 0]
        self._group_sizes = np.maximum(positives[:, 0], 1), np.maximum(negatives[:, 0], 1)
        if self.thresholded:
            self._error_weight = 1 / (len(self.positive) * (1 + self.has_auc[:, None]))
        else:
            self._error_weight = 1 / np.count_nonzero(positives)

    def total(self, terms: Array) -> float:
        """The sum over columns of the mean term of the positives and the mean term of the negatives."""
        of_positives = np.einsum("ci,ci->c", terms, self.positive)
        of_negatives = np.einsum("ci,ci->c", terms, ~self.positive)
        return float((of_positives / self._group_sizes[0] + of_negatives / self._group_sizes[1]).sum())

    def error_terms(self, scores: Array, thresholds: Thresholds = 0.5) -> Array:
        """Terms whose `total` is the balanced error of `scores[column, image]`."""
        if self.thresholded:
            # In float64: a float32 score of 0.3 is above a threshold of 0.3, on every NumPy version.
            wrong = (scores > np.asarray(thresholds, np.float64).reshape(-1, 1)) != self.positive
        else:
            wrong = self.positive & (scores.argmax(axis=0) != np.arange(len(scores))[:, None])
        return np.asarray(wrong * self._error_weight)

    def auc_terms(self, scores: Array) -> Array:
        """Terms whose `total` is twice the AUC: each image's share of well-ordered pairs (DeLong's components)."""
        if not self.has_auc.any():
            raise ValueError("AUC needs a positive and a negative image")
        terms = np.zeros(scores.shape)
        for column in np.flatnonzero(self.has_auc):
            terms[column] = SortedScores.of(self.positive[column], scores[column]).placements()
        return terms / int(self.has_auc.sum())

    def columns(self, scores: Array) -> Array:
        """Scores given as (images, classes), as `[column, image]`."""
        return np.ascontiguousarray(scores.reshape(len(scores), -1).T[-len(self.positive) :])


def _prepared(labels: ArrayLike, scores: ArrayLike) -> tuple[Truth, Array]:
    labels, scores = np.asarray(labels), np.asarray(scores)
    if scores.ndim not in (1, 2) or len(scores) != len(labels) or not np.isfinite(scores).all():
        raise ValueError(f"scores must be finite, with one row per label; got shape {scores.shape}")
    multi_label = labels.ndim == 2 and labels.shape[1] > 1
    truth = Truth(labels, max(scores.size // max(len(scores), 1), 2), multi_label)
    return truth, truth.columns(scores)


def balanced_error(labels: ArrayLike, scores: ArrayLike, thresholds: Thresholds = 0.5) -> float:
    """One minus the mean recall of the classes present, from 0 to 1; lower is better.

    Labels are (N,) or (N, 1) classes, or (N, K) binary labels that are scored separately and averaged.
    Binary scores are positive strictly above the threshold; otherwise the first highest score wins.
    """
    truth, columns = _prepared(labels, scores)
    if truth.thresholded and (columns.min() < 0 or columns.max() > 1):
        raise ValueError("binary scores must be probabilities in [0, 1]")
    return truth.total(truth.error_terms(columns, thresholds))


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """Mean one-against-rest area under the ROC curve, ties counting one half; higher is better.

    A class without both positive and negative images is left out.
    """
    truth, columns = _prepared(labels, scores)
    return truth.total(truth.auc_terms(columns)) / 2


def error_ratios(errors: Mapping[str, float], baseline: Mapping[str, float], relative: bool) -> dict[str, float]:
    """`e(c) / a(c)` for each of the baseline's corruptions. If `relative`, each is taken less its clean error."""
    floor, baseline_floor = (errors[CLEAN], baseline[CLEAN]) if relative else (0, 0)
    return {name: (errors[name] - floor) / (baseline[name] - baseline_floor) for name in baseline if name != CLEAN}


def be(
    labels: ArrayLike, predictions: ByCondition, baseline: Mapping[str, float], thresholds: Thresholds = 0.5
) -> float:
    """100 times the mean over corruptions of `e(c) / a(c)`. Lower is better, and the baseline scores 100.

    `e(c)` is the `balanced_error` of `predictions[c]`, averaged over the severities, and `a(c)` is `baseline[c]`, as
    `scanjudge.alexnet_errors` gives it. For N labels, `predictions[c]` has 5N rows of probabilities or class labels:
    all images at severity 1, then all at severity 2, and so on. Every corruption of the baseline must be given.
    """
    errors = _errors(labels, predictions, [name for name in baseline if name != CLEAN], thresholds)
    return 100 * fmean(error_ratios(errors, baseline, relative=False).values())


def rbe(
    labels: ArrayLike, predictions: ByCondition, baseline: Mapping[str, float], thresholds: Thresholds = 0.5
) -> float:
    """100 times the mean over corruptions of `(e(c) - e(clean)) / (a(c) - a(clean))`. Lower is better.

    The arguments are those of `be`, with N rows under `clean` as well. The baseline scores 100, and a constant
    predictor 0. Where the baseline does better on a corruption than on clean images, worse predictions lower it.
    """
    errors = _errors(labels, predictions, list(baseline), thresholds)
    return 100 * fmean(error_ratios(errors, baseline, relative=True).values())


def _errors(
    labels: ArrayLike, predictions: ByCondition, conditions: Sequence[str], thresholds: Thresholds
) -> dict[str, float]:
    if missing := [condition for condition in conditions if condition not in predictions]:
        raise ValueError(f"predictions lacks {', '.join(missing)}")
    labels, errors = np.asarray(labels), {}
    for condition in conditions:
        rows, blocks = np.asarray(predictions[condition]), 1 if condition == CLEAN else SEVERITIES
        if rows.shape[:1] != (blocks * len(labels),):
            raise ValueError(f"predictions[{condition!r}] has the shape {rows.shape}, not {blocks * len(labels)} rows")
        scores = _as_scores(rows, labels)
        errors[condition] = fmean(balanced_error(labels, block, thresholds) for block in np.split(scores, blocks))
    return errors


def _as_scores(rows: Array, labels: Array) -> Array:
    """Class labels of a task with more than two classes become one column per class."""
    if rows.size > len(rows) or labels.max() < 2:
        return rows
    if not np.all((rows >= 0) & (rows == np.floor(rows))):
        raise ValueError("with more than two classes, a single column must hold class labels: 0, 1, 2 and so on")
    never_right = int(labels.max()) + 1
    return one_hot(np.minimum(rows, never_right), never_right + 1)


def one_hot(class_labels: Array, classes: int) -> Array:
    return np.eye(classes, dtype=np.float32)[class_labels.reshape(-1).astype(np.intp)]
