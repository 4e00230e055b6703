"""PNG and TIFF, through Pillow and tifffile. They carry no geometry that can be relied on."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header, bad_header, spatial_shape
from scanjudge.io.streams import Reader, damaged

_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type; a palette's indices are the labels
_LOSSY_TIFF = {6, 7, 34892, 50001}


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
    except (BadFileError, MemoryError):
        raise
    except Exception as error:
        raise damaged("the picture is truncated or does not decode") from error
    finally:
        logger.removeHandler(handler)


def _header(sizes: list[int], dtype: np.dtype[Any], channels: int, interleaved: bool, load: Any, name: str) -> Header:
    def decode(_: Reader) -> Iterator[bytes]:
        with _library_errors():
            pixels: Array = load()
        yield pixels.astype(dtype, copy=False).tobytes()

    shape, ndim, planes = spatial_shape(sizes)
    return Header(Grid(shape, ndim), dtype, channels * planes, interleaved, format=name, decode=decode)


def _parse_png(reader: Reader) -> Header:
    from PIL.PngImagePlugin import PngImageFile

    data = reader.peek(26)
    width, height, depth, colour = int.from_bytes(data[16:20]), int.from_bytes(data[20:24]), data[24], data[25]
    if data[12:16] != b"IHDR" or (colour != 3 and depth in (2, 4)) or (colour != 0 and depth == 16):
        raise bad_header("a PNG should have 8 bits a channel, or be 1-bit or 16-bit grey")

    def load() -> Array:
        whole = b"".join(reader)
        PngImageFile(io.BytesIO(whole)).verify()  # decoding alone skips the checksums
        picture = PngImageFile(io.BytesIO(whole))
        if picture.size != (width, height):
            raise bad_header("the PNG states two sizes")
        return np.asarray(picture)

    return _header([width, height], np.dtype("u2" if depth == 16 else "u1"), _PNG_CHANNELS[colour], True, load, "png")


def _parse_tiff(data: bytes) -> Header:
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(data), is_ome=False)  # OME metadata can name other files
    pages = [page for page in file.pages if not getattr(page, "is_reduced", False)]
    series = file.series[0]
    first = series.keyframe
    if len(file.series) > 1 and any(page.shape != first.shape or page.dtype != first.dtype for page in pages):
        raise bad_header("the TIFF holds several images of different sizes")
    if first.compression in _LOSSY_TIFF or series.dtype.kind not in "biuf":
        raise BadFileError("voxel type is not supported", "lossy or complex TIFF", "Save it without lossy compression.")
    if any(
        at + size > len(data) or not size
        for p in pages
        for at, size in zip(p.dataoffsets, p.databytecounts, strict=True)
    ):
        raise damaged("the picture is truncated or does not decode")
    shape = list(series.shape) if len(file.series) == 1 else [len(pages), *first.shape]
    interleaved = series.axes.endswith("S")
    channels = shape.pop() if interleaved else 1
    sizes = shape[:-3:-1] + [size for size in shape[-3::-1] if size > 1]

    def load() -> Array:
        if first.compression in tifffile.TIFF.DECOMPRESSORS and first.compression != tifffile.COMPRESSION.LZW:
            return np.stack([part.asarray(maxworkers=1) for part in file.series])
        # tifffile needs the large imagecodecs package for LZW, which Pillow decodes too.
        from PIL import ImageSequence
        from PIL.TiffImagePlugin import TiffImageFile

        return np.stack([np.asarray(page) for page in ImageSequence.Iterator(TiffImageFile(io.BytesIO(data)))])

    dtype = np.dtype("u1") if series.dtype.kind == "b" else series.dtype.newbyteorder("=")
    return _header(sizes, dtype, channels, interleaved, load, "tiff")
