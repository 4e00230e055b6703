"""An .npy file with a row for each case. Each row passes for a file, so it is read, cached and digested alone."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io import streams
from scanjudge.io.arrays import npy_header
from scanjudge.io.source import Source, on_disk

_LONGEST_HEADER = 1 << 13
_NUMERIC = "Save one plain numeric array with numpy.save."


@dataclass(frozen=True)
class StoredArray:
    """What an .npy file's header says. The values start at `offset`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool
    offset: int

    @classmethod
    def of(cls, file: Source) -> Self:
        """Refuses a file that does not hold exactly these values."""
        with file.open() as reader:
            start = io.BytesIO(reader.peek(_LONGEST_HEADER))
        shape, is_fortran, dtype = npy_header(start)
        if dtype.kind not in "biuf":
            raise BadFileError("array does not hold real numbers", f"its type is {dtype}", _NUMERIC)
        expected, found = math.prod(shape) * dtype.itemsize, file.size - start.tell()
        if found < expected:
            raise streams.truncated(f"expected {expected} bytes of values, found {found}")
        if found > expected:
            raise BadFileError("file holds more data than its header declares", fix=_NUMERIC)
        return cls(shape, dtype, is_fortran, start.tell())

    def rows(self, file: Source) -> list["ArrayRow"]:
        file = on_disk(file, "An array")
        return [
            ArrayRow(f"{file.name}[{row}]", file.path, scratch=file.scratch, stored=self, row=row)
            for row in range(self.shape[0])
        ]


@dataclass(frozen=True)
class ArrayRow(Source):
    stored: StoredArray = field(kw_only=True)
    row: int = field(kw_only=True)

    @property
    def size(self) -> int:
        return math.prod(self.stored.shape[1:]) * self.stored.dtype.itemsize

    def values(self) -> Array:
        stored = self.stored
        with streams.refusing(BadFileError("file cannot be opened any more", fix=streams.AGAIN)):
            whole = np.memmap(
                self.path, stored.dtype, "r", stored.offset, stored.shape, "F" if stored.is_fortran else "C"
            )
        return np.array(
            whole[self.row], np.uint8 if stored.dtype.kind == "b" else stored.dtype.newbyteorder("="), order="C"
        )

    @contextmanager
    def open(self) -> Iterator[streams.Reader]:
        """As an .npy file of this row."""
        content = io.BytesIO()
        np.save(content, self.values())
        yield streams.Reader(iter([content.getvalue()]))
