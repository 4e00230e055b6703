"""Several channels that stand for one value a voxel: grey stored as colour, and the layers of a segmentation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.grid import size_text
from scanjudge.io.header import Header

FROM_SLICER = "In Slicer, let segments overwrite each other, or export the segmentation to a labelmap and save that."


def several_channels(header: Header, what: str) -> BadFileError:
    detail = f"{header.channels} channels of {size_text(header.grid.shape[: header.grid.ndim])}"
    fix = f"Save one {what}, as a grey or palette picture." if header.channel_kind == "colour" else f"Save one {what}."
    return BadFileError(f"file has several channels where one {what} is expected", detail, fix)


def merged(pieces: Iterator[Array], header: Header, what: str) -> Iterator[Array]:
    """From pieces of whole voxels, in which the channel varies fastest."""
    alpha = None
    for piece in pieces:
        voxels = piece.reshape(-1, header.channels)
        if header.channel_kind == "layers":
            if np.count_nonzero(voxels) > np.count_nonzero(voxels.any(axis=1)):
                raise BadFileError("segments in different layers overlap", fix=FROM_SLICER)
            yield voxels.sum(axis=1).astype(header.dtype)
            continue
        if header.channels in (2, 4):  # a mask may be drawn in the alpha channel alone, so that must be even
            alpha = voxels[0, -1] if alpha is None else alpha
            if np.any(voxels[:, -1] != alpha):
                raise several_channels(header, what)
            voxels = voxels[:, :-1]
        if np.any(voxels != voxels[:, :1]):
            raise several_channels(header, what)
        yield voxels[:, 0]
