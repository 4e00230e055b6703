"""What every image format's header is turned into, and how the voxels behind it are stored."""

import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, Finding
from scanjudge.io import streams
from scanjudge.io.grid import Grid, same_grid, size_text
from scanjudge.io.streams import Reader

RESAVE = "Save it again with SimpleITK or nibabel."
MAX_PADDING = 512  # zero bytes or line ends after the voxels
MILLIMETRES_PER = {
    **dict.fromkeys(("", "mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("um", "\u00b5m", "\u03bcm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
}
Encoding = Literal["raw", "gzip", "bzip2", "ascii"]
VectorAxes = Literal["lps", "ras", "unclear"]
_AT_THE_END = -1  # as `skip_bytes`: the voxels are the file's last bytes
_MAX_SKIPPED = 1 << 26
_MAX_TEXT_BYTES_PER_VALUE = 40
_NUMBER = re.compile(rb"(?i)[-+]?(nan|inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)")
_EXPANDERS = {"gzip": streams.gunzip, "bzip2": streams.bunzip}


class Segment(NamedTuple):
    """One entry in the header of a segmentation from 3D Slicer."""

    name: str
    value: int


@dataclass(frozen=True)
class Header:
    """`grid` is our reading. Only a header that can be read two ways sets `as_written` or `ask_simpleitk`."""

    grid: Grid
    dtype: np.dtype
    channels: int = 1
    interleaved: bool = False  # the channel varies fastest in the file, not slowest
    slope: float = 1.0
    intercept: float = 0.0
    format: str = ""  # only "nifti" is treated apart
    notices: tuple[Finding, ...] = ()
    decode: Callable[[Reader], Iterator[bytes]] | None = field(default=None, compare=False)
    data_files: tuple[str, ...] = ()  # the names that the file with the voxels may have, if it is not this one
    may_be_lossy: bool = False
    channel_kind: Literal["values", "colour", "layers"] = "values"
    vector_axes: VectorAxes | None = None  # if the header says that each voxel holds a vector
    as_written: Grid | None = None  # the matrix's bare numbers, as nibabel and pynrrd give them
    ask_simpleitk: Callable[[], Grid | None] | None = field(default=None, compare=False)
    segments: tuple[Segment, ...] = ()
    may_be_cropped: bool = False  # the file may leave out background at its edges, as Slicer's do
    uncropped_grid: Grid | None = None  # the grid that it was cut from, if it says so
    frame_of_reference: str = ""  # stands for the coordinates of a DICOM file; two that differ cannot be compared
    is_blank: bool = False  # Slicer's empty segmentation: one voxel of background, whose place means nothing

    def simpleitk_grid(self) -> Grid:
        """As SimpleITK reads this header; our reading if it cannot. Imports it only for an ambiguous header."""
        return (self.ask_simpleitk() if self.ask_simpleitk else None) or self.grid

    def other_grids(self) -> tuple[Grid, ...]:
        """Where other readers put the same voxels, if that is elsewhere."""
        grids = [self.grid]
        for grid in (self.simpleitk_grid(), self.as_written):
            if grid and not any(same_grid(known, grid) for known in grids):
                grids.append(grid)
        return tuple(grids[1:])

    @property
    def values(self) -> int:
        return math.prod(self.grid.shape) * self.channels

    @property
    def nbytes(self) -> int:
        return self.values * self.dtype.itemsize


def bad_header(detail: str) -> BadFileError:
    return BadFileError("header is invalid", detail, RESAVE)


def unsupported_type(detail: str) -> BadFileError:
    return BadFileError("voxel type is not supported", detail, "Save integers or floats.")


def too_much_data(expected: int, unit: str = "bytes") -> BadFileError:
    return BadFileError("file holds more data than its header declares", f"expected {expected} {unit}", RESAVE)


def millimetres_per(unit: str) -> float:
    if factor := MILLIMETRES_PER.get(unit.removesuffix("s") if len(unit) > 2 else unit):
        return factor
    # Readers disagree on whether to convert metres, so the numbers in such a file cannot be trusted.
    raise BadFileError("header's spatial unit is not millimetres", f"it is {unit}", "Save the image in millimetres.")


def spatial_shape(sizes: Sequence[int]) -> tuple[tuple[int, int, int], int, int]:
    """The three spatial sizes, the number of dimensions (2 or 3), and the channels in any further axes."""
    if len(sizes) < 2 or min(sizes) < 1:
        raise bad_header(f"its size is {size_text(sizes[:8])}")
    shape = sizes[0], sizes[1], sizes[2] if len(sizes) > 2 else 1
    return shape, min(len(sizes), 3), math.prod(sizes[3:])


def numbers(text: str, how_many: int, name: str) -> list[float]:
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    if len(values) != how_many or any(math.isinf(value) for value in values):
        raise bad_header(f"{name} should be {how_many} numbers")
    return values


def integers(text: str, how_many: int, name: str) -> list[int]:
    values = numbers(text, how_many, name)
    if not all(value.is_integer() and abs(value) < 2**53 for value in values):
        raise bad_header(f"{name} should be whole numbers")
    return [int(value) for value in values]


def header_lines(reader: Reader) -> Iterator[str]:
    """The lines of a text header, which the caller stops reading at its end mark. A detached one may just end."""
    budget = 1 << 22
    for _ in range(20_000):
        line = reader.readline(min(budget, 1 << 18))
        budget -= len(line)
        if not line.endswith(b"\n") and reader.peek(1):
            break
        if not line:
            return
        yield line.decode("utf-8", "replace").strip()
    raise endless_header()


def endless_header() -> BadFileError:
    return BadFileError("file is truncated or its header never ends", fix=RESAVE)


def stored_as(header: Header, encoding: Encoding = "raw", skip_lines: int = 0, skip_bytes: int = 0) -> Header:
    """`header` with its `decode`. Lines are skipped before decompression and bytes after it, as NRRD defines."""
    fewest_bytes = _AT_THE_END if encoding == "raw" else 0
    most_bytes = 0 if encoding == "ascii" else _MAX_SKIPPED
    if not (0 <= skip_lines <= 10_000 and fewest_bytes <= skip_bytes <= most_bytes):
        raise bad_header("the bytes or lines to skip do not fit the data")
    expand = _EXPANDERS.get(encoding)
    if encoding == "ascii":  # read as an integer type, 259 would become 3 and 0.7 nothing
        header = replace(header, dtype=np.dtype(np.float64))
    elif not (skip_lines or skip_bytes):
        return replace(header, decode=expand)

    def decode(reader: Reader) -> Iterator[bytes]:
        for _ in range(skip_lines):
            reader.readline(1 << 16)
        if encoding == "ascii":
            return _from_text(reader, header.values)
        if skip_bytes == _AT_THE_END:
            return _last_bytes(reader, header.nbytes)
        data = Reader(expand(reader)) if expand else reader
        data.read(skip_bytes)
        return data

    return replace(header, decode=decode)


def _last_bytes(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    kept: deque[bytes] = deque()
    surplus = -size
    for chunk in chunks:
        kept.append(chunk)
        surplus += len(chunk)
        if surplus > _MAX_SKIPPED:
            raise too_much_data(size)
    while kept:
        chunk = kept.popleft()
        yield chunk[max(surplus, 0) :]
        surplus -= len(chunk)


def _from_text(chunks: Iterator[bytes], expected: int) -> Iterator[bytes]:
    found, unfinished = 0, b""
    bytes_left = expected * _MAX_TEXT_BYTES_PER_VALUE + _MAX_SKIPPED
    for chunk in itertools.chain(chunks, [b" "]):
        text = unfinished + chunk.replace(b",", b" ")
        words = text.split()
        unfinished = words.pop() if text[-1:].strip() else b""
        too_long = max(map(len, {unfinished, *words})) > _MAX_TEXT_BYTES_PER_VALUE
        if too_long or not all(map(_NUMBER.fullmatch, set(words))):
            raise streams.damaged("its text holds more than numbers")
        found += len(words)
        bytes_left -= len(chunk)
        if found > expected or bytes_left < 0:
            raise too_much_data(expected, "values")
        yield np.fromiter(map(float, words), np.float64).tobytes()
    if found < expected:
        raise streams.truncated(f"expected {expected} values, found {found}")
