"""Distances between the surfaces of two masks, under the three published conventions."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel
from scanjudge.metrics.geometry import nearest
from scanjudge.metrics.geometry.areas import element_areas
from scanjudge.metrics.geometry.bricks import Bricks, count_patterns, count_points, every_nth
from scanjudge.metrics.geometry.masks import Connectivity, Mask
from scanjudge.metrics.geometry.packed import AnyMask

Convention = Literal["directed", "pooled", "area_weighted"]
CONVENTIONS: tuple[Convention, ...] = get_args(Convention)

_BATCH = 1 << 15  # bricks in one search, which bounds its memory
_FAR = 1e100  # stands for infinity, between which and a distance nothing can be interpolated
_SAMPLE = 128  # the fewest points per direction from which a percentile is first guessed
_MARGINS = (2.0, 8.0)  # around the guess, in its standard errors: a first try, and a second if that misses


def _elements(mask: Mask) -> Mask:
    """The 2x2x2 blocks that are partly inside, each addressed by its last voxel."""
    some = every = mask
    for step in mask.steps:
        some, every = some.unite(some, step), every.intersect(every, step)
    return some.subtract(every)


@dataclass(frozen=True)
class Surface:
    """Border voxels, which count once each, or elements, which weigh the `areas` of their patterns."""

    bricks: Bricks
    areas: Array | None
    total: float

    @classmethod
    def of(
        cls, mask: AnyMask, spacing_mm: tuple[float, ...], convention: Convention, connectivity: Connectivity = 6
    ) -> Surface:
        if convention not in CONVENTIONS:
            raise ValueError(f"convention must be one of {', '.join(CONVENTIONS)}, got {convention!r}")
        if convention == "area_weighted" and connectivity != 6:
            raise ValueError("connectivity chooses border voxels, which the convention area_weighted does not use")
        if not mask:
            raise ValueError("an empty mask has no surface")
        areas = element_areas(spacing_mm) if convention == "area_weighted" else None

        def slab(first: int, end: int) -> Bricks:
            around = mask.between(first - mask.steps[0], end + mask.steps[0])
            if areas is None:
                return Bricks.of(around.border(connectivity).between(first, end))
            return Bricks.of(_elements(around).between(first, end), around)

        bricks = Bricks.in_order(itertools.starmap(slab, itertools.pairwise(mask.cuts())))
        return cls(bricks, areas, _weight(bricks.bits, bricks.patterns, areas))

    def joined(self, other: Surface) -> Surface:
        """The surface of both masks together, provided that they do not touch, not even at a corner."""
        return Surface(Bricks.in_order([self.bricks, other.bricks]), self.areas, self.total + other.total)

    @cached_property
    def tree(self) -> nearest.Tree:
        return nearest.build_tree(self.bricks)


def _weight(bits: Array, patterns: Array | None, areas: Array | None) -> float:
    if patterns is None or areas is None:
        return float(count_points(bits))
    counts = np.zeros(areas.size, np.int64)
    count_patterns(bits, patterns, counts)
    return float(counts @ areas)


@kernel
def _add_up(distances: Array, weights: Array, order: Array, distinct: Array, sums: Array) -> int:
    n = 0
    for i in order:
        if not n or distances[i] != distinct[n - 1]:
            distinct[n], sums[n] = distances[i], 0.0
            n += 1
        sums[n - 1] += weights[i]
    return n


class _Band(NamedTuple):
    """The distances from a floor to a ceiling, with their weights, and the weight of those above."""

    distances: Array
    weights: Array
    above: float

    def tallied(self) -> _Band:
        """Each distance once, in rising order. On a grid there are few distinct ones."""
        distances, weights = np.empty(self.distances.size), np.empty(self.distances.size)
        count = _add_up(self.distances, self.weights, self.distances.argsort(), distances, weights)
        return _Band(distances[:count].copy(), weights[:count].copy(), self.above)

    def at(self, positions: Sequence[float], total: float, below: float, beyond: float) -> list[float]:
        """Of a tallied band: the first distance at which the running weight reaches each position.

        The weight that is missing from `total` is taken to lie at `below`, and the weight above the band at `beyond`.
        """
        running = list(itertools.accumulate(self.weights.tolist()))
        start = total - self.above - (running[-1] if running else 0.0)
        places = [bisect_left(running, position, key=lambda weight: start + weight) for position in positions]
        return [
            below if position <= start else float(self.distances[place]) if place < len(running) else beyond
            for position, place in zip(positions, places, strict=True)
        ]


def _tally(bands: Iterable[_Band]) -> _Band:
    """Several bands as one. Each is tallied as it comes, so that their points never exist together."""
    tallied = [band.tallied() for band in bands]
    if len(tallied) == 1:
        return tallied[0]
    distances = np.concatenate([band.distances for band in tallied])
    weights = np.concatenate([band.weights for band in tallied])
    return _Band(distances, weights, math.fsum(band.above for band in tallied)).tallied()


@dataclass(frozen=True)
class _Direction:
    source: Surface
    target: Surface
    spacing_zyx: nearest.Triple

    @cached_property
    def _apart(self) -> Array:
        """Points on both surfaces are at distance 0 and need no search. These are the bits of the others."""
        return self.source.bricks.unshared(self.target.bricks)

    def _search(self, bits: Array, floor: float, ceiling: float) -> Iterator[_Band]:
        bricks, areas = self.source.bricks, self.source.areas
        for first in range(0, bits.size, _BATCH):
            batch = slice(first, first + _BATCH)
            patterns = None if bricks.patterns is None else bricks.patterns[batch]
            weighing = () if patterns is None or areas is None else (patterns, areas)
            queries = nearest.Queries(bricks.corners[batch], bits[batch], *weighing)
            distances, weights, above = nearest.search(queries, self.target.tree, self.spacing_zyx, floor, ceiling)
            yield _Band(distances, weights, _weight(above, patterns, areas) if ceiling < math.inf else 0.0)

    def batches(self, floor: float = 0.0, ceiling: float = math.inf) -> Iterator[_Band]:
        return self._search(self._apart, float(floor), float(ceiling))

    @cached_property
    def weighted_sum(self) -> float:
        bands = self.batches() if self.step > 1 else [self.sample]
        return math.fsum(band.distances @ band.weights for band in bands)

    @cached_property
    def step(self) -> int:
        """The sample has every n-th point. This n balances its cost against that of the band which it leaves open."""
        points = count_points(self._apart)
        return 1 if points <= 8 * _SAMPLE else points // max(_SAMPLE, round((points / 10) ** (2 / 3)))

    @cached_property
    def sample(self) -> _Band:
        """Tallied. Each of its points weighs for `step` points."""
        if self.step == 1:
            return _tally(self.batches())
        band = _tally(self._search(every_nth(self._apart, self.step), 0.0, math.inf))
        return _Band(band.distances, band.weights * self.step, 0.0)

    def band(self, floor: float = 0.0, ceiling: float = math.inf) -> _Band:
        """Tallied. It is cut from the sample if that has every point."""
        if self.step > 1:
            return _tally(self.batches(floor, ceiling))
        sample = self.sample
        first, end = sample.distances.searchsorted(floor), sample.distances.searchsorted(ceiling, side="right")
        return _Band(sample.distances[first:end], sample.weights[first:end], float(sample.weights[end:].sum()))


class SurfaceDistances:
    """The geometry of one pair of non-empty masks, from which each metric is a small reduction.

    Only the means need every distance. The other metrics ask on which side of some limit most points lie, and that
    ends most searches at their first step.
    """

    def __init__(
        self,
        reference: AnyMask | Surface,
        prediction: AnyMask | Surface,
        spacing_mm: tuple[float, ...],
        convention: Convention,
        connectivity: Connectivity = 6,
    ) -> None:
        a, b = (
            side if isinstance(side, Surface) else Surface.of(side, spacing_mm, convention, connectivity)
            for side in (reference, prediction)
        )
        *_, z, y, x = map(float, (max(spacing_mm), *spacing_mm))  # a picture is a single slice
        self.convention = convention
        self._directions = _Direction(a, b, (z, y, x)), _Direction(b, a, (z, y, x))
        self._totals = [a.total, b.total]

    def _per_percentile(self, bands: Sequence[_Band]) -> list[tuple[_Band, float]]:
        """The bands, with their totals, of which the convention takes a percentile each."""
        if self.convention == "pooled":
            return [(_tally(bands), sum(self._totals))]
        return list(zip(bands, self._totals, strict=True))

    def _percentile(self, bands: list[_Band], below: float, beyond: float) -> float:
        values = []
        for band, total in self._per_percentile(bands):
            if self.convention == "area_weighted":
                values += band.at([0.95 * total], total, below, beyond)
            else:
                rank, fraction = divmod(0.95 * (total - 1), 1)
                low, high = band.at([rank + 1, min(rank + 2, total)], total, below, beyond)
                values.append(low + fraction * (high - low))
        return max(values)

    def _likely_range(self, standard_errors: float) -> tuple[float, float]:
        """Where the samples put the 95th percentile."""
        samples = [direction.sample for direction in self._directions]
        # A share of 0.05 among n points, of which every step-th was measured, has about this standard error.
        variance = max(0.05 * (d.step - 1) / count_points(d.source.bricks.bits) for d in self._directions)
        margin = standard_errors * math.sqrt(variance)
        ranges = [
            band.at([(0.95 - margin) * total, (0.95 + margin) * total], total, below=0.0, beyond=math.inf)
            for band, total in self._per_percentile(samples)
        ]
        return max(floor for floor, _ in ranges), max(ceiling for _, ceiling in ranges)

    def hd95(self) -> float:
        margins = _MARGINS if any(direction.step > 1 for direction in self._directions) else ()
        for standard_errors in margins:
            floor, ceiling = self._likely_range(standard_errors)
            bands = [direction.band(floor, ceiling) for direction in self._directions]
            # If the points outside the band change nothing at either end of their ranges, the value is exact.
            value = self._percentile(bands, below=0.0, beyond=min(ceiling, _FAR))
            if value == self._percentile(bands, below=floor, beyond=2 * _FAR):
                return value
        bands = [direction.sample if direction.step == 1 else direction.band() for direction in self._directions]
        return self._percentile(bands, below=0.0, beyond=0.0)

    def hd(self) -> float:
        largest = max(direction.sample.distances.max(initial=0.0) for direction in self._directions)
        bands = (band for direction in self._directions for band in direction.batches(largest))
        return max(float(band.distances.max(initial=largest)) for band in bands)

    def directed_means(self) -> tuple[float, float]:
        """Mean distance from the reference to the prediction, and the reverse."""
        forward, backward = (direction.weighted_sum / direction.source.total for direction in self._directions)
        return forward, backward

    def assd(self) -> float:
        return sum(direction.weighted_sum for direction in self._directions) / sum(self._totals)

    def masd(self) -> float:
        return sum(self.directed_means()) / 2

    def _beyond(self, direction: _Direction, tolerance_mm: float) -> float:
        """How much of the surface is further away than the tolerance."""
        # MONAI compares in float32, so that one step of a 0.8 mm header is within a tolerance of 0.8.
        precision = np.float32 if self.convention == "directed" else np.float64
        return math.fsum(
            band.above + band.weights @ (band.distances.astype(precision) > precision(tolerance_mm))
            for band in direction.batches(tolerance_mm, tolerance_mm * (1 + 1e-6))
        )

    def directed_shares(self, tolerance_mm: float) -> tuple[float, float]:
        """The share of the reference's surface within the tolerance of the prediction's, and the reverse."""
        forward, backward = (max(0.0, 1 - self._beyond(d, tolerance_mm) / d.source.total) for d in self._directions)
        return forward, backward

    def nsd(self, tolerance_mm: float) -> float:
        beyond = sum(self._beyond(direction, tolerance_mm) for direction in self._directions)
        return max(0.0, 1 - beyond / sum(self._totals))
