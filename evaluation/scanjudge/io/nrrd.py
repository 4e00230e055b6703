"""NRRD headers. A header that names another file is refused, never followed."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.io import streams
from scanjudge.io.grid import Grid
from scanjudge.io.header import (
    Header,
    bad_header,
    external_data,
    header_lines,
    integers,
    millimetres_per,
    numbers,
    spatial_shape,
)

_SPELLINGS = {
    "i1": "signedchar int8",
    "u1": "uchar unsignedchar uint8",
    "i2": "short shortint signedshort signedshortint int16",
    "u2": "ushort unsignedshort unsignedshortint uint16",
    "i4": "int signedint int32",
    "u4": "uint unsignedint uint32",
    "i8": "longlong longlongint signedlonglong signedlonglongint int64",
    "u8": "ulonglong unsignedlonglong unsignedlonglongint uint64",
    "f4": "float",
    "f8": "double",
}
_TYPES = {name: code for code, names in _SPELLINGS.items() for name in names.split()}
_ENCODINGS = {"raw": None, "gz": streams.gunzip, "gzip": streams.gunzip, "bz2": streams.bunzip, "bzip2": streams.bunzip}
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}


def recognises(start: bytes) -> bool:
    return start.startswith(b"NRRD000")


def parse(reader: streams.Reader) -> Header:
    fields = _read_fields(reader)
    (n,) = integers(fields.get("dimension", ""), 1, "dimension")
    if not 2 <= n <= 7:
        raise bad_header(f"dimension is {n}")
    sizes = integers(fields.get("sizes", ""), n, "sizes")
    code = _TYPES.get(fields.get("type", "").replace(" ", "").removesuffix("_t"))
    if code is None:
        raise BadFileError("voxel type is not supported", fields.get("type", ""), "Save integers or floats.")
    if fields.get("encoding") not in _ENCODINGS:
        raise bad_header("encoding should be raw, gzip or bzip2")
    if fields.get("lineskip", "0") != "0" or fields.get("byteskip", "0") != "0":
        raise bad_header("voxels must follow the header directly")
    if code[1] != "1" and fields.get("endian") not in ("little", "big"):
        raise bad_header("endian should be little or big")

    vectors = re.findall(r"none|\([^()]*\)", fields.get("spacedirections", ""))
    interleaved = vectors[:1] == ["none"]
    shape, ndim, planes = spatial_shape(sizes[interleaved:])
    if interleaved and (planes > 1 or sizes[0] < 1):
        raise bad_header("its sizes do not fit an image")
    with np.errstate(all="ignore"):
        grid = _grid(fields, vectors[interleaved:], shape, ndim, n)
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + code)
    channels = sizes[0] if interleaved else planes
    return Header(grid, dtype, channels, interleaved, format="nrrd", decode=_ENCODINGS[fields["encoding"]])


def _read_fields(reader: streams.Reader) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in header_lines(reader):
        if not line:
            break
        name, _, value = line.lower().partition(":")
        if line.startswith("#") or value.startswith("="):
            continue
        name = name.replace(" ", "")
        if name == "datafile":
            raise external_data()
        if fields.setdefault(name, value.strip()) != value.strip():
            raise bad_header(f"{name} is given twice, with different values")
    return fields


def _grid(fields: dict[str, str], vectors: list[str], shape: tuple[int, int, int], ndim: int, n: int) -> Grid:
    steps, origin = np.eye(3), np.zeros(3)
    if not vectors:
        if "spacings" not in fields:
            return Grid(shape, ndim)
        steps[:, :ndim] *= numbers(fields["spacings"], n, "spacings")[:ndim]
        return replace(Grid.placed(shape, ndim, steps, origin), known="spacing")

    width = vectors[0].count(",") + 1
    if len(vectors) < ndim or not ndim <= width <= 4:
        raise bad_header("space directions do not fit the image")
    for axis in range(ndim):
        steps[: min(width, 3), axis] = _vector(vectors[axis], width, "space directions")
    if ndim == 2 and width > 2:
        normal = np.cross(steps[:, 0], steps[:, 1])
        steps[:, 2] = normal / np.linalg.norm(normal)
    if "spaceorigin" in fields:
        origin[: min(width, 3)] = _vector(fields["spaceorigin"], width, "space origin")
    units = {millimetres_per(unit) for unit in re.findall(r'"([^"]*)"', fields.get("spaceunits", ""))[:3]} or {1.0}
    if len(units) > 1:
        raise bad_header("its axes have different units")
    # ITK writes no space for 2D images and means LPS; it reads non-anatomical spaces the same way.
    space = fields.get("space", "lps").removesuffix("-time")
    initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space[:3]
    signs = np.array(_TO_RAS.get(initials, _TO_RAS["lps"])) * units.pop()
    return Grid.placed(shape, ndim, signs[:, None] * steps, signs * origin)


def _vector(text: str, width: int, name: str) -> list[float]:
    return numbers(re.sub(r"[(),]", " ", text), width, name)[:3]
