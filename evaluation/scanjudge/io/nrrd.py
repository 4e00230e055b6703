"""NRRD headers: .nrrd, 3D Slicer's .seg.nrrd, and .nhdr, whose voxels lie in another file."""

import re
from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.io import streams
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid
from scanjudge.io.header import (
    Encoding,
    Header,
    Segment,
    bad_header,
    endless_header,
    header_lines,
    integers,
    millimetres_per,
    numbers,
    spatial_shape,
    stored_as,
    unsupported_type,
)

FROM_SLICER = "In Slicer, let segments overwrite each other, or export the segmentation to a labelmap and save that."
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
_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw", "gz": "gzip", "gzip": "gzip", "bz2": "bzip2", "bzip2": "bzip2",
    "ascii": "ascii", "text": "ascii", "txt": "ascii",
}  # fmt: skip
_SPATIAL_KINDS = ("domain", "space", "time", "none", "???")
_PLAIN_FRAME = "(1,0,0)(0,1,0)(0,0,1)"
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}


def recognises(start: bytes) -> bool:
    return start.startswith(b"NRRD000")


def parse(reader: streams.Reader) -> Header:
    fields, pairs = _read_fields(reader)
    code = _TYPES.get(fields.get("type", "").replace(" ", "").removesuffix("_t"))
    if code is None:
        raise unsupported_type(fields.get("type", ""))
    encoding = _ENCODINGS.get(fields.get("encoding", ""))
    if encoding is None:
        raise bad_header("encoding should be raw, gzip, bzip2 or ascii")
    if code[1] != "1" and encoding != "ascii" and fields.get("endian") not in ("little", "big"):
        raise bad_header("endian should be little or big")
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + code)
    header = _with_segments(_header(fields, dtype), pairs)
    lines, skipped = (integers(fields.get(name, "0"), 1, name)[0] for name in ("lineskip", "byteskip"))
    return stored_as(header, encoding, lines, skipped)


def _read_fields(reader: streams.Reader) -> tuple[dict[str, str], dict[str, str]]:
    """The `field: value` lines in lower case, but for a file's name, and the `key:=value` lines as they are."""
    fields: dict[str, str] = {}
    pairs: dict[str, str] = {}
    for line in header_lines(reader):
        if not line:
            return fields, pairs
        name, _, value = line.partition(":")
        if line.startswith("#"):
            continue
        if value.startswith("="):
            pairs[name] = value[1:].strip()
            continue
        name = name.lower().replace(" ", "")
        value = value.strip() if name == "datafile" else value.strip().lower()
        if fields.setdefault(name, value) != value:
            raise bad_header(f"{name} is given twice, with different values")
    if "datafile" not in fields:
        raise endless_header()
    return fields, pairs


def _header(fields: dict[str, str], dtype: np.dtype) -> Header:
    (n,) = integers(fields.get("dimension", ""), 1, "dimension")
    if not 2 <= n <= 7:
        raise bad_header(f"dimension is {n}")
    sizes = integers(fields.get("sizes", ""), n, "sizes")
    vectors = re.findall(r"none|\([^()]*\)", fields.get("spacedirections", ""))
    kinds = fields.get("kinds", "").split() or ["domain"]
    interleaved = vectors[:1] == ["none"] or (not vectors and kinds[0] not in _SPATIAL_KINDS)
    first = int(interleaved)  # of the spatial axes
    if n == 3 and not interleaved and (vectors[2:] == ["none"] or kinds[-1].endswith("color")):
        (columns, rows, planes), _, _ = spatial_shape(sizes)
        shape, ndim = (columns, rows, 1), 2
    else:
        shape, ndim, planes = spatial_shape(sizes[first:])
    if interleaved and (planes > 1 or sizes[0] < 1):
        raise bad_header("its sizes do not fit an image")

    units = re.findall(r'"([^"]*)"', fields.get("spaceunits" if vectors else "units", ""))
    units = units[:3] if vectors else units[first : first + ndim]
    if not (vectors or "spacings" in fields) or {"pixel", "pixels", "px"} & set(units):
        written, units = Grid(shape, ndim), []
    elif vectors:
        written = _placed_grid(fields, vectors[first:], shape, ndim)
    else:
        spacing = [*numbers(fields["spacings"], n, "spacings")[first : first + ndim], 1.0][:3]
        written = replace(Grid.placed(shape, ndim, np.diag(spacing), np.zeros(3)), known="spacing")
    factors = {millimetres_per(unit) for unit in units} or {1.0}
    if len(factors) > 1:
        raise bad_header("its axes have different units")
    grid = written.scaled(factors.pop())
    # Readers differ on whether they turn the vectors with the space or the measurement frame.
    frame = fields.get("measurementframe", _PLAIN_FRAME).replace(" ", "")
    is_lps = fields.get("space", "lps") in ("lps", "left-posterior-superior") and frame in (_PLAIN_FRAME, "(1,0)(0,1)")
    return Header(
        grid,
        dtype,
        sizes[0] if interleaved else planes,
        interleaved,
        data_files=(fields["datafile"],) if "datafile" in fields else (),
        channel_kind="colour" if interleaved and kinds[0].endswith("color") and sizes[0] <= 4 else "values",
        vector_axes=None if not interleaved else "lps" if is_lps else "unclear",
        ask_simpleitk=None if grid == written else lambda: written,  # it ignores the unit
    )


