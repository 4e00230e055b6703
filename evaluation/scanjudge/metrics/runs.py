"""Run-length encoding. Label maps are mostly long runs, so checks and metrics work on the runs alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scanjudge._types import Array

_PIECE = 1 << 19


@dataclass(frozen=True)
class Runs:
    """Run n has `values[n]` and covers flat C-order indices `edges[n]` up to `edges[n + 1]`."""

    shape: tuple[int, ...]
    edges: Array
    values: Array

    @classmethod
    def from_pieces(cls, shape: tuple[int, ...], pieces: Iterable[Array]) -> Runs:
        """From consecutive flat pieces of an array, which never has to exist as a whole."""
        starts, values, offset, last = [], [], 0, None
        for piece in pieces:
            # Bits are compared, not values: NaN then equals itself and byte order does not matter.
            bits = piece.view(f"u{piece.itemsize}")
            changed = np.empty(bits.size, bool)
            changed[0] = last is None or bits[0] != last
            np.not_equal(bits[1:], bits[:-1], out=changed[1:])
            found = changed.nonzero()[0]
            starts.append(found + offset)
            values.append(piece[found])
            offset, last = offset + bits.size, bits[-1]
        return cls(shape, np.concatenate([*starts, [offset]]), np.concatenate(values))

    @classmethod
    def from_array(cls, array: Array) -> Runs:
        rows = max(1, _PIECE * len(array) // array.size)
        slabs = (np.ascontiguousarray(array[start : start + rows]).ravel() for start in range(0, len(array), rows))
        return cls.from_pieces(array.shape, slabs)

    def to_array(self) -> Array:
        return np.repeat(self.values, np.diff(self.edges)).reshape(self.shape)
