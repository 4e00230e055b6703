"""The headers of neuroimaging: NIfTI-1, NIfTI-2 and Analyze, and FreeSurfer's MGH, which nibabel reads.

A NIfTI's sform wins over the qform and over pixdim, unless its spacing is a placeholder.
"""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from scanjudge.core.errors import Finding
from scanjudge.core.types import Array
from scanjudge.io import simpleitk
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid, same_grid
from scanjudge.io.header import (
    Header,
    VectorAxes,
    bad_header,
    millimetres_per,
    spatial_shape,
    stored_as,
    too_much_data,
    unsupported_type,
)
from scanjudge.io.streams import Reader, truncated

# Field: (offset, struct code), by the header's size. A test holds them to nibabel's, which is too slow to import in
# every worker.
_LAYOUTS = {
    348: {
        "dim": (40, "8h"), "datatype": (70, "h"), "pixdim": (76, "8f"), "offset": (108, "f"), "scale": (112, "2f"),
        "units": (123, "B"), "codes": (252, "2h"), "quaternion": (256, "6f"), "sform": (280, "12f"),
        "magic": (344, "2s"), "intent_code": (68, "h"), "intent_name": (328, "16s"),
    },
    540: {
        "dim": (16, "8q"), "datatype": (12, "h"), "pixdim": (104, "8d"), "offset": (168, "q"), "scale": (176, "2d"),
        "units": (500, "i"), "codes": (344, "2i"), "quaternion": (352, "6d"), "sform": (400, "12d"),
        "magic": (4, "2s"), "intent_code": (504, "i"), "intent_name": (508, "16s"),
    },
}  # fmt: skip
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_GEOMETRY = ("units", "pixdim", "codes", "quaternion", "sform")
_RGB = 128
_VECTOR_INTENTS: dict[int, VectorAxes] = {1006: "ras", 1007: "lps"}  # as ITK reads them
_FSL_INTENTS = range(2006, 2019)  # its fields, and the coefficients of fields
_UNITS = {1: "metres", 3: "micron"}
_MAX_EXTENSION_BYTES = 1 << 26
Fields = dict[str, tuple[Any, ...]]
_MGH_HEADER_BYTES = 284
_MAX_MGH_FOOTER_BYTES = 1 << 24  # scan parameters, the command history and a colour table


def recognises(start: bytes) -> bool:
    return any(int.from_bytes(start[:4], order) in _LAYOUTS for order in ("little", "big"))


def parse(reader: Reader, name: str) -> Header:
    """`name` is the file's own. The voxels of a header called `x.hdr` lie in `x.img`."""
    data, endian = _read_header(reader)
    fields = _fields(data, endian)
    if fields["magic"][0] == b"n+":
        return _attached_header(data, endian)
    stem = re.fullmatch(r"(?is)(?:.*/)?(.+)\.hdr(?:\.gz)?", name)
    if fields["magic"][0] != b"ni":
        if not stem:
            raise bad_header("the NIfTI signature is missing")
        # Analyze keeps other things in these fields, and its readers disagree on the orientation.
        fields = fields | {"codes": (0, 0), "units": (0,), "quaternion": (0.0,) * 6}
    data_files = (f"{stem[1]}.img", f"{stem[1]}.img.gz") if stem else ("an .img file",)
    return stored_as(replace(_header(fields, endian), data_files=data_files), skip_bytes=int(fields["offset"][0]))


@lru_cache(maxsize=256)  # each file is opened twice
def _fields(data: bytes, endian: str) -> Fields:
    return {name: struct.unpack_from(endian + code, data, at) for name, (at, code) in _LAYOUTS[len(data)].items()}


@lru_cache(maxsize=256)
def _attached_header(data: bytes, endian: str) -> Header:
    return _header(_fields(data, endian), endian)


