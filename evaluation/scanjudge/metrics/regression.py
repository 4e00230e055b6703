"""The errors of predicted numbers. `weights[draw, case]` says how often each case counts."""

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.curves import ratio

_ROUNDING = 1e-12


def mean_absolute_error(reference: Array, prediction: Array, weights: Array) -> Array:
    """The mean of |prediction - reference|, in their unit. Lower is better; NaN without cases."""
    return ratio(weights @ np.abs(prediction - reference), weights.sum(axis=1))


def root_mean_square_error(reference: Array, prediction: Array, weights: Array) -> Array:
    """The root of the mean of (prediction - reference)², in their unit. Lower is better; NaN without cases."""
    return np.asarray(np.sqrt(ratio(weights @ (prediction - reference) ** 2, weights.sum(axis=1))))


def r_squared(reference: Array, prediction: Array, weights: Array) -> Array:
    """1 - (the sum of squared errors) / (the sum of squares about the reference's mean).

    This is the coefficient of determination, as scikit-learn's `r2_score`, and not a squared correlation. Higher is
    better, and it can be negative. NaN where the reference does not vary.
    """
    centred = reference - reference.mean()
    squares = weights @ centred**2
    about_mean = squares - ratio((weights @ centred) ** 2, weights.sum(axis=1))
    varies = about_mean > _ROUNDING * squares
    return 1 - ratio(weights @ (prediction - reference) ** 2, np.where(varies, about_mean, 0))


def kaplan_meier(time: Array, event: Array) -> tuple[Array, Array]:
    """0 and each distinct time, with the estimated share of the cases that have had no event by then."""
    times, places, leaving = np.unique(time, return_inverse=True, return_counts=True)
    at_risk = leaving[::-1].cumsum()[::-1]
    return np.append(0, times), np.append(1, np.cumprod(1 - np.bincount(places, event) / at_risk))
