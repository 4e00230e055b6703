"""Compiles every kernel ahead of its first use, for an image whose file system is read-only when it runs."""

import numpy as np

from scanjudge.metrics import fields
from scanjudge.metrics.concordance import Concordance
from scanjudge.metrics.geometry.bricks import every_nth
from scanjudge.metrics.geometry.packed import PackedMask
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.intensity import ssim
from scanjudge.metrics.points import match, near_pairs
from scanjudge.metrics.segmentation import REGION_METRICS, score_regions


def compile_kernels() -> None:
    """Each kernel takes one set of argument types, so a small pair compiles all that any pair needs."""
    reference = np.zeros((8, 8, 8), np.uint8)
    reference[1:6, 1:6, 1:6] = 1
    prediction = np.roll(reference, 1, 0)
    score_regions(reference, prediction, (1, 1, 1), {"cube": [1]}, metrics=REGION_METRICS)
    every_nth(np.ones(1, np.int64), 2)
    PackedMask.where(reference, lambda slab: slab == 1).whole()
    ssim(reference, prediction, (0, 1))
    field = np.zeros((3, *reference.shape), np.float32)
    fields.warp_labels(field, Runs.from_array(reference), np.eye(4), 0.5)
    fields.displacements_at(field, np.ones((1, 3)), "cubic")
    fields.sdlogj(field)
    fields.non_diffeomorphic_percent(field)
    Concordance(np.arange(2.0), np.ones(2, bool), np.arange(2.0)).index(np.ones((1, 2)))
    points, group = np.eye(2), np.zeros(2, int)
    for rule in ("optimal", "by_distance"):
        match(points, points, np.ones(2), near_pairs(points, points, np.ones(2), groups=(group, group)), rule)
