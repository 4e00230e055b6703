"""What a segmentation metric is given: one region of one case. Everything is made on first use, and then shared."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from scanjudge.core.types import Array
from scanjudge.metrics.geometry.masks import Connectivity, LabelMap, Mask, components
from scanjudge.metrics.geometry.packed import AnyMask, Labels
from scanjudge.metrics.geometry.runs import Runs, read_only
from scanjudge.metrics.instances import LesionMatches, grouped
from scanjudge.metrics.overlap import Overlap
from scanjudge.metrics.surface import Convention, SurfaceDistances

Value = TypeVar("Value")
Distance = Literal["hd", "hd95", "assd", "masd"]


class Once:
    """Keeps what several metrics or regions need, under a name."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def __call__(self, name: Hashable, make: Callable[[], Value]) -> Value:
        if name not in self._kept:
            self._kept[name] = make()
        value: Value = self._kept[name]
        return value


@dataclass(frozen=True)
class Unscored:
    """The voxels that are ignored or outside the region of interest, and how many of them each side had labelled."""

    voxels: int = 0
    reference: int = 0
    prediction: int = 0


@dataclass(frozen=True)
class CaseMaps:
    """A case's two label maps, in which unscored voxels are background. Axes are (k, j, i), or (j, i) in 2D."""

    name: str
    runs: tuple[Runs, Runs]  # reference, prediction
    spacing_kji_mm: tuple[float, ...]
    instance_maps: bool
    unscored: Unscored = field(default_factory=Unscored)
    failed: bool = False
    thickness_mm: float = 1.0  # what the product of the spacing lacks to be a voxel's volume, as in a single slice
    skips_empty: bool = False  # whether a metric is left out where neither side has anything that it counts
    once: Once = field(default_factory=Once, init=False)

    def __post_init__(self) -> None:
        for side in self.runs:  # every metric of every region reads these
            read_only(side.values)
            if side.edges is not None:
                read_only(side.edges)

    @cached_property
    def sides(self) -> tuple[Labels, Labels]:
        return Labels(self.runs[0]), Labels(self.runs[1])

    @property
    def intervals(self) -> tuple[LabelMap, LabelMap]:
        """Of all labels at once. For noise that is some 40 bytes a voxel, which a region's `masks` avoid."""
        return self.sides[0].intervals, self.sides[1].intervals

    def array(self, side: int) -> Array:
        return self.once(("array", side), lambda: read_only(self.runs[side].to_array().T))


