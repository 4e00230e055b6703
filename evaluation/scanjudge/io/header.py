"""What every image format's header is turned into."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, Finding
from scanjudge.io.grid import Grid, size_text
from scanjudge.io.streams import Reader

RESAVE = "Save it again with SimpleITK or nibabel."


@dataclass(frozen=True)
class Header:
    grid: Grid
    dtype: np.dtype[Any]
    channels: int = 1
    interleaved: bool = False  # the channel varies fastest in the file, not slowest
    slope: float = 1.0
    intercept: float = 0.0
    format: str = ""
    notices: tuple[Finding, ...] = ()
    decode: Callable[[Reader], Iterator[bytes]] | None = field(default=None, compare=False)

    @property
    def values(self) -> int:
        return math.prod(self.grid.shape) * self.channels

    @property
    def nbytes(self) -> int:
        return self.values * self.dtype.itemsize


def bad_header(detail: str) -> BadFileError:
    return BadFileError("header is invalid", detail, RESAVE)


def external_data() -> BadFileError:
    return BadFileError(
        "header points to another file for its voxels", fix="Send one self-contained .mha, .nii.gz or .nrrd file."
    )


def millimetres_per(unit: str) -> float:
    if unit in ("", "mm", "millimeter", "millimetre"):
        return 1.0
    if unit in ("um", "micron", "microns", "micrometer", "micrometre"):
        return 1e-3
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
    """The lines of a text header, which the caller stops reading at its end mark."""
    budget = 1 << 22
    for _ in range(20_000):
        line = reader.readline(min(budget, 1 << 18))
        budget -= len(line)
        if not line.endswith(b"\n"):
            break
        yield line.decode("utf-8", "replace").strip()
    raise BadFileError("file is truncated or its header never ends", fix=RESAVE)
