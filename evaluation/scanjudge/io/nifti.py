"""NIfTI-1 and NIfTI-2 headers. The sform wins over the qform, and both over pixdim."""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, Finding
from scanjudge.core.types import Array
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid
from scanjudge.io.header import Header, bad_header, external_data, millimetres_per, spatial_shape
from scanjudge.io.streams import Reader, truncated

# Field: (offset, struct code), by the header's size.
_LAYOUTS = {
    348: {
        "dim": (40, "8h"), "datatype": (70, "h"), "pixdim": (76, "8f"), "offset": (108, "f"), "scale": (112, "2f"),
        "units": (123, "B"), "codes": (252, "2h"), "quaternion": (256, "6f"), "sform": (280, "12f"),
        "magic": (344, "2s"),
    },
    540: {
        "dim": (16, "8q"), "datatype": (12, "h"), "pixdim": (104, "8d"), "offset": (168, "q"), "scale": (176, "2d"),
        "units": (500, "i"), "codes": (344, "2i"), "quaternion": (352, "6d"), "sform": (400, "12d"),
        "magic": (4, "2s"),
    },
}  # fmt: skip
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_GEOMETRY = ("units", "pixdim", "codes", "quaternion", "sform")
_RGB = 128
_UNITS = {1: "metres", 3: "micron"}
_MAX_EXTENSION_BYTES = 1 << 26


def recognises(start: bytes) -> bool:
    return any(int.from_bytes(start[:4], order) in _LAYOUTS for order in ("little", "big"))


def parse(reader: Reader) -> Header:
    fields, endian = _read_fields(reader)
    dim = fields["dim"]
    if not 1 <= dim[0] <= 7:
        raise bad_header(f"it declares {dim[0]} dimensions")
    shape, ndim, channels = spatial_shape(dim[1 : dim[0] + 1])
    datatype = fields["datatype"][0]
    if datatype == _RGB and channels == 1:
        datatype, channels = 2, 3
    if datatype not in _TYPES:
        raise BadFileError("voxel type is not supported", f"NIfTI code {datatype}", "Save integers or floats.")
    slope, intercept = fields["scale"]
    if slope == 0 or math.isnan(slope):
        slope, intercept = 1.0, 0.0
    if not (math.isfinite(slope) and math.isfinite(intercept)):
        raise bad_header("scl_slope or scl_inter is not finite")
    with np.errstate(all="ignore"):
        grid, notices = _grid(tuple((name, fields[name]) for name in _GEOMETRY), shape, ndim)
    dtype = np.dtype(endian + _TYPES[datatype])
    return Header(grid, dtype, channels, fields["datatype"][0] == _RGB, slope, intercept, "nifti", notices)


def _read_fields(reader: Reader) -> tuple[dict[str, tuple[Any, ...]], str]:
    endian = "<" if int.from_bytes(reader.peek(4), "little") in _LAYOUTS else ">"
    (size,) = struct.unpack(endian + "i", reader.peek(4).ljust(4, b"\0"))
    data = reader.read(size)
    if size not in _LAYOUTS or len(data) < size:
        raise truncated("it ends inside the header")
    fields = {name: struct.unpack_from(endian + code, data, at) for name, (at, code) in _LAYOUTS[size].items()}
    if fields["magic"][0] == b"ni":
        raise external_data()
    if fields["magic"][0] != b"n+":
        raise bad_header("the NIfTI signature is missing")
    offset = fields["offset"][0] or size + 4
    if not size <= offset <= _MAX_EXTENSION_BYTES or offset != int(offset):
        raise bad_header(f"its voxels are said to start at byte {offset:g}")
    reader.read(int(offset) - size)
    return fields, endian


@lru_cache(maxsize=256)  # a case's two files are each opened twice, and nearly always state the same grid
def _grid(
    geometry: tuple[tuple[str, tuple[Any, ...]], ...], shape: tuple[int, int, int], ndim: int
) -> tuple[Grid, tuple[Finding, ...]]:
    fields = dict(geometry)
    unit = millimetres_per(_UNITS.get(fields["units"][0] & 7, "mm"))
    pixdim = np.abs(fields["pixdim"][1:4]) * unit
    if ndim == 2 and not pixdim[2] > 0:
        pixdim[2] = 1.0
    has_qform, has_sform = (code > 0 for code in fields["codes"])
    rotation = _rotation(*fields["quaternion"][:3]) * (1, 1, -1 if fields["pixdim"][0] < 0 else 1)
    q_origin = np.array(fields["quaternion"][3:]) * unit
    notices = []
    if has_sform:
        sform = np.reshape(fields["sform"], (3, 4)) * unit
        grid = Grid.placed(shape, ndim, sform[:, :3], sform[:, 3])
        if not np.abs(pixdim / grid.spacing_mm - 1)[:ndim].max() <= RELATIVE_TOLERANCE:
            notices.append(Finding("", "pixdim and sform disagree; the sform is used"))
        moved = np.abs(q_origin - grid.origin_mm).max() > 0.01
        if has_qform and (moved or (np.abs(rotation.T - grid.directions).max() > 0.01 and not grid.is_sheared)):
            notices.append(Finding("", "qform and sform disagree; the sform is used"))
    elif has_qform:
        grid = Grid.placed(shape, ndim, rotation * pixdim, q_origin)
    else:
        grid = replace(Grid.placed(shape, ndim, np.diag(pixdim), np.zeros(3)), known="spacing")
    if np.abs(pixdim / grid.spacing_mm - 1).max() <= 1e-6:
        # Other tools take pixdim, and a rotated matrix gives the same lengths only to within rounding.
        grid = replace(grid, spacing_mm=(float(pixdim[0]), float(pixdim[1]), float(pixdim[2])))
    return grid, tuple(notices)


def _rotation(b: float, c: float, d: float) -> Array:
    vector = np.array([b, c, d])
    squared = 1 - vector @ vector
    # Near a half turn the missing component is rounding noise, which a square root would magnify.
    a, vector = (math.sqrt(squared), vector) if squared > 3e-7 else (0.0, vector / np.linalg.norm(vector))
    x, y, z = vector
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Array = np.eye(3) + 2 * a * cross + 2 * cross @ cross
    return rotation