@np.errstate(all="ignore")
def _placed_grid(fields: dict[str, str], vectors: list[str], shape: tuple[int, int, int], ndim: int) -> Grid:
    steps, origin = np.eye(3), np.zeros(3)
    width = vectors[0].count(",") + 1 if vectors else 0
    if len(vectors) < ndim or not ndim <= width <= 4:
        raise bad_header("space directions do not fit the image")
    for axis in range(ndim):
        steps[: min(width, 3), axis] = _vector(vectors[axis], width, "space directions")
    if ndim == 2 and width > 2:
        normal = np.cross(steps[:, 0], steps[:, 1])
        steps[:, 2] = normal / np.linalg.norm(normal)
    if "spaceorigin" in fields:
        origin[: min(width, 3)] = _vector(fields["spaceorigin"], width, "space origin")
    # ITK writes no space for 2D images and means LPS; it reads non-anatomical spaces the same way.
    space = fields.get("space", "lps").removesuffix("-time")
    initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space[:3]
    signs = np.array(_TO_RAS.get(initials, _TO_RAS["lps"]))
    return Grid.placed(shape, ndim, signs[:, None] * steps, signs * origin)


def _vector(text: str, width: int, name: str) -> list[float]:
    return numbers(re.sub(r"[(),]", " ", text), width, name)[:3]


def _with_segments(header: Header, pairs: dict[str, str]) -> Header:
    """What 3D Slicer's `key:=value` lines add to a segmentation: segments, layers, and the grid it was cut from."""
    if not any(re.match(r"Segment(\d+|ation)_", key) for key in pairs):
        return header
    ids = sorted({int(match[1]) for key in pairs if (match := re.match(r"Segment(\d{1,9})_", key))})
    segments = tuple(_segment(pairs, n) for n in ids)
    has_layers = header.interleaved and bool(segments)
    if has_layers and header.channels > len(segments):
        raise bad_header("it has more layers than segments")
    if has_layers and len({segment.value for segment in segments}) < len(segments):
        raise BadFileError("segments in different layers have the same value", fix=FROM_SLICER)
    return replace(
        header,
        segments=segments,
        channel_kind="layers" if has_layers else header.channel_kind,
        may_be_cropped=True,
        uncropped_grid=_uncropped(header.grid, pairs),
    )


def _segment(pairs: dict[str, str], n: int) -> Segment:
    # Before Slicer 4.11 each segment was a layer of ones, and the header did not say so.
    (value,) = integers(pairs.get(f"Segment{n}_LabelValue", "1"), 1, "a segment's LabelValue")
    return Segment(pairs.get(f"Segment{n}_Name", ""), value)


def _uncropped(grid: Grid, pairs: dict[str, str]) -> Grid | None:
    """The image that was segmented is given as a 4x4 matrix, in RAS, and the first and last index of each axis."""
    geometry = re.search(r"Reference image geometry\|([^|&]+)", pairs.get("Segmentation_ConversionParameters", ""))
    offset = pairs.get("Segmentation_ReferenceImageExtentOffset")
    if not geometry or not offset or grid.known != "position":
        return None
    words = geometry[1].replace(";", " ").split()
    matrix = np.reshape(numbers(" ".join(words[:16]), 16, "the reference image geometry"), (4, 4))
    first, last = np.reshape(integers(" ".join(words[16:]), 6, "the reference image's extent"), (3, 2)).T
    corner = integers(offset, 3, "ReferenceImageExtentOffset") - first
    size = last - first + 1
    with np.errstate(all="ignore"):
        same_steps = np.allclose(matrix[:3, :3], grid.affine[:3, :3], atol=RELATIVE_TOLERANCE * min(grid.spacing_mm))
    shape = int(size[0]), int(size[1]), int(size[2])
    if grid.shape == (1, 1, 1) and min(shape) > 0:  # the voxel of an empty segmentation does not lie on that image
        return Grid.placed(shape, 3, matrix[:3, :3], matrix[:3, 3]).window(first, shape)
    if not same_steps or corner.min() < 0 or np.any(corner + grid.shape > size):
        return None
    return grid.window(-corner, shape)
