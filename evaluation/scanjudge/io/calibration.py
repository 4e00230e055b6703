"""The spacing that a TIFF states: in OME's or ImageJ's description, or in its resolution tags."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from scanjudge.io.grid import Grid
from scanjudge.io.header import MILLIMETRES_PER

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_INCH_MM = 25.4
# ImageJ escapes the micro sign. No unit at all means pixels here.
_UNITS_MM = MILLIMETRES_PER | {"": math.nan, "\\u00b5m": 1e-3, "inch": _INCH_MM, "in": _INCH_MM}
_UNITS_MM |= dict.fromkeys(("m", "meter", "metre"), 1e3)
_TAG_UNITS_MM = {2: _INCH_MM, 3: 10.0, 4: 1.0, 5: 1e-3}  # by ResolutionUnit
# What writers put for a picture of unknown scale: 1 an inch, a centimetre or a millimetre, or a screen's or printer's.
_DEFAULT_DPI = (1, 2.54, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 600, 1200)


def calibrated(grid: Grid, file: TiffFile) -> Grid:
    """`grid` with the file's spacing, if it states one along every axis that has more than one pixel."""
    page = file.pages.first
    steps_mm = _from_ome(page.description) if page.is_ome else _from_imagej(file) or _from_tags(page)
    if grid.shape[0] == 1 and grid.shape[2] > 1:  # an array of (rows, columns, 1)
        steps_mm = [math.nan, *steps_mm[:2]]
    is_stated = [1e-9 < step < 1e6 for step in steps_mm]
    if not all(stated or size == 1 for stated, size in zip(is_stated, grid.shape, strict=True)):
        return grid
    x, y, z = np.where(is_stated, steps_mm, 1.0).tolist()
    return replace(grid, spacing_mm=(x, y, z if grid.ndim == 3 else 1.0), is_calibrated=any(is_stated))


def _length_mm(size: object, unit: object) -> float:
    """NaN unless `size` is a number and `unit` a length."""
    try:
        return float(str(size)) * _UNITS_MM[str(unit).lower().removesuffix("s")]
    except (KeyError, ValueError):
        return math.nan


def _pixel_sizes(page: TiffPage) -> list[float]:
    """Along x and y, in the unit of the resolution."""
    ratios = [page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    return [length / pixels if pixels else math.nan for pixels, length in ratios]


def _from_ome(description: str) -> list[float]:
    from xml.etree import ElementTree

    pixels = ElementTree.fromstring(description).find(".//{*}Pixels")
    facts = {} if pixels is None else pixels.attrib
    return [_length_mm(facts.get(f"PhysicalSize{axis}"), facts.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XYZ"]


def _from_imagej(file: TiffFile) -> list[float] | None:
    """ImageJ leaves out a depth of 1. tifffile, unless told to write for ImageJ, keeps the same entries as JSON."""
    page = file.pages.first
    has_resolution = page.tags.valueof("ResolutionUnit") in _TAG_UNITS_MM
    facts = file.imagej_metadata or (file.shaped_metadata[0] if file.shaped_metadata and has_resolution else {})
    if "unit" not in facts:
        return None
    sizes = [*_pixel_sizes(page), facts.get("spacing", 1)]
    units = [facts.get(name, facts["unit"]) for name in ("unit", "yunit", "zunit")]
    steps_mm = list(map(_length_mm, sizes, units))
    return None if facts["unit"] == "inch" and _is_default(*steps_mm[:2]) else steps_mm


def _from_tags(page: TiffPage) -> list[float]:
    """They give no depth."""
    unit_mm = _TAG_UNITS_MM.get(page.tags.valueof("ResolutionUnit"), math.nan)
    x, y = (size * unit_mm for size in _pixel_sizes(page))
    return [math.nan] * 3 if _is_default(x, y) else [x, y, math.nan]


def _is_default(*steps_mm: float) -> bool:
    return any(all(math.isclose(step * dpi, _INCH_MM, rel_tol=1e-3) for step in steps_mm) for dpi in _DEFAULT_DPI)
