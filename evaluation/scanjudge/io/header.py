"""What every image format's header is turned into."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, Finding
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
    format: str = ""
    notices: tuple[Finding, ...] = ()
    decode: Callable[[Reader], Iterator[bytes]] | None = field(default=None, compare=False)
    data_files: tuple[str, ...] = ()  # the names that the file with the voxels may have, if it is not this one
    may_be_lossy: bool = False
    channel_kind: Literal["values", "colour", "layers"] = "values"
    as_written: Grid | None = None  # the matrix's bare numbers, as nibabel and pynrrd give them
    ask_simpleitk: Callable[[], Grid | None] | None = field(default=None, compare=False)
    segments: tuple[Segment, ...] = ()
    may_be_cropped: bool = False  # the file may leave out background at its edges, as Slicer's do
    uncropped_grid: Grid | None = None  # the grid that it was cut from, if it says so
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
