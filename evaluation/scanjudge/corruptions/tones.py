"""Corruptions that change each pixel by itself: brightness, contrast, gamma and saturation."""

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import inlined, kernel

_LEVELS = np.arange(256, dtype=np.float32)
UNIT = np.arange(256) / 255  # each level on a scale from 0 to 1


@kernel
def _look_up(table: Array, indices: Array, values: Array) -> None:
    for n in range(len(indices)):
        values[n] = table[indices[n]]


def looked_up(table: Array, indices: Array) -> Array:
    """`table[indices]`, without widening the indices first."""
    values = np.empty(indices.shape, table.dtype)
    _look_up(table, indices.ravel(), values.ravel())
    return values


@kernel
def _fill_luma(rgb: Array, grey: Array) -> None:
    for n in range(len(grey)):
        grey[n] = (19595 * rgb[3 * n] + 38470 * rgb[3 * n + 1] + 7471 * rgb[3 * n + 2] + 32768) >> 16


def luma(image: Array) -> Array:
    """Three channels as one, as Pillow converts them."""
    grey = np.empty((*image.shape[:2], 1), np.uint8)
    _fill_luma(image.ravel(), grey.ravel())
    return grey


@kernel
def _fill_channels(grey: Array, rgb: Array) -> None:
    for n in range(len(grey)):
        rgb[3 * n] = rgb[3 * n + 1] = rgb[3 * n + 2] = grey[n]


def tripled(grey: Array) -> Array:
    image = np.empty((*grey.shape[:2], 3), np.uint8)
    _fill_channels(grey.ravel(), image.ravel())
    return image


def _mapped(image: Array, levels: Array) -> Array:
    return looked_up(levels.clip(0, 255).astype(np.uint8), image)


def brightness(image: Array, factor: float) -> Array:
    return _mapped(image, np.float32(factor) * _LEVELS)


def contrast(image: Array, factor: float) -> Array:
    grey = image if image.shape[2] == 1 else luma(image)
    mean = np.float32(int(grey.sum(dtype=np.uint32) / grey.size + 0.5))
    return _mapped(image, mean + np.float32(factor) * (_LEVELS - mean))


def gamma_correction(image: Array, gamma: float) -> Array:
    return _mapped(image, 255.999 * UNIT**gamma)


@inlined
def _channel(sixth: int, value: float, smallest: float, falling: float, rising: float) -> int:
    """Red, in that sixth of the hue circle. Green runs two sixths behind it, and blue four."""
    is_largest = (sixth == 0) | (sixth == 5)
    changing = falling if sixth == 1 else rising
    lower = smallest if (sixth == 2) | (sixth == 3) else changing
    return int(255 * (value if is_largest else lower))


@kernel
def _fill_saturated(rgb: Array, amount: float, saturated: Array) -> None:
    """Many results lie on a whole level, so each step rounds as scikit-image's way through HSV does."""
    for n in range(len(rgb) // 3):
        red = rgb[3 * n] / 255
        green = rgb[3 * n + 1] / 255
        blue = rgb[3 * n + 2] / 255
        value = max(red, green, blue)
        span = value - min(red, green, blue)
        primary = 4.0 if blue == value else 2.0 if green == value else 0.0
        lean = red - green if blue == value else blue - red if green == value else green - blue
        hue = (primary + lean / span) / 6.0 if span > 0 else 0.0
        hue += hue < 0
        saturation = min((span / value if span > 0 else 0.0) + amount, 1.0)
        sixth = int(hue * 6)
        within = hue * 6 - sixth
        smallest = value * (1 - saturation)
        falling = value * (1 - within * saturation)
        rising = value * (1 - (1 - within) * saturation)
        saturated[3 * n] = _channel(sixth, value, smallest, falling, rising)
        saturated[3 * n + 1] = _channel(sixth - 2 if sixth >= 2 else sixth + 4, value, smallest, falling, rising)
        saturated[3 * n + 2] = _channel(sixth - 4 if sixth >= 4 else sixth + 2, value, smallest, falling, rising)


def saturate(image: Array, amount: float) -> Array:
    """Adds to HSV's saturation, so neutral pixels turn red."""
    saturated = np.empty(image.shape, np.uint8)
    _fill_saturated(image.ravel(), amount, saturated.ravel())
    return saturated
