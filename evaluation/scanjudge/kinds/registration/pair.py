"""What a registration's metrics are given. Everything is made on first use, and then shared."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from scanjudge.contract.readers.fields import components_of, steps_of
from scanjudge.contract.readers.images import Mask
from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import BadFileError, blame_ground_truth
from scanjudge.core.types import Array
from scanjudge.io.grid import LPS_TO_RAS, Grid, same_grid, size_text
from scanjudge.io.images import read_header
from scanjudge.io.placement import ReferenceGrid, read_on_grid
from scanjudge.kinds.registration.landmark_tables import PointTable, read_points, require_paired_rows, require_placed
from scanjudge.kinds.registration.references import is_table, read_labels
from scanjudge.kinds.registration.spec import RegistrationSpec
from scanjudge.metrics import fields
from scanjudge.metrics.geometry.packed import AnyMask, Labels
from scanjudge.metrics.geometry.runs import Runs, read_only
from scanjudge.metrics.overlap import Overlap
from scanjudge.metrics.surface import SurfaceDistances


class _Landmarks(NamedTuple):
    """Voxel indices (point, 3), paired by row."""

    fixed: Array
    moving: Array


class Registration:
    """One pair with its field. Arrays are read-only, with the axes (i, j, k) in nibabel's order."""

    def __init__(self, case: Case, spec: RegistrationSpec) -> None:
        self._case = case
        self._spec = spec
        self._runs: dict[str, Runs] = {}

    @property
    def case(self) -> str:
        return self._case.name

    @property
    def jacobian_offset(self) -> float:
        return self._spec.jacobian_offset

    @property
    def may_fail(self) -> bool:
        """Whether a missing pair gets the worst values."""
        return self._spec.on_missing == "worst"

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        """Of the fixed image."""
        return self._case.grid.spacing_mm

    @cached_property
    def field(self) -> Array:
        """(i, j, k, 3), in voxels of the fixed image."""
        fixed, moving = self._case.grid, self._case["moving"]
        if self._case[PREDICTION].is_physical or self._spec.jacobian_frame == "indices" or same_grid(fixed, moving):
            return self._sent.T
        if fixed.known == moving.known == "position":
            to_fixed = np.linalg.solve(steps_of(fixed), steps_of(moving))
        else:
            to_fixed = np.diag([*np.divide(moving.spacing_mm, fixed.spacing_mm), 1])
        return read_only(fields.in_fixed_voxels(self._sent, to_fixed).T)

    @property
    def _sent(self) -> Array:
        """(3, k, j, i). `_to_moving` takes a voxel that it displaces to the moving image."""
        voxels_ijk: Array = self._case[PREDICTION].voxels_ijk
        return voxels_ijk.T

    @property
    def has_labels(self) -> bool:
        return "fixed_labels" in self._case

    @property
    def has_landmarks(self) -> bool:
        return "fixed_landmarks" in self._case

    @cached_property
    def fixed_labels(self) -> Array:
        return read_only(self._labels("fixed_labels").to_array().T)

    @cached_property
    def warped_labels(self) -> Array:
        """The moving labels on the fixed grid."""
        return read_only(self._warped.to_array().T)

    @cached_property
    def labels(self) -> tuple[int, ...]:
        """Those that are scored: the task's that both images have, whatever the field does to them."""
        if not self.has_labels:
            return ()
        shared = self._shared_values("labels")
        return tuple(label for label in shared if self._spec.labels is None or label in self._spec.labels)

    @cached_property
    def region(self) -> Array | None:
        """Where SDlogJ and NDV are measured, if not everywhere."""
        if "region" not in self._case:
            return None
        with self._blamed("region"):
            if self._spec.jacobian_region == "fixed_mask":
                reader = Mask(geometry=self._spec.geometry, is_region_of_interest=True)
                inside = reader.read(self._case.files["region"], self._case.expected).value
                return read_only(inside.reshape(self._case.grid.shape))
            if self._case["moving"].shape != self._case.grid.shape:
                raise BadFileError("the moving image has another shape than the field", fix="Set `jacobian_region`.")
            voxels, _ = read_on_grid(self._case["region"], self._grid_of("moving"), self._case.expected.limits)
            return read_only(voxels > 0)

    @cached_property
    def dice(self) -> Mapping[int, float]:
        """By label."""
        return MappingProxyType({label: Overlap.of(*masks).dice for label, masks in self._masks()})

    @cached_property
    def hd95(self) -> Mapping[int, float]:
        """By label. One that the warp loses has the fixed image's diagonal."""
        spacing = self.spacing_mm if self._spec.hd95_unit == "mm" else (1.0, 1.0, 1.0)
        spacing_kji = spacing[: components_of(self._case.grid)][::-1]
        distances = dict.fromkeys(self.labels, self.largest_hd95)
        for label, (fixed, warped) in self._masks():
            if warped:
                distances[label] = SurfaceDistances(fixed, warped, spacing_kji, self._spec.surface).hd95()
        return MappingProxyType(distances)

    @cached_property
    def landmarks(self) -> tuple[Array, Array]:
        """(landmark, 3) in fixed voxels: where each lies, and by how much it is missed; NaN for a lost blob."""
        if not self.has_landmarks:
            fixed = offsets = np.empty((0, 3))
        elif self._points:
            fixed, moving = self._points
            targets = np.linalg.solve(self._to_moving[:3, :3], (moving - self._to_moving[:3, 3]).T).T
            offsets = targets - fixed - fields.displacements_at(self._sent, fixed, self._spec.interpolation)
        else:
            fixed = self._centroids("fixed")
            offsets = fields.centroids(self._warp("moving_landmarks"), self._blobs) - fixed
        return read_only(fixed), read_only(offsets)

    @cached_property
    def landmark_errors(self) -> Array:
        """Points are compared in the moving image, and warped blobs in the fixed one. A lost one has `largest_tre`."""
        offsets, grid = self.landmarks[1], self._case.grid
        if self.has_landmarks and self._points:
            offsets, grid = offsets @ self._to_moving[:3, :3].T, self._case["moving"]
        if self._spec.tre_unit == "mm":
            offsets = offsets @ grid.affine[:3, :3].T
        return read_only(np.nan_to_num(np.linalg.norm(offsets, axis=1), nan=self.largest_tre))

    @property
    def largest_hd95(self) -> float:
        return _diagonal(self._case.grid, self._spec.hd95_unit)

    @property
    def largest_tre(self) -> float:
        return max(_diagonal(grid, self._spec.tre_unit) for grid in (self._case.grid, self._case["moving"]))

    def digest(self) -> str:
        """Of the ground truth, whatever its files' formats and the order of its landmarks."""
        digest = hashlib.sha256()
        for grid in (self._case.grid, self._case["moving"]):
            digest.update(f"{grid.shape} {size_text(np.round(grid.spacing_mm, 3))}".encode())
        for role in ("fixed_labels", "moving_labels", "fixed_landmarks", "moving_landmarks"):
            if role in self._case and not is_table(self._case[role].name):
                digest.update(str(self._labels(role).checksum()).encode())
        if self.has_landmarks and self._spec.landmark_units and self._points:
            rows = np.hstack(self._points).round(3) + 0.0
            digest.update(rows[np.lexsort(rows.T)].tobytes())
        if self.region is not None:
            digest.update(np.packbits(self.region.T).tobytes())
        return digest.hexdigest()[:16]

    def _blamed(self, role: str) -> AbstractContextManager[None]:
        return blame_ground_truth(self._case.files[role][0].name)

    def _grid_of(self, side: str) -> ReferenceGrid:
        with self._blamed(side):
            return ReferenceGrid.of(
                read_header(self._case.files[side][0], self._case.expected.limits), self._spec.geometry
            )

    def _labels(self, role: str) -> Runs:
        if role not in self._runs:
            grid = self._grid_of(role.partition("_")[0])
            with self._blamed(role):
                self._runs[role] = read_labels(self._case[role], grid, self._case.expected)
        return self._runs[role]

    def _shared_values(self, content: str) -> list[int]:
        fixed, moving = self._labels(f"fixed_{content}"), self._labels(f"moving_{content}")
        return [value for value in np.intersect1d(fixed.values, moving.values).tolist() if value]

    @cached_property
    def _blobs(self) -> list[int]:
        """The labels of the landmarks that both images have."""
        from scipy import ndimage

        shared = self._shared_values("landmarks")
        with self._blamed("fixed_landmarks"):
            fix = "Give each landmark a label of its own, the same in both images."
            if not shared:
                raise BadFileError("a pair's maps of landmarks have no label in common", fix=fix)
            if len(shared) == 1:
                mask = self._labels("fixed_landmarks").among(shared).to_array()
                if ndimage.label(mask, np.ones((3, 3, 3)))[1] > 1:
                    raise BadFileError("a map of landmarks has several blobs under one label", fix=fix)
        return shared

    def _centroids(self, side: str) -> Array:
        return fields.centroids(self._labels(f"{side}_landmarks"), self._blobs)

    @cached_property
    def _to_moving(self) -> Array:
        """From displaced fixed indices to the moving image's."""
        fixed, moving = self._case.grid, self._case["moving"]
        with self._blamed("moving"):
            if components_of(fixed) != components_of(moving):
                raise BadFileError("one image of a pair is a slice, and the other a volume")
            if not self._case[PREDICTION].is_physical or fixed == moving:
                return np.eye(4)
            if moving.known != "position":
                raise BadFileError("the moving image has no orientation, which a field in millimetres needs")
        return np.linalg.solve(steps_of(moving), steps_of(fixed))

    def _warp(self, role: str) -> Runs:
        margin = 0.5 if self._spec.moving_edge == "voxel_face" else 0.0
        return Runs.from_array(fields.warp_labels(self._sent, self._labels(role), self._to_moving, margin))

    @cached_property
    def _warped(self) -> Runs:
        return self._warp("moving_labels")

    @cached_property
    def _sides(self) -> list[Labels]:
        axes = components_of(self._case.grid)
        maps = self._labels("fixed_labels"), self._warped
        return [Labels(Runs(runs.shape[-axes:], runs.edges, runs.values)) for runs in maps]

    def _masks(self) -> Iterator[tuple[int, tuple[AnyMask, AnyMask]]]:
        for label in self.labels:
            yield label, (self._sides[0].mask([label]), self._sides[1].mask([label]))

    @cached_property
    def _points(self) -> _Landmarks | None:
        """None if the landmarks are blobs that are to be warped."""
        fixed, moving = (is_table(self._case[f"{side}_landmarks"].name) for side in ("fixed", "moving"))
        if not (fixed or moving):
            is_warped = self._spec.blobs == "warped"
            return None if is_warped else _Landmarks(self._centroids("fixed"), self._centroids("moving"))
        with self._blamed("moving_landmarks"):
            if fixed != moving:
                raise BadFileError("a pair's landmarks are a table on one side, and an image on the other")
            tables = self._table("fixed"), self._table("moving")
            require_paired_rows(*tables)
            points = _Landmarks(self._indices("fixed", tables[0].points), self._indices("moving", tables[1].points))
            if self._spec.landmark_units == "voxels" and all(side[0].tolist() == [0, 1, 2] for side in points):
                cause = "a pair's tables of landmarks both start with 0,1,2, the header that pandas writes"
                raise BadFileError(cause, fix="Call the columns x, y and z.")
        return points

    def _table(self, side: str) -> PointTable:
        with self._blamed(f"{side}_landmarks"):
            return read_points(self._case[f"{side}_landmarks"], self._case[side], self._spec.landmark_units)

    def _indices(self, side: str, stated: Array) -> Array:
        grid, units = self._case[side], self._spec.landmark_units
        points = stated.copy()
        with self._blamed(f"{side}_landmarks"):
            if units == "voxels_from_1":
                points[:, : components_of(grid)] -= 1
            elif units != "voxels":
                if units is None or grid.known != "position":
                    raise BadFileError("the landmarks' unit is not stated, or needs an orientation the image lacks")
                steps, ras = steps_of(grid), points @ LPS_TO_RAS if units == "lps_mm" else points
                points = np.linalg.solve(steps[:3, :3], (ras - steps[:3, 3]).T).T
            require_placed(stated, points, grid)
            if np.any((points < -1) | (points > grid.shape), axis=1).mean() > 0.25:
                cause = "over a quarter of the landmarks lie outside their image"
                raise BadFileError(cause, fix="Check `landmark_units`, and the order of the columns.")
        return points


def _diagonal(grid: Grid, unit: str) -> float:
    sides = np.multiply(grid.shape, grid.spacing_mm if unit == "mm" else 1)
    return math.hypot(*sides[: components_of(grid)])
