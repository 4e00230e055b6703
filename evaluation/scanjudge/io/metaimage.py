"""MetaImage headers: .mha, and .mhd, whose voxels lie in another file."""

import re

import numpy as np

from scanjudge.io import streams
from scanjudge.io.grid import LPS_TO_RAS, Grid
from scanjudge.io.header import (
    Header,
    bad_header,
    endless_header,
    header_lines,
    integers,
    numbers,
    spatial_shape,
    stored_as,
    unsupported_type,
)

_TYPES = {
    "CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "LONG": "i4", "ULONG": "u4",
    "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8",
}  # fmt: skip
_SYNONYMS = {
    "position": "offset",
    "origin": "offset",
    "rotation": "transformmatrix",
    "orientation": "transformmatrix",
    "elementbyteordermsb": "binarydatabyteordermsb",
}
_DECISIVE = {"ndims", "dimsize", "elementtype", "elementspacing", "compresseddata", *_SYNONYMS.values()}


def recognises(start: bytes) -> bool:
    return re.search(rb"(?im)^(\xef\xbb\xbf)?\s*(ObjectType|NDims)\s*=", start) is not None


def parse(reader: streams.Reader) -> Header:
    fields = _read_fields(reader)
    (n,) = integers(fields.get("ndims", ""), 1, "NDims")
    if not 2 <= n <= 7:
        raise bad_header(f"NDims is {n}")
    shape, ndim, planes = spatial_shape(integers(fields.get("dimsize", ""), n, "DimSize"))
    (components,) = integers(fields.get("elementnumberofchannels", "1"), 1, "ElementNumberOfChannels")
    if components < 1 or min(components, planes) > 1:
        raise bad_header("ElementNumberOfChannels does not fit the image")
    kind = fields.get("elementtype", "").upper().removeprefix("MET_").removesuffix("_ARRAY")
    if kind not in _TYPES:
        raise unsupported_type(f"ElementType {kind}")
    data_file = fields["elementdatafile"]
    (skip,) = integers(fields.get("headersize", "0"), 1, "HeaderSize")
    is_detached = data_file.upper() != "LOCAL"
    is_compressed = _flag(fields, "compresseddata", False)
    if not _flag(fields, "binarydata", True) or (skip and (is_compressed or not is_detached)):
        raise bad_header("voxels must follow the header directly, in binary")
    for name, neutral in (("elementtointensityfunctionslope", 1), ("elementtointensityfunctionoffset", 0)):
        if name in fields and numbers(fields[name], 1, name) != [neutral]:
            raise bad_header("it rescales its voxels, which some readers obey and others ignore")

    steps, origin = np.eye(3), np.zeros(3)
    if "transformmatrix" in fields:  # each row is one axis's direction
        steps[:ndim, :ndim] = np.reshape(numbers(fields["transformmatrix"], n * n, "TransformMatrix"), (n, n)).T[:3, :3]
    with np.errstate(all="ignore"):
        if spacing := fields.get("elementspacing", fields.get("elementsize")):
            steps[:, :ndim] *= numbers(spacing, n, "ElementSpacing")[:3]
        if "offset" in fields:
            origin[:ndim] = numbers(fields["offset"], n, "Offset")[:3]
        grid = Grid.placed(shape, ndim, LPS_TO_RAS @ steps, LPS_TO_RAS @ origin)
    header = Header(
        grid,
        np.dtype((">" if _flag(fields, "binarydatabyteordermsb", False) else "<") + _TYPES[kind]),
        planes * components,
        interleaved=components > 1,
        vector_axes="lps" if components > 1 else None,
        data_files=(data_file,) if is_detached else (),
    )
    return stored_as(header, "gzip" if is_compressed else "raw", skip_bytes=skip)


def _read_fields(reader: streams.Reader) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in header_lines(reader):
        name, _, value = map(str.strip, line.lstrip("\ufeff").partition("="))
        name = _SYNONYMS.get(name.lower(), name.lower())
        if name == "elementdatafile":
            return fields | {name: value}
        if fields.setdefault(name, value) != value and name in _DECISIVE:
            raise bad_header(f"{name} is given twice, with different values")
    raise endless_header()


def _flag(fields: dict[str, str], name: str, default: bool) -> bool:
    value = fields.get(name, str(default)).lower()
    if value not in ("true", "t", "1", "false", "f", "0"):
        raise bad_header(f"{name} should be True or False")
    return value in ("true", "t", "1")