def _header(fields: Fields, endian: str) -> Header:
    dim = fields["dim"]
    if not 1 <= dim[0] <= 7:
        raise bad_header(f"it declares {dim[0]} dimensions")
    shape, ndim, channels = spatial_shape(dim[1 : dim[0] + 1])
    datatype = fields["datatype"][0]
    if datatype == _RGB and channels == 1:
        datatype, channels = 2, 3
    if datatype not in _TYPES:
        raise unsupported_type(f"NIfTI code {datatype}")
    slope, intercept = fields["scale"]
    if slope == 0 or math.isnan(slope):
        slope, intercept = 1.0, 0.0
    if not (math.isfinite(slope) and math.isfinite(intercept)):
        raise bad_header("scl_slope or scl_inter is not finite")
    with np.errstate(all="ignore"):
        placed = _placed(tuple((name, fields[name]) for name in _GEOMETRY), shape, ndim)
    is_colour = fields["datatype"][0] == _RGB
    return replace(
        placed,
        dtype=np.dtype(endian + _TYPES[datatype]),
        channels=channels,
        interleaved=is_colour,
        slope=slope,
        intercept=intercept,
        channel_kind="colour" if is_colour else "values",
        vector_axes=_vector_axes(fields),
    )


def _vector_axes(fields: Fields) -> VectorAxes | None:
    """ITK's plain vector lies along the fifth axis. FSL and NiftyReg have other axes, and often positions."""
    intent = fields["intent_code"][0]
    if intent in _FSL_INTENTS or fields["intent_name"][0].startswith(b"NREG"):
        return "unclear"
    axes = _VECTOR_INTENTS.get(intent)
    return axes if axes == "ras" or (fields["dim"][0] == 5 and fields["dim"][4] == 1) else None


def _ask_simpleitk(geometry: Fields, shape: tuple[int, int, int], ndim: int) -> Grid | None:
    """SimpleITK gets a NIfTI-1 header with this geometry and nothing else of the file."""
    dim = (ndim, *(min(size, 2**15 - 1) for size in shape), 1, 1, 1, 1)
    plain = {"dim": dim, "datatype": (2,), "offset": (352,), "magic": (b"n+",), "units": (geometry["units"][0] & 7,)}
    header = bytearray(struct.pack("<i", 348).ljust(352, b"\0"))
    header[72], header[346] = 8, ord("1")  # bits a voxel, and the signature's version
    try:
        for name, values in (geometry | plain).items():
            at, code = _LAYOUTS[348][name]
            struct.pack_into("<" + code, header, at, *values)
    except (OverflowError, struct.error):  # NIfTI-2 has wider fields
        return None
    return simpleitk.nifti_grid(bytes(header), shape, ndim)


def _read_header(reader: Reader) -> tuple[bytes, str]:
    endian = "<" if int.from_bytes(reader.peek(4), "little") in _LAYOUTS else ">"
    (size,) = struct.unpack(endian + "i", reader.peek(4).ljust(4, b"\0"))
    data = reader.read(size)
    if size not in _LAYOUTS or len(data) < size:
        raise truncated("it ends inside the header")
    fields = _fields(data, endian)
    is_attached = fields["magic"][0] == b"n+"
    offset = fields["offset"][0] or (size + 4 if is_attached else 0)
    if not (size if is_attached else 0) <= offset <= _MAX_EXTENSION_BYTES or offset != int(offset):
        raise bad_header(f"its voxels are said to start at byte {offset:g}")
    if is_attached:
        reader.read(int(offset) - size)
    return data, endian


