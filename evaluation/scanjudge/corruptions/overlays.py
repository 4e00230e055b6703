"""What lies over a picture: black corners, stains, bubbles and writing."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from scanjudge.core.errors import ChallengeError
from scanjudge.core.types import Array
from scanjudge.corruptions.levels import SIDE
from scanjudge.features.weights import Published, UnavailableError, WeightStore

Stains = Mapping[int, Array]  # side -> ten masks
INKS = Published(
    "inks.npz",
    url="https://raw.githubusercontent.com/francescodisalvo05/medmnistc-api/"
    "8acfd2710c6e0e8b2745be8b1fa1c17b94b8f8a7/medmnistc/assets/inks.npz",
    sha256="76a895e8f4ba6f98cc13fffd6060e1b2ef037e7baee6c5393732346a40eecf0f",
)
_MARGIN = 10
_RIM_OPACITY = 130
_INNER_OPACITY = 100
_SMALLEST_SCALE = 14  # percent
_PEN_ROW = 7
_PEN_COLUMN = 2


def load_stains(weights: str | Path | None, offline: bool) -> Stains:
    """Other masks than the published ones would give another benchmark, so they are refused."""
    try:
        file = WeightStore(Path(weights) if weights else None, offline).get(INKS)
    except UnavailableError as error:
        raise UnavailableError(
            f"The stains of BloodMNIST and PathMNIST, {INKS.name}, are not available ({error.reason}). Download "
            f"{INKS.url} into a folder DIR, and pass --weights DIR (in Python, weights=DIR)."
        ) from None
    if file.sha256 != INKS.sha256:
        raise ChallengeError(f"{file.path} is not the published file of stains. Download {INKS.url} again.")
    with np.load(file.path) as masks:
        return {24: masks["3"].astype(bool), 32: masks["4"].astype(bool)}


def black_corner(image: Array, factor: float) -> Array:
    squares = (np.arange(SIDE, dtype=np.int32) - SIDE // 2) ** 2
    is_inside = squares[:, None] + squares <= int(SIDE // 2 * factor) ** 2
    return np.asarray(image * is_inside.repeat(image.shape[2]).reshape(image.shape))


def stain_deposit(image: Array, stream: Random, stains: Stains, max_marks: int, mask_size: int) -> Array:
    stained = image.copy()
    for _ in range(stream.randint(1, max_marks) if max_marks > 1 else 1):
        mask = stains[mask_size][stream.randint(0, 9)]
        left = stream.randint(_MARGIN, SIDE - _MARGIN - mask_size)
        top = stream.randint(_MARGIN, SIDE - _MARGIN - mask_size)
        stained[top : top + mask_size, left : left + mask_size][mask] = 0
    return stained


def bubble(image: Array, stream: Random, max_radius: int, max_bubbles: int) -> Array:
    layer = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(layer)
    for _ in range(stream.randint(7, max_bubbles)):
        radius = stream.randint(3, max_radius)
        x = stream.randint(radius, SIDE - radius)
        y = stream.randint(radius, SIDE - radius)
        for reach, fill in ((radius + 2, _RIM_OPACITY), (radius, _INNER_OPACITY)):
            pen.ellipse((x - reach, y - reach, x + reach, y + reach), fill)
    opacities = np.asarray(layer).ravel()
    covered = np.flatnonzero(opacities > 0)
    opacity = opacities[covered, None].astype(np.uint16)
    pixels = image.reshape(SIDE * SIDE, -1).copy()
    pixels[covered] = (pixels[covered] * (255 - opacity) + 255 * opacity + 127) // 255
    return pixels.reshape(image.shape)


@cache
def _font() -> tuple[Array, Array]:
    """Each letter's opacity as (scale, letter, row, column, 1), and how far it moves the pen at scale 1."""
    with np.load(Path(__file__).with_name("letters.npz")) as font:
        return font["glyphs"][..., None] / 255, font["advance"].astype(float)


def characters(image: Array, stream: Random, max_words: int, max_letters: int, max_scale: float) -> Array:
    """The official words, places and colours. Letters stand on whole pixels, where OpenCV's stand between them."""
    glyphs, advances = _font()
    written = image.copy()
    for _ in range(stream.randint(1, max_words)):
        length = stream.randint(3, max_letters)
        percent = stream.randint(_SMALLEST_SCALE, int(100 * max_scale))
        letters = [stream.randint(0, 25) for _ in range(length)]
        pen = float(stream.randint(_MARGIN, SIDE - 8 * length))
        top = stream.randint(_MARGIN, SIDE - _MARGIN) - _PEN_ROW
        colour = np.array([stream.randint(0, 255) for _ in range(3)])
        for letter in letters:
            opacity = glyphs[percent - _SMALLEST_SCALE, letter]
            left = int(pen + 0.5) - _PEN_COLUMN
            patch = written[top : top + opacity.shape[0], left : left + opacity.shape[1]]
            patch[:] = np.rint(patch + opacity[:, : patch.shape[1]] * (colour - patch))
            pen += advances[letter] * (percent / 100)
    return written
