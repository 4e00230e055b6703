"""Slices through a case where it is most wrong, for the report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import Gathered, Scoring
from scanjudge.io.grid import LPS, Grid, Plane, Reordering, orthogonal_planes
from scanjudge.kinds.synthesis.metrics import ImagePair, image_pair
from scanjudge.kinds.synthesis.spec import SynthesisSpec


@dataclass(frozen=True)
class WorstCase:
    """Each of `views` is one slice of the reference, the prediction and their difference, which is 0 outside `roi`."""

    case: str
    views: list[tuple[Plane, ...]]
    window: tuple[float, float]
    limit: float  # of the differences' colour scale

    @classmethod
    def of(cls, pair: ImagePair, grid: Grid) -> Self:
        difference = np.subtract(pair.prediction, pair.reference, dtype=np.float32)
        difference *= pair.roi
        images = pair.reference, pair.prediction, difference
        if difference.ndim == 2:
            views = [tuple(("image", image.T, pair.spacing_mm[::-1]) for image in images)]
        else:
            order = grid.nearest_order(LPS) if grid.known == "position" else Reordering()
            volumes, spacing_mm = [order.apply(image) for image in images], grid.reordered(order).spacing_mm
            at = [int(np.argmax([np.abs(each).sum() for each in np.moveaxis(volumes[2], n, 0)])) for n in range(3)]
            views = list(zip(*(orthogonal_planes(volume, spacing_mm, at) for volume in volumes), strict=True))[:2]
        shown, errors = (np.concatenate([view[n][1].ravel() for view in views]) for n in (0, 2))
        low, high = np.quantile(shown.astype(float), [0.005, 0.995])
        limit = np.quantile(np.abs(errors[errors != 0]), 0.99) if errors.any() else 1
        return cls(pair.case, views, (low, high) if low < high else pair.value_range, float(limit))


def _pictures(scoring: Scoring[SynthesisSpec, None], gathered: Gathered) -> dict[str, object]:
    cases = map(scoring.case, scoring.worst_cases(gathered))
    return {"worst": [WorstCase.of(image_pair(case, scoring.task.spec), case.grid) for case in cases]}


REPORT = Report(Path(__file__).with_name("section.html"), _pictures)
