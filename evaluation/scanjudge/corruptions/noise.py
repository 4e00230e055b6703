"""The four noises. Each channel of each pixel gets a draw, in C order."""

import numpy as np
from numpy.random import Generator, RandomState

from scanjudge.core.types import Array
from scanjudge.corruptions import twister
from scanjudge.corruptions.tones import looked_up
from scanjudge.metrics.compiled import kernel


@kernel
def _add_noise(levels: Array, normal: Array, sd: float, is_relative: bool) -> None:
    for n in range(len(levels)):
        clean = levels[n] / 255
        noise = sd * normal[n] * (clean if is_relative else 1.0)
        levels[n] = np.int32(255 * min(max(clean + noise, 0.0), 1.0))


def gaussian_noise(image: Array, stream: RandomState, sd: float, *, is_relative: bool = False) -> Array:
    noisy = image.flatten()
    _add_noise(noisy, twister.standard_normal(stream, image.size), sd, is_relative)
    return noisy.reshape(image.shape)


def speckle_noise(image: Array, stream: RandomState, sd: float) -> Array:
    return gaussian_noise(image, stream, sd, is_relative=True)


def shot_noise(image: Array, stream: RandomState, rate: float) -> Array:
    counts = twister.poisson(stream, image.ravel(), rate)
    by_count = 255 * np.minimum(np.arange(int(counts.max()) + 1) / rate, 1)
    return looked_up(by_count.astype(np.uint8), counts).reshape(image.shape)


def impulse_noise(image: Array, stream: Generator, amount: float) -> Array:
    uniform = stream.random(image.size)
    hit = np.flatnonzero(uniform <= amount)
    stream.random(out=uniform)
    noisy = image.flatten()
    noisy[hit] = 255 * (uniform[hit] <= 0.5)
    return noisy.reshape(image.shape)
