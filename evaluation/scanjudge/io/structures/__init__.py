"""DICOM SEG and RTSTRUCT files, as named masks on a given grid. pydicom is imported when the first one is read."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.io.dicom import RTSTRUCT, holds_structures, sop_class_of
from scanjudge.io.grid import Grid
from scanjudge.io.images import check_limits
from scanjudge.io.source import Source
from scanjudge.io.structures.base import Structure, StructureSet

__all__ = ["Structure", "StructureSet", "covering", "holds_structures", "read_structures"]

_MAX_HEADER_BYTES = 1 << 28  # of all but pixels
_MAX_KEPT_BYTES = 1 << 27


def read_structures(source: Source, limits: Limits = DEFAULT_LIMITS) -> StructureSet:
    """Decodes no pixel and draws no contour yet. No name that it shows, and no error, tells who the patient is."""
    is_rtstruct = sop_class_of(source) == RTSTRUCT
    max_bytes = _MAX_HEADER_BYTES if is_rtstruct else _MAX_HEADER_BYTES + 2 * limits.max_voxels
    data = source.read_bytes(max_bytes)
    parse = _parsed_lately if len(data) <= _MAX_KEPT_BYTES else _parsed
    return parse(data, is_rtstruct, max_bytes, limits)


def _parsed(data: bytes, is_rtstruct: bool, max_bytes: int, limits: Limits) -> StructureSet:
    from scanjudge.io.structures import datasets, rtstruct, seg

    with datasets.opened(data, max_bytes) as dataset:
        return rtstruct.parse(dataset) if is_rtstruct else seg.parse(dataset, limits)


_parsed_lately = lru_cache(maxsize=2)(_parsed)  # a case's two files are each asked for several times


def covering(grids: Sequence[Grid], limits: Limits = DEFAULT_LIMITS) -> Grid:
    """The smallest window of the first grid's lattice that holds them all."""
    first = grids[0]
    corners = np.array(list(itertools.product((0, 1), repeat=3)))
    ends_mm = [grid.point_at(corner) for grid in grids for corner in corners * np.subtract(grid.shape, 1)]
    ends = np.rint([first.index_of(end) for end in ends_mm])
    i, j, k = (int(size) for size in np.ptp(ends, axis=0) + 1)
    whole = first.window(ends.min(axis=0), (i, j, k))
    check_limits(whole, 1, limits)
    return whole
