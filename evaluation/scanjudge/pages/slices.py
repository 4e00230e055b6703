"""Slices of volumes as inline SVG, at their true aspect ratio."""

import base64
import io
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup

from scanjudge.core.types import Array
from scanjudge.io.grid import Plane
from scanjudge.pages.charts import svg

_BLUE_WHITE_ORANGE = np.array([[43, 108, 176], [255, 255, 255], [221, 107, 32]])


def _runs(flags: Array) -> Iterable[tuple[int, int, int]]:
    """(row, start, length) of each run of true values."""
    rows, edges = np.nonzero(np.diff(flags, axis=1, prepend=False, append=False))
    return zip(rows[::2], edges[::2], edges[1::2] - edges[::2], strict=True)


def _outline(mask: Array) -> str:
    across = (f"M{x} {y}h{n}" for y, x, n in _runs(np.diff(mask, axis=0, prepend=False, append=False)))
    down = (f"M{x} {y}v{n}" for x, y, n in _runs(np.diff(mask.T, axis=0, prepend=False, append=False)))
    return "".join(across) + "".join(down)


def contours(plane: Plane, scan: Array | None = None) -> Markup:
    """Both outlines along the voxel edges, over the same slice of the `scan`, scaled to [0, 1], if there is one.

    Bit 0 of a pixel is the reference, bit 1 the prediction.
    """
    name, code, (row_mm, column_mm) = plane
    paths = [
        ("overlap", "".join(f"M{x} {y}h{n}v1h{-n}z" for y, x, n in _runs(code == 3))),
        ("outline reference", _outline(code & 1 > 0)),
        ("outline prediction", _outline(code & 2 > 0)),
    ]
    rows, columns = np.nonzero(code if code.any() else np.ones_like(code))
    ends = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) * (column_mm, row_mm)
    side = 1.25 * float((ends[1] - ends[0]).max())
    left, top = ends.mean(axis=0) - side / 2
    drawn = Markup().join(Markup('<path class="{}" d="{}"/>').format(kind, path) for kind, path in paths)
    if scan is not None:
        drawn = _image(_levels(scan, (0, 1)), *scan.shape[::-1]) + drawn
    group = Markup('<g transform="translate({:.5g} {:.5g}) scale({:.5g} {:.5g})">{}</g>')
    moved = group.format(-left, -top, column_mm, row_mm, drawn)
    return svg(side, side, name, [moved], "slice" if scan is None else "slice scan")


def grey(plane: Plane, window: Sequence[float]) -> Markup:
    """Black at the window's lower end and white at its upper."""
    return _whole(plane, _levels(plane[1], window))


def difference(plane: Plane, limit: float) -> Markup:
    """Blue at -`limit`, white at 0 and orange at `limit`."""
    channels = [np.interp(plane[1], (-limit, 0, limit), ends) for ends in _BLUE_WHITE_ORANGE.T]
    return _whole(plane, np.stack(channels, axis=-1).round().astype(np.uint8))


def _levels(values: Array, window: Sequence[float]) -> Array:
    levels: Array = np.interp(values, window, (0, 255)).round().astype(np.uint8)
    return levels


def _whole(plane: Plane, pixels: Array) -> Markup:
    name, _, (row_mm, column_mm) = plane
    width, height = pixels.shape[1] * column_mm, pixels.shape[0] * row_mm
    return svg(width, height, name, [_image(pixels, width, height)], "slice")


def _image(pixels: Array, width: float, height: float) -> Markup:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    image = Markup('<image width="{:.5g}" height="{:.5g}" preserveAspectRatio="none" href="data:image/png;base64,{}"/>')
    return image.format(width, height, base64.b64encode(file.getvalue()).decode())
