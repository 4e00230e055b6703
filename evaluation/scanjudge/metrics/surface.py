"""Distances between the surfaces of two masks, under the three published conventions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics import nearest
from scanjudge.metrics.areas import corners, element_areas
from scanjudge.metrics.masks import Connectivity, Mask

Convention = Literal["directed", "pooled", "area_weighted"]
CONVENTIONS = ("directed", "pooled", "area_weighted")

_SAMPLE = 256  # points per direction from which the percentile is first guessed
_GUESS = 0.91  # low enough that the guess is nearly always below the true 95th percentile


@dataclass(frozen=True)
class _Surface:
    codes: Array
    areas: Array | None  # None: every point counts once

    @classmethod
    def of_border(cls, mask: Mask, connectivity: Connectivity) -> _Surface:
        codes = nearest.morton_codes(mask.border(connectivity).bounds)
        codes.sort()
        return cls(codes, None)

    @classmethod
    def of_elements(cls, mask: Mask, spacing_mm: tuple[float, ...]) -> _Surface:
        """One element per 2x2x2 block that is partly inside, addressed by the block's last voxel."""
        some = every = mask
        for step in mask.steps:
            some, every = some.unite(some, step), every.intersect(every, step)
        blocks = some.subtract(every)
        addresses, keyed = blocks.addresses(), nearest.morton_codes(blocks.bounds) << 8
        for bit, corner in enumerate(corners(mask.ndim)):
            keyed |= mask.contains(addresses - np.dot(corner, mask.steps)) << bit
        keyed.sort()
        return cls(keyed >> 8, element_areas(spacing_mm)[keyed & 255])

    @cached_property
    def tree(self) -> nearest.Tree:
        return nearest.build_tree(self.codes)

    @cached_property
    def total(self) -> float:
        return float(self.codes.size if self.areas is None else self.areas.sum())


@dataclass(frozen=True)
class _Distances:
    """From one surface to the other. Only distances from a floor upward are listed, in rising order.

    `total` counts or weighs all points; those that are not listed lie between 0 and the floor.
    """

    listed: Array
    areas: Array | None
    total: float

    def quantile(self, share: float, unlisted_at: float) -> float:
        if self.areas is not None:
            running = self.total - self.areas.sum() + np.concatenate([[0], np.cumsum(self.areas)])
            position = min(int(np.searchsorted(running / self.total, share)), self.listed.size)
            return float(self.listed[position - 1]) if position else unlisted_at
        unlisted = int(self.total) - self.listed.size
        rank = share * (self.total - 1)
        low, high = (
            float(self.listed[k - unlisted]) if k >= unlisted else unlisted_at
            for k in (int(rank), min(int(rank) + 1, int(self.total) - 1))
        )
        return low + (rank - int(rank)) * (high - low)

    def weigh(self, values: Array) -> float:
        return float(values.sum() if self.areas is None else values @ self.areas)


