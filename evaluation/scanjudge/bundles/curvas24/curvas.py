"""CURVAS 2024: a CRPS of the volume that stops growing three standard deviations from the raters' mean."""

from statistics import NormalDist, fmean, pstdev

import numpy as np

from scanjudge.kinds.segmentation.metrics import volume
from scanjudge.kinds.segmentation.ratings import RatedPair

REACH = 3.0  # standard deviations


@volume(key="CRPS")
def curvas_crps(pair: RatedPair) -> float:
    """The CRPS of the summed probabilities' volume, within three standard deviations of the raters' mean volume."""
    volumes_ml = pair.rater_volumes_ml
    error_ml, deviation_ml = pair.expected_volume_ml - fmean(volumes_ml), pstdev(volumes_ml)
    return deviation_ml * _standard_crps(error_ml / deviation_ml) if deviation_ml else abs(error_ml)


def _standard_crps(error: float) -> float:
    """The normal CDF is a line through 100 points from its 1% to its 99% quantile, with 0 below and 1 above."""
    normal = NormalDist()
    knots = np.linspace(normal.inv_cdf(0.01), normal.inv_cdf(0.99), 100)
    edges = np.union1d(knots, [-REACH, REACH, np.clip(error, -REACH, REACH)])
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    # Two Gauss points are exact for the square of a line.
    points = middles + np.outer([-1, 1], widths / np.sqrt(12))
    cdf = np.interp(points, knots, list(map(normal.cdf, knots)), left=0, right=1)
    return float(((cdf - (points > error)) ** 2).mean(axis=0) @ widths)
