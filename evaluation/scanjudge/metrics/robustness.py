"""Balanced error and AUC as MedMNIST-C and MedMNIST define them.

Both are built from one value per image and column, averaged separately over each column's positive and
negative images. Those values are what a bootstrap over images resamples.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.curves import SortedScores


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

    def error_terms(self, scores: Array, thresholds: float | Sequence[float] = 0.5) -> Array:
        """Terms whose `total` is the balanced error of `scores[column, image]`."""
        if self.thresholded:
            # In float64: a float32 score of 0.3 is above a threshold of 0.3, on every NumPy version.
            wrong = (scores > np.asarray(thresholds, np.float64).reshape(-1, 1)) != self.positive
        else:
            wrong = self.positive & (scores.argmax(axis=0) != np.arange(len(scores))[:, None])
        terms: Array = wrong * self._error_weight
        return terms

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


def balanced_error(labels: ArrayLike, scores: ArrayLike, thresholds: float | Sequence[float] = 0.5) -> float:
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
