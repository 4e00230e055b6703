"""What counts as within a radius, and the sensitivity that a FROC curve has at stated rates of false positives."""

from typing import Literal

import numpy as np

from scanjudge.core.types import Array

Reading = Literal["step", "linear", "nearest"]
Shape = Literal["whole", "without_lowest", "thinned"]
_ROUNDING = 1e-9


def reach(radius: Array, inclusive: bool) -> Array:
    """The largest distance that counts. One that differs from the radius by rounding alone lies on it."""
    return radius * (1 + _ROUNDING if inclusive else 1 - _ROUNDING)


def froc_curve(hits: Array, false: Array, shape: Shape = "whole") -> tuple[Array, Array]:
    """The running counts of hits and of false positives, from (0, 0). Each confidence, the highest first, adds its own.

    `without_lowest` drops the last point unless it is the only one. `thinned` drops each inner point whose step in
    equals its step out, as scikit-learn's `roc_curve` does.
    """
    occurs = hits + false > 0
    steps = np.stack([hits[occurs], false[occurs]])
    kept = np.ones(steps.shape[1], bool)
    if shape == "thinned":
        kept[1:-1] = (steps[:, 1:-1] != steps[:, 2:]).any(axis=0)
    elif shape == "without_lowest" and len(kept) > 1:
        kept[-1] = False
    found, wrong = np.pad(steps.cumsum(axis=1)[:, kept], ((0, 0), (1, 0)))
    return found, wrong


def read_curve(rates: Array, sensitivity: Array, wanted: Array, reading: Reading = "step") -> Array:
    """The sensitivity at each wanted rate. Both arrays rise from 0.

    `step` takes the last point at or below the rate. `linear` runs from that to the next point, and stays level past
    the last. `nearest` takes the first of the nearest points, or the last point from twice its rate on.
    """
    below = np.searchsorted(rates, reach(wanted, inclusive=True), side="right") - 1
    above = np.minimum(below + 1, len(rates) - 1)
    if reading == "nearest":
        first_below = np.searchsorted(rates, rates[below])
        is_nearer = (above > below) & (rates[above] - wanted < wanted - rates[below])
        nearest = np.where(is_nearer, above, first_below)
        return np.where(wanted >= 2 * rates[-1], sensitivity[-1], sensitivity[nearest])
    values: Array = sensitivity[below]
    if reading == "linear":
        width = np.where(above > below, rates[above] - rates[below], np.inf)
        values = values + (sensitivity[above] - values) * np.maximum(wanted - rates[below], 0) / width
    return values
