"""The reader of one file of points: Grand Challenge's JSON, or a table with the columns x, y and perhaps z."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from scanjudge.contract.rules import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, LimitError, excerpt
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.names import role_words
from scanjudge.io.point_files import Labels, NoPointsError, Sheet, json_sheet, labels, numbers
from scanjudge.io.source import Source
from scanjudge.io.tables import INDEX_NAMES, UNIT_NAMES, plain, read_sheets
from scanjudge.io.text import parse_json

Unit = Literal["mm", "um", "px"]
UNITS: dict[str, Unit] = {
    **dict.fromkeys(("mm", "millimetres", "millimeters"), "mm"),
    **dict.fromkeys(("um", "\u03bcm", "microns", "micrometres", "micrometers"), "um"),
    **dict.fromkeys(("px", "pixel", "pixels", "vox", "voxel", "voxels"), "px"),
}
SUFFIXES = (".json", ".csv", ".tsv", ".xlsx")
# Points come in these too. They are known so that such a file is refused instead of being passed over.
UNREAD_SUFFIXES = (
    ".txt", ".xls", ".ods", ".xml", ".geojson", ".jsonl", ".fcsv", ".pts", ".npy", ".npz", ".mat", ".pkl", ".parquet",
    ".csv.gz", ".json.gz",
)  # fmt: skip
UNREAD_FIX = "Save it as .csv under a header with the columns x and y, or as .json."
MAX_BYTES = 1 << 29
NO_COLUMN = "none"
AXES = ("x", "y", "z")
_NAMES_OF_AN_AXIS = ("{}", "coord{}", "{}coord", "{}coordinate", "center{}", "centre{}", "centroid{}", "pos{}")
# By role, a column's usual names without spaces, units, and words such as `pred`.
USUAL_NAMES = {
    **{axis: tuple(name.format(axis) for name in _NAMES_OF_AN_AXIS) for axis in AXES},
    "case": ("case", "caseid", "seriesuid", "image", "imageid", "imagename", "filename", "slide", "slideid", "scan"),
    "class": ("class", "classid", "classname", "label", "category", "celltype"),
    "landmark": ("landmark", "landmarkid", "landmarkname", "name", "label"),
    "confidence": ("confidence", "probability", "prob", "score"),
    "neutral": ("neutral", "ignore", "irrelevant"),
    "radius": ("radius",),
    "diameter": ("diameter",),
    "spacing": ("spacing", "scale", "pixelsize", "pixelspacing"),
    **{f"spacing_{axis}": (f"spacing{axis}",) for axis in AXES},
    "area": ("area",),
}
_TEXT_ROLES = ("case", "class", "landmark", "neutral")
SPACINGS = ("spacing", *(f"spacing_{axis}" for axis in AXES))
_OF_WHOLE_FILES = (*SPACINGS, "area")  # may stand beside a JSON object's points
_FARTHEST = 1e12
_HEADER = "Start with a header that has the columns x and y."


@dataclass(frozen=True)
class PointRows:
    """A row without coordinates, which has NaN for them, only says that its case has no point there."""

    coordinates: Array  # (row, axis)
    sheet: Sheet
    texts: dict[str, Labels] = field(default_factory=dict)  # by role
    values: dict[str, Array] = field(default_factory=dict)  # by role; NaN where a cell is empty
    units: dict[str, Unit] = field(default_factory=dict)  # by role, where a column's name has one
    unused: Sequence[str] = ()  # the other columns

    @property
    def is_point(self) -> Array:
        present: Array = ~np.isnan(self.coordinates[:, 0])
        return present


def _words_and_unit(name: str) -> tuple[list[str], Unit | None]:
    """An area's unit may be written squared, and a pixel's size as so much per pixel."""
    bare = re.sub(r"(?<=[mx])\^?[2\u00b2]\W*$|(/|[ _]per[ _])(px|pixel)\W*$", "", name.casefold())
    words = re.findall(r"[^\W_]+", bare)
    if bare != name.casefold() and words and words[-1] in UNITS:
        return words[:-1], UNITS[words[-1]]
    words = re.findall(r"[^\W_]+", name.casefold())
    return (words[:-1], UNITS[words[-1]]) if len(words) > 1 and words[-1] in UNITS else (words, None)


def _is_usual(name: str, role: str) -> bool:
    words, _ = _words_and_unit(name)
    bare = [word for word in words if not role_words(word)]
    return "".join(words) in USUAL_NAMES[role] or "".join(bare) in USUAL_NAMES[role]


class PointList(Reader[PointRows]):
    """`coordinates` names the places of a JSON `point`; None takes two or three axes, as the file has them.

    `roles` are the further columns to read, of `USUAL_NAMES`. `columns` gives a role another name.
    """

    unit: Unit | None
    coordinates: tuple[str, ...] | None = None
    roles: tuple[str, ...] = ("confidence",)
    columns: dict[str, str] = {}

    def read(self, files: Files, expected: Expected) -> Read[PointRows]:
        return Read(self._with_expected_axes(self.rows(files[0]), expected))

    def empty(self, expected: Expected) -> PointRows:
        return self._with_expected_axes(self._of_sheet(json_sheet([], AXES)), expected)

    def _with_expected_axes(self, rows: PointRows, expected: Expected) -> PointRows:
        """Where neither `coordinates` nor any point tells the axes, the case's image does."""
        is_volume = expected.grid is not None and expected.grid.grid.shape[2] > 1
        if is_volume and not self.coordinates and not rows.is_point.any():
            return replace(rows, coordinates=np.full((len(rows.coordinates), 3), np.nan))
        return rows

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        places = self.coordinates or AXES
        axes = ", ".join(f"`{axis}`" for axis in AXES if axis in places)
        unit = self.unit or "the unit of the challenge"
        entry = f'{{"point": [{", ".join(places).replace("unused", "0")}]}}'
        return [
            f'Coordinates are in {unit}. Write a table with the columns {axes}, or JSON: `{{"points": [{entry}]}}`.'
        ]

    def rows(self, file: Source) -> PointRows:
        if file.name.lower().endswith(UNREAD_SUFFIXES):
            raise NoPointsError("points are not read from files with this ending", fix=UNREAD_FIX)
        if file.size > MAX_BYTES:
            raise LimitError("file is too large", f"{file.size} bytes, at most {MAX_BYTES}", "Keep the surest points.")
        data = file.read_bytes(MAX_BYTES)
        if file.name.lower().endswith(".json"):
            return self._of_sheet(json_sheet(parse_json(data), self.coordinates or AXES))
        tables = [found for table in read_sheets(data) if (found := table.under(self._is_header))]
        if not tables:
            raise NoPointsError("table has no columns of coordinates", fix=_HEADER)
        if any(table != tables[0] for table in tables):
            raise BadFileError("workbook has several sheets of points", fix="Keep one.")
        table = tables[0]
        sheet = Sheet(table.names, table.cells, table.row_numbers, {}, has_decimal_points=table.has_decimal_points)
        return self._of_sheet(sheet)

    def _is_header(self, names: Sequence[str]) -> bool:
        return all(self._fitting(names, axis) for axis in AXES[:2])

    def _fitting(self, names: Sequence[str], role: str) -> list[int]:
        """The columns with the stated name or, if there is none, with a usual one."""
        stated = {of_role: plain(name) for of_role, name in self.columns.items()}
        if stated.get(role) == NO_COLUMN:
            return []
        named = [column for column, name in enumerate(names) if plain(name) == stated.get(role)]
        free = [column for column, name in enumerate(names) if plain(name) not in stated.values()]
        exact = [column for column in named if names[column] == self.columns[role]]  # R calls its row names X
        return exact or named or [column for column in free if _is_usual(names[column], role)]

    def _column(self, names: Sequence[str], role: str) -> int | None:
        fitting = self._fitting(names, role)
        if len(fitting) > 1:
            fix = "Keep one, or have the task's setting `columns` name it."
            raise BadFileError(f"several columns could hold the {role}", excerpt(names[n] for n in fitting), fix)
        return fitting[0] if fitting else None

    def _of_sheet(self, sheet: Sheet) -> PointRows:
        columns = {role: n for role in (*AXES, *self.roles) if (n := self._column(sheet.names, role)) is not None}
        if "z" in columns and "unused" in (self.coordinates or ()) and "z" not in (self.coordinates or ()):
            del columns["z"]
        has_content = any(plain(name) != "case" for name in sheet.names)
        if has_content and not self._is_header(sheet.names):
            cause = "points have no coordinates"
            raise (BadFileError if sheet.fields else NoPointsError)(cause, fix="Give each `point`, or `x` and `y`.")
        names = {role: sheet.names[column] for role, column in columns.items()}
        axes = [axis for axis in AXES if axis in columns]
        measures = [role for role in columns if role not in (*AXES, *_TEXT_ROLES)]
        quantities = [[columns[axis] for axis in axes], *([columns[role]] for role in measures)]
        values = dict(zip([*axes, *measures], numbers(sheet, quantities), strict=True))
        for role in set(_OF_WHOLE_FILES).intersection(self.roles).difference(columns):
            beside = Sheet(list(sheet.fields), [[value] for value in sheet.fields.values()], [1], {}, "field")
            if (column := self._column(beside.names, role)) is not None:
                names[role] = beside.names[column]
                if role == "spacing" and isinstance(beside.cells[column][0], list):
                    fix = "Give `spacing_x_mm`, `spacing_y_mm` and, in 3D, `spacing_z_mm`."
                    raise BadFileError("a list of pixel sizes has no clear order, as `spacing_x_mm` has", fix=fix)
                (values[role],) = numbers(beside, [[column]])
        units = {role: unit for role, name in names.items() if (unit := _words_and_unit(name)[1])}
        self._require_unit(sheet, units)
        texts = {role: labels(sheet.cells[column]) for role, column in columns.items() if role in _TEXT_ROLES}
        others = [name for column, name in enumerate(sheet.names) if column not in columns.values()]
        unused = [name for name in others if plain(name) not in INDEX_NAMES]
        return PointRows(self._coordinates(sheet, values), sheet, texts, values, units, unused)

    def _require_unit(self, sheet: Sheet, units: dict[str, Unit]) -> None:
        stated = [str(value).casefold() for key, value in sheet.fields.items() if plain(key) in UNIT_NAMES]
        for name, cells in zip(sheet.names, sheet.cells, strict=True):
            if plain(name) in UNIT_NAMES:  # a column may also name a ward, or the unit of something else
                stated += [text for text in map(str.casefold, labels(cells).distinct) if text in UNITS]
        for unit in [*(UNITS.get(name, name) for name in stated), *filter(None, map(units.get, AXES))]:
            if self.unit and unit != self.unit:
                detail = f"the file says {unit:.20}"
                raise BadFileError("coordinates are in another unit than the task's", detail, f"Give {self.unit}.")

    def _coordinates(self, sheet: Sheet, values: dict[str, Array]) -> Array:
        blank = np.full(len(sheet.row_numbers), np.nan)
        x, y, z = (values.get(axis, blank) for axis in AXES)
        has_z = not np.isnan(z).all()
        is_empty_in_3d = "z" in values and np.isnan(x).all()
        is_3d = "z" in self.coordinates if self.coordinates else has_z or is_empty_in_3d
        if is_3d and not has_z and not np.isnan(x).all():
            raise BadFileError("points are 2D, but the task is 3D", fix="Give x, y and z.")
        if has_z and not is_3d and np.nanmin(z) != np.nanmax(z):
            fix = 'Leave z out, or give it one value throughout. Name a confidence: {"point": [x, y], "score": 0.9}.'
            raise BadFileError("points are 3D, but the task is 2D", "z varies", fix)
        coordinates = np.column_stack([x, y, z] if is_3d else [x, y])
        absent = np.isnan(coordinates)
        if (faulty := np.flatnonzero(absent.any(axis=1) & ~absent.all(axis=1))).size:
            raise BadFileError(
                "a point lacks a coordinate", sheet.where(faulty[0]), "Give all, or leave the point out."
            )
        if (faulty := np.flatnonzero((np.abs(coordinates) > _FARTHEST).any(axis=1))).size:
            raise BadFileError("a point lies far outside any image", sheet.where(faulty[0]), "Leave it out.")
        return coordinates
