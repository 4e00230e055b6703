"""Opens an image by its content, checks its declared size, and streams exactly that many voxels.

General readers fill a cut-off file with zeros, follow a header to another file, or allocate whatever
a header declares. None of that is acceptable for files that strangers upload, hence this module.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Array
from scanjudge.io import channels, metaimage, nifti, nrrd, pictures, streams
from scanjudge.io.grid import size_text
from scanjudge.io.header import RESAVE, Header
from scanjudge.io.source import Source
from scanjudge.io.streams import Reader

MAX_AXIS = 260_000  # a coordinate must fit the 18 bits that masks give it
_MAX_PADDING = 512
_MAX_PICTURE_BYTES = 1 << 31


@dataclass(frozen=True)
class Image:
    """An open image. Its voxels can be read once, by either method."""

    header: Header
    _reader: Reader

    def pieces(self) -> Iterator[Array]:
        """The stored values in file order, unscaled, a few at a time."""
        header = self.header
        together = header.channels if header.interleaved else 1  # a piece never splits a voxel's values
        itemsize = header.dtype.itemsize * together
        expected, found, carry = header.nbytes, 0, b""
        for chunk in header.decode(self._reader) if header.decode else self._reader:
            wanted = max(expected - found, 0)
            found += len(chunk)
            if found > expected + _MAX_PADDING or chunk[wanted:].strip(b"\0\r\n"):
                raise BadFileError(
                    "file holds more data than its header declares", f"expected {expected} bytes", RESAVE
                )
            data = carry + chunk[:wanted]
            whole = len(data) // itemsize
            carry = data[whole * itemsize :]
            if whole:
                yield np.frombuffer(data, header.dtype, whole * together)
        if found < expected:
            raise streams.truncated(f"expected {expected} bytes of voxels, found {found}")

    def stored(self) -> Array:
        """The unscaled values as (channel, i, j, k)."""
        header = self.header
        flat, filled = np.empty(header.values, header.dtype.newbyteorder("=")), 0
        for piece in self.pieces():
            flat[filled : filled + piece.size] = piece
            filled += piece.size
        if header.interleaved:
            return flat.reshape(*header.grid.shape[::-1], header.channels).T
        return flat.reshape(header.channels, *header.grid.shape[::-1]).transpose(0, 3, 2, 1)

    def scaled(self, values: Array, dtype: type[np.floating] = np.float32) -> Array:
        """Stored values as the header means them. Without scaling they keep their type."""
        if (self.header.slope, self.header.intercept) == (1, 0):
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            result = values.astype(dtype)
            result *= self.header.slope
            result += self.header.intercept
        return result

    def require_one_channel(self, what: str) -> None:
        if self.header.channels != 1:
            raise channels.several_channels(self.header, what)

    def one_channel(self, what: str) -> Image:
        """This image with one value a voxel: grey stored as colour, and Slicer's layers, are merged while read."""
        header = self.header
        if header.channels == 1:
            return self
        if header.channel_kind == "values":
            raise channels.several_channels(header, what)
        merged = Reader(piece.tobytes() for piece in channels.merged(self.pieces(), header, what))
        return Image(replace(header, channels=1, decode=None), merged)


@contextmanager
def open_image(source: Source, limits: Limits = DEFAULT_LIMITS) -> Iterator[Image]:
    with source.open() as reader:
        capacity = source.size
        if not capacity:
            raise BadFileError("file is empty", fix=streams.AGAIN)
        if reader.peek(2) == streams.GZIP_MAGIC:
            reader, capacity = Reader(streams.gunzip(reader)), capacity * streams.MAX_DEFLATE_RATIO
        header = _parse(reader, capacity)
        if header.values > limits.max_voxels or max(header.grid.shape) > MAX_AXIS:
            detail = f"{size_text(header.grid.shape)}; at most {limits.max_voxels} voxels, {MAX_AXIS} on an axis"
            raise LimitError("header declares more voxels than the limit", detail, "Check the image's size.")
        if header.decode is streams.gunzip:
            capacity *= streams.MAX_DEFLATE_RATIO
        if header.decode in (None, streams.gunzip) and header.nbytes > capacity:
            detail = f"its header declares {header.nbytes} bytes of voxels, and the file has {source.size} bytes"
            raise streams.truncated(detail)
        yield Image(header, reader)


def read_header(source: Source, limits: Limits = DEFAULT_LIMITS) -> Header:
    with open_image(source, limits) as image:
        return image.header


def _parse(reader: Reader, capacity: int) -> Header:
    start = reader.peek(1024)
    for module in (nifti, nrrd):
        if module.recognises(start):
            header: Header = module.parse(reader)
            return header
    if pictures.recognises(start):
        if capacity > _MAX_PICTURE_BYTES:
            raise LimitError("picture file is too large", f"at most {_MAX_PICTURE_BYTES} bytes", "Use .nii.gz or .mha.")
        return pictures.parse(reader)
    if metaimage.recognises(start):
        return metaimage.parse(reader)
    if start.startswith(b"version https://git-lfs"):
        raise BadFileError("file is a Git LFS pointer, not the image", fix="Run `git lfs pull` and send the real file.")
    raise BadFileError("file is not a NIfTI, MetaImage, NRRD, PNG or TIFF image", fix=RESAVE)
