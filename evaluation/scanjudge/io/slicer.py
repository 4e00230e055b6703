"""What 3D Slicer adds to the NRRD header of a segmentation: segments, layers, and the grid that it was cut from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.io.channels import FROM_SLICER
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid
from scanjudge.io.header import Header, Segment, bad_header, integers, numbers


def with_segments(header: Header, pairs: Mapping[str, str]) -> Header:
    """`pairs` are the header's `key:=value` lines. Any other NRRD file is left as it is."""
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


def _segment(pairs: Mapping[str, str], n: int) -> Segment:
    # Before Slicer 4.11 each segment was a layer of ones, and the header did not say so.
    (value,) = integers(pairs.get(f"Segment{n}_LabelValue", "1"), 1, "a segment's LabelValue")
    return Segment(pairs.get(f"Segment{n}_Name", ""), value)


def _uncropped(grid: Grid, pairs: Mapping[str, str]) -> Grid | None:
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
