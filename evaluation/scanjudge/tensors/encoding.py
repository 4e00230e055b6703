"""Runs from arrays whose axes are (i, j, k), as nibabel and MONAI have them, without transposing them in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel
from scanjudge.metrics.geometry.runs import Runs

_BLOCK_VOXELS = 1 << 17  # what stays in the CPU's cache
_PACKED_AT_ONCE = 1 << 13  # voxels, whose bits stay in its innermost one
_FEW_RUNS = 1 << 20  # with more, `Runs` decides whether they are noise
_VOXELS_PER_STRETCH = 16  # with fewer, finding the stretches gains nothing


@dataclass(frozen=True)
class Stretches:
    """The voxels in a file's order, cut wherever any channel changes. In noise, each voxel is a stretch."""

    shape_kji: tuple[int, ...]
    channels: Array
    starts: Array | None = None
    places: Array | None = None  # of those voxels in a flattened channel
    bits: Array | None = None  # the channels, eight to a byte, if they are masks

    @classmethod
    def of(cls, channels_ijk: Array) -> Self:
        shape_kji = channels_ijk.shape[:0:-1]
        channels = channels_ijk
        if abs(channels.strides[1]) < abs(channels.strides[-1]):  # in a file's order already
            channels = channels.reshape(len(channels), -1, order="F")
        bits = _as_bits(channels)
        places = _changes(channels.view(f"u{channels.itemsize}") if bits is None else bits)
        if places is None:
            return cls(shape_kji, channels)
        starts = np.ravel_multi_index(np.unravel_index(places, channels.shape[1:]), channels.shape[1:], order="F")
        order = np.argsort(starts)
        return cls(shape_kji, channels, starts[order], places[order], bits)

    def values(self, n: int, convert: Callable[[Runs], Runs]) -> Array:
        """The value of the channel n in each stretch."""
        if self.starts is None or self.places is None:
            return Runs.from_array(self.channels[n].T, convert).to_array().ravel()
        edges = np.append(self.starts, math.prod(self.shape_kji))
        return convert(Runs(self.shape_kji, edges, self.channels[n].take(self.places))).values

    def masks(self) -> Array | None:
        """Every channel's value in each stretch, at once. None in noise, or if any value is neither 0 nor 1."""
        if self.places is None or self.bits is None:
            return None
        bytes_found = self.bits.reshape(len(self.bits), -1).take(self.places, axis=1)
        return np.array([bytes_found[n // 8] & (1 << n % 8) != 0 for n in range(len(self.channels))])

    def runs(self, of_stretches: Runs) -> Runs:
        """From a value for each stretch, in the form that reading a file gives, on which a reference's digest rests."""
        edges, values = of_stretches.edges, of_stretches.values
        if self.starts is not None:
            edges, values = of_stretches.encoded()
            edges = np.append(self.starts, math.prod(self.shape_kji))[edges]
        runs = Runs(self.shape_kji, edges, values)
        if edges is None or values.size > _FEW_RUNS:
            runs = Runs.from_array(runs.to_array())
        return replace(of_stretches, shape=runs.shape, edges=runs.edges, values=runs.values)


@kernel
def _pack(channels: Array, one: Array, bits: Array) -> bool:
    """Sets a bit for each value that is `one[0]`. Stops, with False, at any that is neither that nor 0."""
    inside, voxels = one[0], channels.shape[1]
    for first in range(0, voxels, _PACKED_AT_ONCE):
        end = min(first + _PACKED_AT_ONCE, voxels)
        for n in range(len(channels)):
            bit, has_others = np.uint8(1 << (n & 7)), False
            for voxel in range(np.uint64(first), np.uint64(end)):  # spares the checks for negative indices
                value = channels[n, voxel]
                bits[n >> 3, voxel] |= bit * (value != 0)
                has_others |= (value != 0) & (value != inside)
            if has_others:
                return False
    return True


def _as_bits(channels: Array) -> Array | None:
    """Several masks, eight to a byte, so that they are read only once. None if a value is neither 0 nor 1."""
    if len(channels) == 1 or not (channels.flags.c_contiguous and channels.flags.aligned):
        return None
    unsigned = f"u{channels.itemsize}"
    flat = channels.reshape(len(channels), -1).view(unsigned)
    bits = np.zeros((math.ceil(len(flat) / 8), flat.shape[1]), np.uint8)
    are_masks = _pack(flat, np.ones(1, channels.dtype).view(unsigned), bits)
    return bits.reshape(-1, *channels.shape[1:]) if are_masks else None


def _changes(channels: Array) -> Array | None:
    """The flat places of the voxels that differ from the one before, if i varies fastest. None if they are too many."""
    plane = channels[0, 0].size
    most = max(_FEW_RUNS, channels[0].size // _VOXELS_PER_STRETCH)
    row_starts = channels[:, 0].reshape(len(channels), -1, order="F")
    row_ends = channels[:, -1].reshape(len(channels), -1, order="F")
    is_new = np.append(True, np.any(row_starts[:, 1:] != row_ends[:, :-1], axis=0))
    changes = [np.flatnonzero(is_new.reshape(channels.shape[2:], order="F"))]
    found = changes[0].size
    thickness = max(1, _BLOCK_VOXELS // plane)
    for first in range(0, channels.shape[1] - 1, thickness):
        block, *others = channels[:, first : first + thickness + 1]
        differs = block[1:] != block[:-1]
        for block in others:
            differs |= block[1:] != block[:-1]
        changes.append(np.flatnonzero(differs) + (first + 1) * plane)
        found += changes[-1].size
        if found > most:
            return None
    return np.concatenate(changes)
