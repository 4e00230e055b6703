"""Scores that only count voxels."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from scanjudge.metrics.geometry.packed import AnyMask


@dataclass(frozen=True)
class Overlap:
    """The voxels of the reference, of the prediction, and of both.

    A ratio with nothing to divide by is 1 if both masks are empty, and otherwise 0.
    """

    reference: int
    prediction: int
    shared: int

    @classmethod
    def of(cls, reference: AnyMask, prediction: AnyMask) -> Overlap:
        cuts = max(reference.cuts(), prediction.cuts(), key=len)
        shared = sum(
            reference.between(*slab).intersect(prediction.between(*slab)).size for slab in itertools.pairwise(cuts)
        )
        return cls(reference.size, prediction.size, shared)

    def _share(self, voxels: int, whole: int) -> float:
        if not (self.reference or self.prediction):
            return 1.0
        return voxels / whole if whole else 0.0

    @property
    def dice(self) -> float:
        return self._share(2 * self.shared, self.reference + self.prediction)

    @property
    def iou(self) -> float:
        return self._share(self.shared, self.reference + self.prediction - self.shared)

    @property
    def sensitivity(self) -> float:
        return self._share(self.shared, self.reference)

    @property
    def precision(self) -> float:
        return self._share(self.shared, self.prediction)

    def specificity(self, scored_voxels: int) -> float:
        """`scored_voxels` is the size of the grid, less whatever is ignored. Without any background this is 1."""
        background = scored_voxels - self.reference
        return 1 - (self.prediction - self.shared) / background if background else 1.0
