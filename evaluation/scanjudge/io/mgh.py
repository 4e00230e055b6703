"""FreeSurfer's .mgz and .mgh, whose header nibabel reads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from scanjudge.io.grid import Grid
from scanjudge.io.header import Header, spatial_shape, too_much_data, unsupported_type
from scanjudge.io.streams import Reader, truncated

_HEADER_BYTES = 284
_MAX_FOOTER_BYTES = 1 << 24  # scan parameters, the command history and a colour table


def recognises(start: bytes) -> bool:
    return start.startswith(b"\0\0\0\1\0")  # version 1, then a size; both big-endian


def parse(reader: Reader) -> Header:
    from nibabel.freesurfer import mghformat

    data = reader.read(_HEADER_BYTES)
    if len(data) < _HEADER_BYTES:
        raise truncated("it ends inside the header")
    stated = np.frombuffer(data, mghformat.header_dtype, 1)[0]
    fields: Any = mghformat.MGHHeader(stated.tobytes(), check=False)
    try:
        dtype = np.dtype(fields.get_data_dtype())
    except KeyError:
        raise unsupported_type(f"MGH code {stated['type']}") from None
    shape, ndim, channels = spatial_shape(stated["dims"].tolist())
    with np.errstate(all="ignore"):
        affine = fields.get_affine().astype(np.float64)
        grid = Grid.placed(shape, ndim, affine[:3, :3], affine[:3, 3]) if stated["goodRASFlag"] > 0 else Grid(shape)
    header = Header(grid, dtype, channels, format="mgh")

    def without_footer(chunks: Reader) -> Iterator[bytes]:
        left = header.nbytes
        for chunk in chunks:  # to the end, where gzip keeps its checksum
            yield chunk[: max(left, 0)]
            left -= len(chunk)
            if left < -_MAX_FOOTER_BYTES:
                raise too_much_data(header.nbytes)

    return replace(header, decode=without_footer)