class SurfaceDistances:
    """The geometry of one pair of non-empty masks; each metric is a small reduction of it.

    Most metrics depend on the largest distances only, so a search is skipped wherever its answer is
    sure to lie below a floor. Asking for `assd` or `nsd` first makes the others free.
    """

    def __init__(
        self,
        reference: Mask,
        prediction: Mask,
        spacing_mm: tuple[float, ...],
        convention: Convention,
        connectivity: Connectivity = 6,
    ) -> None:
        if convention not in CONVENTIONS:
            raise ValueError(f"convention must be one of {', '.join(CONVENTIONS)}, got {convention!r}")
        if convention == "area_weighted" and connectivity != 6:
            raise ValueError("connectivity chooses border voxels, which the convention area_weighted does not use")
        if not (reference and prediction):
            raise ValueError("an empty mask has no surface")
        self.convention = convention
        self._spacing_zyx = np.array([max(spacing_mm), *spacing_mm][-3:], float)
        a, b = (
            _Surface.of_elements(mask, spacing_mm)
            if convention == "area_weighted"
            else _Surface.of_border(mask, connectivity)
            for mask in (reference, prediction)
        )
        # Points on both surfaces are at distance 0 and need no search.
        self._directions = [(s, t, nearest.unshared(s.codes, t.codes)) for s, t in ((a, b), (b, a))]
        self._floor = np.inf
        self._measured: list[_Distances] = []

    def _search(self, floor: float, sample: bool = False) -> list[_Distances]:
        results = []
        for source, target, apart in self._directions:
            total, areas = (source.codes.size, None) if sample else (source.total, source.areas)
            if sample and apart.size:
                chosen = apart[:: -(-apart.size // _SAMPLE)]
                total, apart = max(round(total * chosen.size / apart.size), chosen.size), chosen
            found = np.empty(0)
            if apart.size:
                found = nearest.nearest_distances(source.codes[apart], target.tree, self._spacing_zyx, floor)
            keep = np.flatnonzero(found >= floor)
            if areas is None:
                results.append(_Distances(np.sort(found[keep]), None, total))
            else:
                keep = keep[np.argsort(found[keep])]
                results.append(_Distances(found[keep], areas[apart[keep]], total))
        return results

    def _down_to(self, floor: float) -> list[_Distances]:
        if floor < self._floor:
            self._floor, self._measured = floor, self._search(float(floor))
        return self._measured

    def _quantile(self, both: list[_Distances], share: float, unlisted_at: float) -> float:
        if self.convention == "pooled":
            both = [_Distances(np.sort(np.concatenate([d.listed for d in both])), None, sum(d.total for d in both))]
        return max(d.quantile(share, unlisted_at) for d in both)

    def _largest(self) -> list[_Distances]:
        if self._measured:
            return self._measured
        many = sum(apart.size for _, _, apart in self._directions) > 8 * _SAMPLE
        return self._down_to(self._quantile(self._search(0.0, sample=True), _GUESS, 0.0) if many else 0.0)

    def hd95(self) -> float:
        both = self._largest()
        value = self._quantile(both, 0.95, 0.0)
        # If the unlisted points change nothing at either end of their range, the value is exact.
        if value == self._quantile(both, 0.95, self._floor):
            return value
        return self._quantile(self._down_to(0.0), 0.95, 0.0)

    def hd(self) -> float:
        both = self._largest()
        if not any(d.listed.size for d in both):
            both = self._down_to(0.0)
        return max(float(d.listed.max(initial=0.0)) for d in both)

    def directed_means(self) -> tuple[float, float]:
        """Mean distance from the reference to the prediction, and the reverse."""
        forward, backward = (d.weigh(d.listed) / d.total for d in self._down_to(0.0))
        return forward, backward

    def assd(self) -> float:
        both = self._down_to(0.0)
        return sum(d.weigh(d.listed) for d in both) / sum(d.total for d in both)

    def masd(self) -> float:
        return sum(self.directed_means()) / 2

    def _beyond(self, tolerance_mm: float) -> list[tuple[float, float]]:
        """For each direction: how much of the surface is further away than the tolerance, and how much there is."""
        # MONAI compares in float32, so that one step of a 0.8 mm header is within a tolerance of 0.8.
        precision = np.float32 if self.convention == "directed" else np.float64
        return [
            (d.weigh(np.greater(d.listed.astype(precision), precision(tolerance_mm))), d.total)
            for d in self._down_to(tolerance_mm)
        ]

    def directed_shares(self, tolerance_mm: float) -> tuple[float, float]:
        """The share of the reference's surface within the tolerance of the prediction's, and the reverse."""
        forward, backward = (max(0.0, 1 - beyond / total) for beyond, total in self._beyond(tolerance_mm))
        return forward, backward

    def nsd(self, tolerance_mm: float) -> float:
        beyond, total = np.sum(self._beyond(tolerance_mm), axis=0).tolist()
        return max(0.0, 1 - float(beyond / total))