@lru_cache(maxsize=256)  # a case's two files nearly always state the same grid
def _placed(geometry: tuple[tuple[str, tuple[Any, ...]], ...], shape: tuple[int, int, int], ndim: int) -> Header:
    """Where the voxels lie. The caller adds what they hold."""
    fields = dict(geometry)
    unit = millimetres_per(_UNITS.get(fields["units"][0] & 7, "mm"))
    pixdim = np.abs(fields["pixdim"][1:4])
    if ndim == 2 and not pixdim[2] > 0:
        pixdim[2] = 1.0
    has_qform, has_sform = (code > 0 for code in fields["codes"])
    rotation = _rotation(*fields["quaternion"][:3]) * (1, 1, -1 if fields["pixdim"][0] < 0 else 1)
    q_origin = np.array(fields["quaternion"][3:])
    if has_sform:
        sform = np.reshape(fields["sform"], (3, 4))
        written = Grid.placed(shape, ndim, sform[:, :3], sform[:, 3])
    elif has_qform:
        written = Grid.placed(shape, ndim, rotation * pixdim, q_origin)
    else:
        written = replace(Grid.placed(shape, ndim, np.diag(pixdim), np.zeros(3)), known="spacing")

    grid = written
    causes = []
    by_pixdim = replace(written, spacing_mm=(float(pixdim[0]), float(pixdim[1]), float(pixdim[2])))
    discrepancy = np.abs(pixdim / written.spacing_mm - 1)
    if discrepancy.max() <= 1e-6:
        # Other tools take pixdim, and a rotated matrix gives the same lengths only to within rounding.
        grid = written = by_pixdim
    elif not discrepancy[:ndim].max() <= RELATIVE_TOLERANCE:
        if np.allclose(written.spacing_mm[:ndim], 1, rtol=1e-6) and np.all((pixdim > 1e-9) & (pixdim < 1e6)):
            grid = by_pixdim
            causes.append("pixdim and sform disagree; the sform's 1 mm is a placeholder, so distances follow pixdim")
        else:
            causes.append("pixdim and sform disagree; the sform is used")
    fits_qform = True
    if has_sform and has_qform:
        moved = np.abs(q_origin - grid.origin_mm).max() * unit > 0.01
        if moved or (np.abs(rotation.T - grid.directions).max() > 0.01 and not grid.is_sheared):
            causes.append("qform and sform disagree; the sform is used")
        # Differences too small for a notice may still be too large for two grids to count as one.
        i, j, k = rotation.T.tolist()
        fits_qform = same_grid(grid, replace(by_pixdim, origin_mm=tuple(q_origin), directions=(i, j, k)))
    grid = grid.scaled(unit)
    return Header(
        grid,
        np.dtype("u1"),
        format="nifti",
        notices=tuple(map(Finding.general, causes)),
        as_written=None if grid == written else written,
        ask_simpleitk=partial(_ask_simpleitk, fields, shape, ndim) if causes or not fits_qform else None,
    )


def _rotation(b: float, c: float, d: float) -> Array:
    vector = np.array([b, c, d])
    squared = 1 - vector @ vector
    # Near a half turn the missing component is rounding noise, which a square root would magnify.
    a, vector = (math.sqrt(squared), vector) if squared > 3e-7 else (0.0, vector / np.linalg.norm(vector))
    x, y, z = vector
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Array = np.eye(3) + 2 * a * cross + 2 * cross @ cross
    return rotation


def recognises_mgh(start: bytes) -> bool:
    return start.startswith(b"\0\0\0\1\0")  # version 1, then a size; both big-endian


def parse_mgh(reader: Reader) -> Header:
    from nibabel.freesurfer import mghformat

    data = reader.read(_MGH_HEADER_BYTES)
    if len(data) < _MGH_HEADER_BYTES:
        raise truncated("it ends inside the header")
    stated = np.frombuffer(data, mghformat.header_dtype, 1)[0]
    fields: Any = mghformat.MGHHeader(stated.tobytes(), check=False)
    try:
        dtype = np.dtype(fields.get_data_dtype())
    except KeyError:
        raise unsupported_type(f"MGH code {stated['type']}") from None
    shape, ndim, channels = spatial_shape(stated["dims"].tolist())
    with np.errstate(all="ignore"):
        affine = fields.get_affine().astype(np.float64)
        grid = Grid.placed(shape, ndim, affine[:3, :3], affine[:3, 3]) if stated["goodRASFlag"] > 0 else Grid(shape)
    header = Header(grid, dtype, channels)

    def without_footer(chunks: Reader) -> Iterator[bytes]:
        left = header.nbytes
        for chunk in chunks:  # to the end, where gzip keeps its checksum
            yield chunk[: max(left, 0)]
            left -= len(chunk)
            if left < -_MAX_MGH_FOOTER_BYTES:
                raise too_much_data(header.nbytes)

    return replace(header, decode=without_footer)
