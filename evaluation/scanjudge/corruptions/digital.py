"""Pixelation and JPEG, which are Pillow's. One channel gives the same bytes as three equal ones."""

import io

import numpy as np
from PIL import Image

from scanjudge.core.types import Array


def _picture(image: Array) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def pixelate(image: Array, factor: float) -> Array:
    picture = _picture(image)
    side = int(len(image) * factor)
    small = picture.resize((side, side), Image.Resampling.BOX)
    return np.array(small.resize(picture.size, Image.Resampling.BOX)).reshape(image.shape)


def jpeg_compression(image: Array, quality: int) -> Array:
    file = io.BytesIO()
    _picture(image).save(file, "JPEG", quality=quality)
    with Image.open(file, formats=["JPEG"]) as decoded:
        return np.array(decoded).reshape(image.shape)
