"""Turns the units that a task states into the one in which distances are measured. None is ever guessed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.contract.readers.points import AXES, PointRows, Unit
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, GroundTruthError, excerpt
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.tables import plain
from scanjudge.kinds.points.spec import DETECTION, PER_MM, REFERENCE, Length, PointsSpec

_SMALLEST_RADIUS_PX = 0.1
_NOT_A_CUBE = re.compile(r"pixel.?(size|spacing)|thickness", re.IGNORECASE)


@dataclass(frozen=True)
class Scale:
    """Distances are in mm, or in px where the coordinates are and no length needs their size."""

    of_files: Unit
    of_distances: Unit

    @classmethod
    def of(cls, spec: PointsSpec, mode: str, folder: TaskFolder) -> Self:
        if spec.unit is None:  # `init` is about to ask for it
            return cls("mm", "mm")
        radii = spec.radius.values() if isinstance(spec.radius, dict) else [spec.radius]
        lengths = [*radii, spec.fallback_radius] if mode == DETECTION else [*spec.success_within, spec.worst_error]
        if (
            mode != DETECTION
            and "success_within" not in spec.model_fields_set
            and "sdr" not in (spec.metrics or ["sdr"])
        ):
            lengths = [spec.worst_error]
        in_pixels = {Length.of(length).unit == "px" for length in lengths if length and length != REFERENCE}
        where = f"eval_spec.yaml of task {folder.id}"
        if True in in_pixels and (spec.unit != "px" or False in in_pixels):
            raise ChallengeError(f"{where} has a length in px. That needs `unit: px`, and all its lengths in px.")
        if spec.unit == "px" and False in in_pixels and spec.spacing_mm is None:
            name = "radius" if mode == DETECTION else "success_within"
            raise ChallengeError(
                f"{where} has coordinates in px, and `{name}` in mm or um. State a pixel's size as `spacing_mm`, "
                f"or `{name}` in px."
            )
        stays_in_pixels = spec.unit == "px" and (True in in_pixels or spec.spacing_mm is None)
        return cls(spec.unit, "px" if stays_in_pixels else "mm")

    def length(self, stated: str) -> float:
        value, unit = Length.of(stated)
        return value / PER_MM.get(unit, 1)

    def steps(self, spacing_mm: Array, cases: Sequence[str]) -> Array:
        """For each case and axis, the distance of one unit of a coordinate."""
        if self.of_files == "px" and self.of_distances == "mm":
            _require_positive(spacing_mm, cases, "pixel size", "Add the column `spacing_mm`.")
            return spacing_mm
        return np.full(spacing_mm.shape, 1 / PER_MM.get(self.of_files, 1))


def _require_positive(values: Array, cases: Sequence[str], what: str, fix: str) -> None:
    if lacking := [cases[place] for place in np.unique(np.nonzero(~(values > 0))[0]).tolist()]:
        raise GroundTruthError(Finding(excerpt(lacking), f"a case has no {what} above 0", fix=fix))


def stated_spacing_mm(spec: PointsSpec, axes: int) -> Array | None:
    """Along x, y and z, if the settings have it."""
    stated = spec.spacing_mm
    if isinstance(stated, dict):
        if sorted(stated) != list(AXES[:axes]):
            raise ChallengeError(f"`spacing_mm` needs a size for each of the axes {excerpt(AXES[:axes])}.")
        return np.array([stated[axis] for axis in AXES[:axes]])
    if not isinstance(stated, list):
        return None
    if len(stated) not in (1, axes):
        raise ChallengeError(f"`spacing_mm` needs one size, or one for each of the {axes} axes.")
    order = [place for place in spec.coordinates or () if place in AXES]
    if len(set(stated)) > 1 and order != sorted(order):
        named = ", ".join(f"{axis}: {size:g}" for axis, size in zip(order, stated, strict=True))
        raise ChallengeError(
            f"`spacing_mm` could be in the order of `coordinates` or of x, y, z. Name its axes, as in `{{{named}}}`."
        )
    return np.broadcast_to(stated, axes)


def spacing_mm(rows: PointRows, spec: PointsSpec, axes: int) -> Array:
    """What a file says, as (row, axis), with NaN where it says nothing or only repeats the setting."""
    nothing = np.full((1, axes), np.nan)
    roles = [f"spacing_{axis}" for axis in AXES[:axes]]
    roles = [role if role in rows.values else "spacing" for role in roles]
    if not rows.values.keys() >= set(roles):
        return nothing
    by_axis = [rows.values[role] / PER_MM.get(rows.units.get(role, "mm"), 1) for role in roles]
    sizes = np.column_stack(np.broadcast_arrays(*by_axis))
    unclear = [role for role in roles if rows.units.get(role) not in PER_MM and role not in spec.columns]
    if (stated := stated_spacing_mm(spec, axes)) is not None:
        readings = [stated, stated * PER_MM["um"]] if unclear else [stated]
        if not any((np.isclose(sizes, each, rtol=1e-3, atol=0) | np.isnan(sizes)).all() for each in readings):
            fix = f"State `spacing_mm: reference` to use the file's, or `columns: {{{roles[0]}: none}}`."
            raise BadFileError("the file has another pixel size than `spacing_mm`", fix=fix)
        return nothing
    if unclear:
        role = unclear[0]
        fix = f"Call it `{role}_mm` or `{role}_um`. If it is in mm, `columns: {{{role}: <its name>}}` also says so."
        raise BadFileError("the pixel size has no unit in its name", fix=fix)
    if roles[2:] == ["spacing"] and any(map(_NOT_A_CUBE.search, [*rows.sheet.names, *rows.sheet.fields])):
        fix = "Add `spacing_z_mm`, or state `columns: {spacing_z: <its name>}`."
        raise BadFileError("the points are 3D, but the pixel size may not hold along z", fix=fix)
    return sizes


def areas(rows: PointRows, spec: PointsSpec) -> Array:
    """What a file says, as (row, 1), in `area_unit`."""
    unit = rows.units.get("area", spec.area_unit)
    if spec.area_unit and unit != spec.area_unit:
        raise BadFileError("the area is in another unit than `area_unit`", f"the file says {unit}", "Correct one.")
    return rows.values.get("area", np.array([np.nan]))[:, None]


def area_mm2(by_case: Array, spacing_mm: Array, spec: PointsSpec, cases: Sequence[str]) -> Array:
    if spec.area_unit is None or (spec.area_unit == "px" and spec.spacing_mm is None):
        raise ChallengeError("False positives per mm2 need `area_unit`: mm, um, or px with `spacing_mm`.")
    scaled: Array = by_case * (
        spacing_mm[:, :2].prod(axis=1) if spec.area_unit == "px" else PER_MM[spec.area_unit] ** -2.0
    )
    _require_positive(scaled, cases, "area", "Add `area` to its file, or name that field in `columns`.")
    return scaled


def radii(
    rows: PointRows, kept: Array, label: Array, spec: PointsSpec, classes: Mapping[str, str], scale: Scale
) -> Array:
    """Of each row of a reference, in the unit of distances."""
    if isinstance(spec.radius, dict):
        stated = {plain(name): length for name, length in spec.radius.items()}
        lengths = [stated.get(plain(name), stated.get(plain(value))) for value, name in classes.items()]
        if not classes or None in lengths or len(stated) > len(classes):
            raise ChallengeError(f"`radius` needs one length, or one for each of the classes: {excerpt(classes, 20)}.")
        by_row: Array = np.array([scale.length(str(length)) for length in lengths])[label.clip(0)]
        return by_row
    if spec.radius != REFERENCE:
        return np.full(len(label), scale.length(spec.radius) if spec.radius else np.nan)
    roles = [role for role in ("radius", "diameter") if role in rows.values]
    if not kept.any():
        return np.zeros(len(label))
    if len(roles) != 1:
        raise BadFileError("`radius: reference` needs one column, `radius` or `diameter`")
    (role,) = roles
    converts = scale.of_files == "px" != scale.of_distances
    unit = rows.units.get(role, None if converts else scale.of_files)
    if unit is None or (unit == "px") != (scale.of_distances == "px"):
        fix = f"Give it in {scale.of_distances}, as `{role}_{scale.of_distances}`, or state `spacing_mm`."
        raise BadFileError(f"the unit of the {role} is unclear, or not that of the distances", fix=fix)
    values = rows.values[role] / PER_MM.get(unit, 1) / (2 if role == "diameter" else 1)
    values = np.where(values >= 0, values, scale.length(spec.fallback_radius) if spec.fallback_radius else np.nan)
    if (faulty := np.flatnonzero(kept & ~(values > 0))).size:
        fix = "`fallback_radius` stands in for one that is empty or negative."
        raise BadFileError(f"a point has no {role} above 0", rows.sheet.where(faulty[0]), fix)
    return values


def require_radii_beyond_rounding(radii_px: Array) -> None:
    """A pixel's size in um, taken for mm, would leave every entry with a score near 0."""
    if radii_px.size and radii_px.max() < _SMALLEST_RADIUS_PX:
        raise ChallengeError(
            f"The radius is under {_SMALLEST_RADIUS_PX} px. Check its unit, and that the pixel size is in mm, as "
            "0.00025 is for 0.25 um. A column of sizes in um must be called so, as in `spacing_um`."
        )
