"""Run-length encoding. Label maps are mostly long runs, so checks and metrics work on the runs alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from zlib_ng import zlib_ng

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import inlined, kernel, trailing_zeros, word_at

_PIECE = 1 << 19
_BLOCK = 64
_ALWAYS_RUNS = 1 << 20


@inlined
def _difference(data: Array, word: int, size: int) -> int:
    return word_at(data, 8 * word) ^ word_at(data, 8 * word + size)


@kernel
def _changes(data: Array, size: int, at_start: bool, found: Array) -> int:
    """Lists in `found`, and counts, the elements of `size` bytes, a power of two, that differ from the one before."""
    found[0], n = 0, int(at_start)
    last, to_element = 0, trailing_zeros(size)
    # Bytes are compared eight at a time, and whole blocks of such words are ruled out first, by vector code.
    blocks = (data.size - size) // (8 * _BLOCK)
    for block in range(blocks):
        start, differs = block * _BLOCK, 0
        for i in range(_BLOCK):
            differs |= _difference(data, start + i, size)
        if not differs:
            continue
        words = 0
        for i in range(_BLOCK):
            words |= int(_difference(data, start + i, size) != 0) << i
        while words:
            word = start + trailing_zeros(words)
            words &= words - 1
            bits = _difference(data, word, size)
            while bits:
                byte = trailing_zeros(bits) >> 3
                bits &= ~(255 << 8 * byte)
                found[n] = element = (8 * word + byte >> to_element) + 1
                n += element != last
                last = element
    for i in range(8 * _BLOCK * blocks, data.size - size):
        if data[i + size] != data[i] and (i >> to_element) + 1 != last:
            found[n] = last = (i >> to_element) + 1
            n += 1
    return n


def _most_runs(voxels: int) -> int:
    """Up to this many runs, and the intervals made from them, take little memory beside the array itself."""
    return max(_ALWAYS_RUNS, voxels // 32)


@dataclass(frozen=True)
class Runs:
    """Run n has `values[n]` and covers flat C-order indices `edges[n]` up to `edges[n + 1]`.

    Noise has nearly as many runs as voxels. It has no `edges`, and a value for each voxel.
    """

    shape: tuple[int, ...]
    edges: Array | None
    values: Array

    @classmethod
    def from_pieces(
        cls, shape: tuple[int, ...], pieces: Iterable[Array], convert: Callable[[Runs], Runs] = lambda runs: runs
    ) -> Runs:
        """From consecutive flat pieces of an array, which never has to exist as a whole.

        `convert` may check and replace the values. It gets noise a part at a time, so that only its results are kept.
        The form of the result depends on the converted values alone.
        """
        pieces = iter(pieces)
        most_runs = _most_runs(math.prod(shape))
        edges, stored = _encode(pieces, most_runs)
        if stored.size <= most_runs:
            values = convert(cls(shape, edges, stored)).values
            if values is stored:
                return cls(shape, edges, values)
            differs = np.append(True, values[1:] != values[:-1])
            return cls(shape, edges[np.append(differs, True)], values[differs])
        start = convert(cls((int(edges[-1]),), edges, stored)).to_array()
        rest = (convert(cls(piece.shape, None, piece)).values for piece in pieces)
        dense = _gathered(itertools.chain([start], rest), math.prod(shape))
        edges, values = _encode(_pieces(dense), most_runs)  # a probability map is no longer noise once it is cut
        return cls(shape, edges, values) if values.size <= most_runs else cls(shape, None, dense)

    @classmethod
    def from_array(cls, array: Array, convert: Callable[[Runs], Runs] = lambda runs: runs) -> Runs:
        return cls.from_pieces(array.shape, _pieces(array), convert)

    def to_array(self) -> Array:
        flat = self.values if self.edges is None else np.repeat(self.values, np.diff(self.edges))
        return flat.reshape(self.shape)

    def encoded(self) -> tuple[Array, Array]:
        """Edges and values, also of noise, where they take 9 bytes a voxel or more."""
        return _encode(_pieces(self.values), math.inf) if self.edges is None else (self.edges, self.values)

    def count(self, chosen: Array) -> int:
        """The voxels of the runs for which `chosen` is true."""
        return int(np.count_nonzero(chosen) if self.edges is None else (self.edges[1:] - self.edges[:-1]) @ chosen)

    def checksum(self, start: int = 0) -> int:
        """A CRC of whole-numbered values, whatever their type."""
        stored = [self.values] if self.edges is None else [self.edges, self.values]
        for array in (np.array(self.shape), *stored):
            for piece in _pieces(array):
                start = zlib_ng.crc32(piece.astype("<i8", copy=False).data, start)
        return start

    def among(self, labels: Sequence[int]) -> Runs:
        """True where the value is one of `labels`."""
        return replace(self, values=_gathered((is_among(v, labels) for v in _pieces(self.values)), self.values.size))

    def only_where(self, keep: Runs) -> Runs:
        """With 0 wherever the boolean `keep`, of the same shape, is false."""
        if self.edges is None or keep.edges is None:
            return Runs(self.shape, None, (self.to_array() * keep.to_array()).ravel())
        edges = np.sort(np.concatenate([self.edges, keep.edges]), kind="stable")
        edges = edges[np.diff(edges, prepend=-1) > 0]
        mine, theirs = (side.searchsorted(edges[:-1], side="right") - 1 for side in (self.edges, keep.edges))
        return Runs(self.shape, edges, self.values[mine] * keep.values[theirs])


def read_only(array: Array) -> Array:
    """Locks the array and the one whose memory it views, so that no view of it can be unlocked."""
    for locked in (array, array.base):
        if isinstance(locked, np.ndarray):
            locked.setflags(write=False)
    return array


def as_labels(values: Array) -> Array:
    """Whole, non-negative values in the smallest type that holds them."""
    highest = int(values.max())
    return values.astype(np.min_scalar_type(highest) if highest < 2**32 else np.int64, copy=False)


def is_among(values: Array, labels: Sequence[int] | Array) -> Array:
    """`np.isin`, which is slow for a few labels."""
    if 0 < len(labels) < 8:
        inside: Array = reduce(np.logical_or, (values == int(label) for label in labels))
        return inside
    return np.isin(values, labels)


def _pieces(array: Array) -> Iterator[Array]:
    rows = max(1, _PIECE * len(array) // array.size)
    return (np.ascontiguousarray(array[start : start + rows]).ravel() for start in range(0, len(array), rows))


def _gathered(pieces: Iterable[Array], size: int) -> Array:
    """As `np.concatenate`, without ever holding all the pieces."""
    whole, filled = np.empty(size, bool), 0
    for piece in pieces:
        whole = whole.astype(np.promote_types(whole.dtype, piece.dtype), copy=False)
        whole[filled : filled + piece.size] = piece
        filled += piece.size
    return whole


def _encode(pieces: Iterator[Array], most_runs: float) -> tuple[Array, Array]:
    """Edges and values. Once there are more than `most_runs`, the remaining pieces are left unread."""
    starts, values = [], []
    offset = count = 0
    last = b""
    room = np.empty(0, np.int64)  # used again, since fresh memory costs more than the search
    for piece in pieces:
        # Bytes are compared, not values: NaN then equals itself, and one compiled kernel serves every type.
        room = room if room.size > piece.size else np.empty(max(piece.size, _PIECE) + 1, np.int64)
        if changes := _changes(piece.view(np.uint8), piece.itemsize, piece[:1].tobytes() != last, room):
            starts.append(room[:changes] + offset)
            values.append(piece.take(room[:changes]))
            count += changes
        offset += piece.size
        last = piece[-1:].tobytes()
        if count > most_runs:
            break
    return np.concatenate([*starts, [offset]]), np.concatenate(values)