@dataclass(frozen=True)
class Pair:
    """Arrays lie on the reference's whole grid as (i, j, k), in nibabel's order; a 2D image has (i, j)."""

    maps: CaseMaps
    region: str = ""
    labels: Sequence[int] = ()  # without any, or in an instance map, all but 0 count
    once: Once = field(default_factory=Once, init=False)

    @property
    def case(self) -> str:
        return self.maps.name

    @property
    def failed(self) -> bool:
        """Whether the prediction is an empty stand-in for one that is missing or unreadable."""
        return self.maps.failed

    @property
    def scored_voxels(self) -> int:
        """The grid's voxels, less those that are ignored or outside the region of interest."""
        return math.prod(self.shape) - self.maps.unscored.voxels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.maps.runs[0].shape[::-1]

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return self.maps.spacing_kji_mm[::-1]

    @property
    def voxel_mm3(self) -> float:
        """A single slice keeps its thickness, and any other 2D image counts as 1 mm thick."""
        return math.prod(self.spacing_mm) * self.maps.thickness_mm

    @property
    def diagonal_mm(self) -> float:
        """No distance on the grid is longer."""
        return math.hypot(*(size * step for size, step in zip(self.shape, self.spacing_mm, strict=True)))

    @property
    def reference_labels(self) -> Array:
        return self.maps.array(0)

    @property
    def prediction_labels(self) -> Array:
        return self.maps.array(1)

    @cached_property
    def reference(self) -> Array:
        return self._inside(self.maps.runs[0])

    @cached_property
    def prediction(self) -> Array:
        return self._inside(self.maps.runs[1])

    @property
    def _chosen(self) -> Sequence[int] | None:
        return None if self.maps.instance_maps or not self.labels else self.labels

    def _inside(self, runs: Runs) -> Array:
        inside = runs.among(self.labels) if self._chosen else replace(runs, values=runs.values > 0)
        return read_only(inside.to_array().T)

    @cached_property
    def _compact_masks(self) -> tuple[AnyMask, AnyMask]:
        return self.maps.sides[0].mask(self._chosen), self.maps.sides[1].mask(self._chosen)

    @cached_property
    def masks(self) -> tuple[Mask, Mask]:
        """As intervals, with the axes (k, j, i). `overlap` and `surfaces` do without, and so need less for noise."""
        return self._compact_masks[0].whole(), self._compact_masks[1].whole()

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap.of(*self._compact_masks)

    def volume_ml(self, voxels: float) -> float:
        return voxels * self.voxel_mm3 / 1000

    @property
    def volume_difference_ml(self) -> float:
        return self.volume_ml(abs(self.overlap.prediction - self.overlap.reference))

    @property
    def pooled_terms(self) -> tuple[float, float]:
        """What the case adds to a pooled Dice: the volume in both masks, and the sum of the two masks' volumes."""
        return self.volume_ml(self.overlap.shared), self.volume_ml(self.overlap.reference + self.overlap.prediction)

    def spacing_kji(self, in_voxels: bool) -> tuple[float, ...]:
        return (1.0,) * len(self.shape) if in_voxels else self.maps.spacing_kji_mm

    def surfaces(
        self, convention: Convention = "directed", connectivity: Connectivity = 6, in_voxels: bool = False
    ) -> SurfaceDistances:
        """Distances are in mm unless `in_voxels`. Raises if a mask is empty."""
        return self.once(
            ("surfaces", convention, connectivity, in_voxels),
            lambda: SurfaceDistances(*self._compact_masks, self.spacing_kji(in_voxels), convention, connectivity),
        )

    def distance(
        self,
        name: Distance,
        penalty: float | None,
        convention: Convention,
        connectivity: Connectivity,
        in_voxels: bool = False,
    ) -> float:
        """0 for two empty masks. For one it is the penalty, or else the grid's diagonal."""
        if all(self._compact_masks):
            return float(getattr(self.surfaces(convention, connectivity, in_voxels), name)())
        penalty = self.diagonal_mm if penalty is None else penalty
        return float(penalty) if any(self._compact_masks) else 0.0

    def nsd(
        self, tolerance: float, convention: Convention, connectivity: Connectivity, in_voxels: bool = False
    ) -> float:
        """1 for two empty masks, and 0 for one."""
        if all(self._compact_masks):
            return float(self.surfaces(convention, connectivity, in_voxels).nsd(tolerance))
        return 0.0 if any(self._compact_masks) else 1.0

    def lesions(self, growth: int, min_volume_mm3: float) -> LesionMatches:
        """Grouped as in BraTS 2023: the reference by growth, the prediction into plain 26-connected components."""

        def match() -> LesionMatches:
            lesions, objects = grouped(self.masks[0], growth), components(self.masks[1])
            smallest = min_volume_mm3 / self.maps.thickness_mm
            return LesionMatches(lesions, objects, self.maps.spacing_kji_mm, growth=growth, min_volume_mm3=smallest)

        return self.once(("lesions", growth, min_volume_mm3), match)

    def objects(self, connectivity: Connectivity = 26) -> tuple[LabelMap, LabelMap]:
        """Each side's connected components or, in an instance map with several, its ids. Both are numbered from 0."""
        if self.maps.instance_maps:
            r, p = self.maps.intervals
            return self.once("instances", lambda: (r.instances(), p.instances()))
        reference, prediction = self.masks
        return self.once(
            ("objects", connectivity),
            lambda: (components(reference, connectivity), components(prediction, connectivity)),
        )
