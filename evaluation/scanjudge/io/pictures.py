"""PNG and TIFF, through Pillow and tifffile. They have no orientation, and only a TIFF may state a spacing."""

from __future__ import annotations

import io
import logging
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.header import MILLIMETRES_PER, Header, bad_header, spatial_shape, unsupported_type
from scanjudge.io.streams import CHUNK, Reader, damaged, refusing

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type; a palette's indices are the labels
# None, CCITT's three, LZW, deflate (twice), PackBits, LZMA, zstd (twice)
_LOSSLESS_TIFF = {1, 2, 3, 4, 5, 8, 32946, 32773, 34925, 34926, 50000}
_MAX_SHARING = 1000  # empty tiles may share their bytes
_VISIBLE_STEP = 8
_MAX_TILE_PIXELS = 1 << 26  # unless the picture itself is larger
_INCH_MM = 25.4
# ImageJ escapes the micro sign. No unit at all means pixels here.
_UNITS_MM = MILLIMETRES_PER | {"": math.nan, "\\u00b5m": 1e-3, "inch": _INCH_MM, "in": _INCH_MM}
_UNITS_MM |= dict.fromkeys(("m", "meter", "metre"), 1e3)
_TAG_UNITS_MM = {2: _INCH_MM, 3: 10.0, 4: 1.0, 5: 1e-3}  # by ResolutionUnit
# What writers put for a picture of unknown scale: 1 an inch, a centimetre or a millimetre, or a screen's or printer's.
_DEFAULT_DPI = (1, 2.54, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 600, 1200)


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
    """tifffile only logs some damage."""
    logger, handler = logging.getLogger("tifffile"), _Complaints(logging.WARNING)
    logger.addHandler(handler)
    try:
        with refusing(damaged("the picture is truncated or does not decode")):
            yield
    finally:
        logger.removeHandler(handler)


def _header(sizes: list[int], dtype: np.dtype, samples: int, load: Callable[[], Array]) -> Header:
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

    return _header([width, height], np.dtype("u2" if depth == 16 else "u1"), _PNG_CHANNELS[colour], load)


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
    header = _header(sizes, dtype, samples, load)
    return replace(header, grid=_calibrated(header.grid, file), may_be_lossy=not lossless)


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


def _calibrated(grid: Grid, file: TiffFile) -> Grid:
    """`grid` with the file's spacing, if it states one along every axis that has more than one pixel."""
    page = file.pages.first
    steps_mm = _steps_from_ome(page.description) if page.is_ome else _steps_from_imagej(file) or _steps_from_tags(page)
    if grid.shape[0] == 1 and grid.shape[2] > 1:  # an array of (rows, columns, 1)
        steps_mm = [math.nan, *steps_mm[:2]]
    is_stated = [1e-9 < step < 1e6 for step in steps_mm]
    if not all(stated or size == 1 for stated, size in zip(is_stated, grid.shape, strict=True)):
        return grid
    x, y, z = np.where(is_stated, steps_mm, 1.0).tolist()
    return replace(grid, spacing_mm=(x, y, z if grid.ndim == 3 else 1.0), is_calibrated=any(is_stated))


def _length_mm(size: object, unit: object) -> float:
    """NaN unless `size` is a number and `unit` a length."""
    with suppress(KeyError, ValueError):
        return float(str(size)) * _UNITS_MM[str(unit).lower().removesuffix("s")]
    return math.nan


def _pixel_sizes(page: TiffPage) -> list[float]:
    """Along x and y, in the unit of the resolution."""
    ratios = [page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    return [length / pixels if pixels else math.nan for pixels, length in ratios]


def _steps_from_ome(description: str) -> list[float]:
    from xml.etree import ElementTree

    pixels = ElementTree.fromstring(description).find(".//{*}Pixels")
    facts = {} if pixels is None else pixels.attrib
    return [_length_mm(facts.get(f"PhysicalSize{axis}"), facts.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XYZ"]


def _steps_from_imagej(file: TiffFile) -> list[float] | None:
    """ImageJ leaves out a depth of 1. tifffile, unless told to write for ImageJ, keeps the same entries as JSON."""
    page = file.pages.first
    has_resolution = page.tags.valueof("ResolutionUnit") in _TAG_UNITS_MM
    facts = file.imagej_metadata or (file.shaped_metadata[0] if file.shaped_metadata and has_resolution else {})
    if "unit" not in facts:
        return None
    sizes = [*_pixel_sizes(page), facts.get("spacing", 1)]
    units = [facts.get(name, facts["unit"]) for name in ("unit", "yunit", "zunit")]
    steps_mm = list(map(_length_mm, sizes, units))
    return None if facts["unit"] == "inch" and _is_default(*steps_mm[:2]) else steps_mm


def _steps_from_tags(page: TiffPage) -> list[float]:
    """They give no depth."""
    unit_mm = _TAG_UNITS_MM.get(page.tags.valueof("ResolutionUnit"), math.nan)
    x, y = (size * unit_mm for size in _pixel_sizes(page))
    return [math.nan] * 3 if _is_default(x, y) else [x, y, math.nan]


def _is_default(*steps_mm: float) -> bool:
    return any(all(math.isclose(step * dpi, _INCH_MM, rel_tol=1e-3) for step in steps_mm) for dpi in _DEFAULT_DPI)
