"""PNG and TIFF, through Pillow and tifffile. They have no orientation, and only a TIFF may state a spacing."""

from __future__ import annotations

import io
import logging
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, raise_if_machine_fault
from scanjudge.core.types import Array
from scanjudge.io.calibration import calibrated
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header, bad_header, spatial_shape, unsupported_type
from scanjudge.io.streams import CHUNK, Reader, damaged

_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type; a palette's indices are the labels
# None, CCITT's three, LZW, deflate (twice), PackBits, LZMA, zstd (twice)
_LOSSLESS_TIFF = {1, 2, 3, 4, 5, 8, 32946, 32773, 34925, 34926, 50000}
_MAX_SHARING = 1000  # empty tiles may share their bytes
_VISIBLE_STEP = 8
_MAX_TILE_PIXELS = 1 << 26  # unless the picture itself is larger


def recognises(start: bytes) -> bool:
    return start.startswith((_PNG, *_TIFF))


def parse(reader: Reader) -> Header:
    """A TIFF's directory may lie anywhere, so that file is read whole. The header's `decode` yields the pixels."""
    with _library_errors():
        return _parse_png(reader) if reader.peek(len(_PNG)) == _PNG else _parse_tiff(b"".join(reader))


class _Complaints(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        raise damaged("the TIFF's structure is broken")


@contextmanager
def _library_errors() -> Iterator[None]:
    """These libraries raise almost any type on a damaged file, and tifffile only logs some damage."""
    logger, handler = logging.getLogger("tifffile"), _Complaints(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        raise_if_machine_fault(error)
        if isinstance(error, BadFileError):
            raise
        raise damaged("the picture is truncated or does not decode") from error
    finally:
        logger.removeHandler(handler)


def _header(sizes: list[int], dtype: np.dtype, samples: int, load: Callable[[], Array], name: str) -> Header:
    """`samples` values make a pixel, and `load` gives them last."""

    def decode(_: Reader) -> Iterator[bytes]:
        with _library_errors():
            pixels = load().ravel()
        step = CHUNK // dtype.itemsize
        for start in range(0, pixels.size, step):
            yield pixels[start : start + step].astype(dtype, copy=False).tobytes()

    shape, ndim, planes = spatial_shape(sizes)
    is_colour = 1 < samples <= 4 and planes == 1
    return Header(
        Grid(shape, ndim),
        dtype,
        samples * planes,
        interleaved=samples > 1,
        format=name,
        decode=decode,
        channel_kind="colour" if is_colour else "values",
    )


def _check_palette(indices: Array, palette: Array) -> None:
    """A palette's indices are the labels, and its colours (index, red green blue) only make them visible.

    But a grey picture may have been given a palette by a writer that numbers the greys as it likes. So greys must
    equal their indices, or rise with them from black in steps that can be seen.
    """
    if not palette.any() or np.any(palette != palette[:, :1]):
        return
    used = np.flatnonzero(np.bincount(indices.ravel())[: len(palette)])
    greys = palette[used, 0].astype(np.int64)
    rising = np.all(np.diff(greys) >= _VISIBLE_STEP) and np.array_equal(used == 0, greys == 0)
    if not rising and not np.array_equal(used, greys):
        detail = ", ".join(f"index {index} is grey {grey}" for index, grey in zip(used[:4], greys[:4], strict=True))
        raise BadFileError("the palette's greys disagree with its indices", detail, "Save it as a grey picture.")


def _parse_png(reader: Reader) -> Header:
    from PIL.PngImagePlugin import PngImageFile

    data = reader.peek(26)
    width, height, depth, colour = struct.unpack_from(">IIBB", data, 16)
    if data[12:16] != b"IHDR" or (colour != 3 and depth in (2, 4)) or (colour != 0 and depth == 16):
        raise bad_header("a PNG should have 8 bits a channel, or be 1-bit or 16-bit grey")

    def load() -> Array:
        whole = b"".join(reader)
        PngImageFile(io.BytesIO(whole)).verify()  # decoding alone skips the checksums
        picture = PngImageFile(io.BytesIO(whole))
        if picture.size != (width, height):
            raise bad_header("the PNG states two sizes")
        pixels = np.asarray(picture)
        if picture.mode == "P":
            _check_palette(pixels, np.reshape(picture.getpalette() or [], (-1, 3)))
        return pixels

    return _header([width, height], np.dtype("u2" if depth == 16 else "u1"), _PNG_CHANNELS[colour], load, "png")


def _parse_tiff(data: bytes) -> Header:
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(data), is_ome=False)  # OME metadata can name other files
    main, *others = file.series
    first = main.keyframe
    stacks = [main, *(series for series in others if not _is_reduced(series.keyframe, first))]
    if any(stack.keyframe.shape != first.shape or stack.dtype != main.dtype for stack in stacks):
        raise bad_header("the TIFF holds several images of different sizes")
    if main.dtype.kind not in "biuf":
        raise unsupported_type("complex TIFF")
    for stack in stacks:
        _check_pieces(stack, len(data))
    shape = list(main.shape) if len(stacks) == 1 else [sum(len(stack.pages) for stack in stacks), *first.shape]
    # tifffile itself stores a volume of three slices as a picture's three planes.
    planar = main.axes == "SYX" and len(stacks) == 1 and not file.is_shaped
    samples = shape.pop(0) if planar else shape.pop() if main.axes.endswith("S") else 1
    sizes = shape[:-3:-1] + [size for size in shape[-3::-1] if size > 1]

    def load() -> Array:
        for stack in stacks:
            if stack.keyframe.compression == tifffile.COMPRESSION.LZW:
                _check_lzw(stack, data)
        arrays = [stack.asarray(maxworkers=1).ravel() for stack in stacks]
        pixels = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        if first.photometric == tifffile.PHOTOMETRIC.PALETTE and first.colormap is not None:
            _check_palette(pixels, first.colormap.T >> 8)
        return pixels.reshape(samples, -1).T if planar else pixels

    dtype = np.dtype("u1") if main.dtype.kind == "b" else main.dtype.newbyteorder("=")
    lossless = all(stack.keyframe.compression in _LOSSLESS_TIFF for stack in stacks)
    header = _header(sizes, dtype, samples, load, "tiff")
    return replace(header, grid=calibrated(header.grid, file), may_be_lossy=not lossless)


def _is_reduced(page: Any, full: Any) -> bool:
    """Whether a page is a thumbnail or a pyramid's level. Not every writer marks those."""
    scale = page.imagewidth / full.imagewidth
    return bool(page.is_reduced or (scale < 0.6 and abs(page.imagelength - scale * full.imagelength) <= 2))


def _check_lzw(series: Any, data: bytes) -> None:
    from scanjudge.io import lzw

    for page in series.pages:
        for at, size in zip(page.dataoffsets, page.databytecounts, strict=True):
            if not lzw.is_safe(np.frombuffer(data, np.uint8, size, at)):
                raise damaged("the picture's LZW data does not decode")


def _check_pieces(series: Any, file_size: int) -> None:
    """tifffile fills an absent strip or tile with zeros, and allocates whatever size of tile is declared."""
    first = series.keyframe
    if math.prod(first.chunks) > max(first.size, _MAX_TILE_PIXELS):
        raise bad_header("the TIFF's tiles are far larger than the picture")
    if sum(sum(page.databytecounts) for page in series.pages) > _MAX_SHARING * file_size:
        raise bad_header("the TIFF's strips or tiles overlap")
    for page in series.pages:
        pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        is_present = all(at and size and at + size <= file_size for at, size in pieces)
        if len(pieces) < math.prod(first.chunked) or not is_present:
            raise damaged("the picture is truncated or does not decode")
