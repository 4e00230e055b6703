"""BE and rBE: a classifier's errors on corrupted images, relative to a baseline's.

They follow Di Salvo, Doerrich and Ledig (arXiv:2406.17536). Both are means of ratios, and nothing is clipped.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.robustness import balanced_error

SEVERITIES = 5
CLEAN = "clean"


def error_ratios(errors: Mapping[str, float], baseline: Mapping[str, float]) -> dict[str, float]:
    """`e(c) / a(c)` for each of the baseline's corruptions."""
    return {name: errors[name] / baseline[name] for name in baseline if name != CLEAN}


def relative_error_ratios(errors: Mapping[str, float], baseline: Mapping[str, float]) -> dict[str, float]:
    """`(e(c) - e(clean)) / (a(c) - a(clean))` for each of the baseline's corruptions."""
    return {
        name: (errors[name] - errors[CLEAN]) / (baseline[name] - baseline[CLEAN]) for name in baseline if name != CLEAN
    }


def be(
    labels: ArrayLike,
    predictions: Mapping[str, ArrayLike],
    baseline: Mapping[str, float],
    thresholds: float | Sequence[float] = 0.5,
) -> float:
    """100 times the mean over corruptions of `e(c) / a(c)`. Lower is better, and the baseline scores 100.

    `e(c)` is the `balanced_error` of `predictions[c]`, averaged over the severities, and `a(c)` is `baseline[c]`, as
    `scanjudge.alexnet_errors` gives it. For N labels, `predictions[c]` has 5N rows of probabilities or class labels:
    all images at severity 1, then all at severity 2, and so on. Every corruption of the baseline must be given.
    """
    conditions = [name for name in baseline if name != CLEAN]
    return 100 * fmean(error_ratios(_errors(labels, predictions, conditions, thresholds), baseline).values())


def rbe(
    labels: ArrayLike,
    predictions: Mapping[str, ArrayLike],
    baseline: Mapping[str, float],
    thresholds: float | Sequence[float] = 0.5,
) -> float:
    """100 times the mean over corruptions of `(e(c) - e(clean)) / (a(c) - a(clean))`. Lower is better.

    The arguments are those of `be`, with N rows under `clean` as well. The baseline scores 100, and a constant
    predictor 0. Where the baseline does better on a corruption than on clean images, worse predictions lower it.
    """
    errors = _errors(labels, predictions, list(baseline), thresholds)
    return 100 * fmean(relative_error_ratios(errors, baseline).values())


def _errors(
    labels: ArrayLike,
    predictions: Mapping[str, ArrayLike],
    conditions: Sequence[str],
    thresholds: float | Sequence[float],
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
