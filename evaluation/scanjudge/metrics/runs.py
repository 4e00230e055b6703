"""Run-length encoding. Label maps are mostly long runs, so checks and metrics work on the runs alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel

_PIECE = 1 << 19
_BLOCK = 256


@kernel
def _changes(data: Array, size: int, at_start: bool) -> Array:
    """Which elements of `size` bytes differ from the one before. Whole blocks are ruled out first, by vector code."""
    found = np.empty(data.size // size, np.int64)
    found[0], n = 0, int(at_start)
    here, before = data[size:], data[: data.size - size]
    for start in range(0, here.size, _BLOCK):
        a, b = here[start : start + _BLOCK], before[start : start + _BLOCK]
        differs = np.uint8(0)
        for i in range(a.size):
            differs = np.uint8(differs | a[i] ^ b[i])
        for i in range(a.size if differs else 0):
            if a[i] != b[i] and (n == 0 or found[n - 1] != (start + i) // size + 1):
                found[n] = (start + i) // size + 1
                n += 1
    return found[:n]


@dataclass(frozen=True)
class Runs:
    """Run n has `values[n]` and covers flat C-order indices `edges[n]` up to `edges[n + 1]`."""

    shape: tuple[int, ...]
    edges: Array
    values: Array

    @classmethod
    def from_pieces(cls, shape: tuple[int, ...], pieces: Iterable[Array]) -> Runs:
        """From consecutive flat pieces of an array, which never has to exist as a whole."""
        starts, values, offset, last = [], [], 0, b""
        for piece in pieces:
            # Bytes are compared, not values: NaN then equals itself, and one compiled kernel serves every type.
            data = piece.view(np.uint8)
            data.flags.writeable = False
            found = _changes(data, piece.itemsize, piece[:1].tobytes() != last)
            starts.append(found + offset)
            values.append(piece[found])
            offset, last = offset + piece.size, piece[-1:].tobytes()
        return cls(shape, np.concatenate([*starts, [offset]]), np.concatenate(values))

    @classmethod
    def from_array(cls, array: Array) -> Runs:
        rows = max(1, _PIECE * len(array) // array.size)
        slabs = (np.ascontiguousarray(array[start : start + rows]).ravel() for start in range(0, len(array), rows))
        return cls.from_pieces(array.shape, slabs)

    def to_array(self) -> Array:
        return np.repeat(self.values, np.diff(self.edges)).reshape(self.shape)
