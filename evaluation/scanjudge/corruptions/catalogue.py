"""The corruptions by name, and the random streams that they draw from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from random import Random

import numpy as np

from scanjudge.core.errors import UsageError
from scanjudge.core.types import Array
from scanjudge.corruptions import blur, digital, noise, overlays, tones
from scanjudge.corruptions.levels import Level
from scanjudge.corruptions.overlays import Stains

Stream = np.random.RandomState | np.random.Generator | Random
StartStream = Callable[[int], Stream]  # from a seed
Finish = Callable[[], Array]
STAINED = "stain_deposit"
_SEEDS = 2**32


@dataclass(frozen=True)
class Corruption:
    """All of a dataset's corruptions that have the same `stream` draw from one, which is never seeded again."""

    function: Callable[..., Array]
    stream: StartStream | None = None
    is_noise: bool = False
    needs_colour: bool = False


CORRUPTIONS = {
    "pixelate": Corruption(digital.pixelate),
    "jpeg_compression": Corruption(digital.jpeg_compression),
    "gaussian_noise": Corruption(noise.gaussian_noise, np.random.RandomState, is_noise=True),
    "speckle_noise": Corruption(noise.speckle_noise, np.random.RandomState, is_noise=True),
    "impulse_noise": Corruption(noise.impulse_noise, np.random.default_rng, is_noise=True),
    "shot_noise": Corruption(noise.shot_noise, np.random.RandomState, is_noise=True),
    "gaussian_blur": Corruption(blur.gaussian_blur),
    "defocus_blur": Corruption(blur.defocus_blur),
    "motion_blur": Corruption(blur.motion_blur, np.random.RandomState),
    "zoom_blur": Corruption(blur.zoom_blur),
    "brightness_up": Corruption(tones.brightness),
    "brightness_down": Corruption(tones.brightness),
    "contrast_up": Corruption(tones.contrast),
    "contrast_down": Corruption(tones.contrast),
    "gamma_corr_up": Corruption(tones.gamma_correction),
    "gamma_corr_down": Corruption(tones.gamma_correction),
    "saturate": Corruption(tones.saturate, needs_colour=True),
    "black_corner": Corruption(overlays.black_corner),
    STAINED: Corruption(overlays.stain_deposit, Random),
    "bubble": Corruption(overlays.bubble, Random),
    "characters": Corruption(overlays.characters, Random, needs_colour=True),
}


def checked_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < _SEEDS:
        raise UsageError(f"The corruptions' seed must be a whole number from 0 to {_SEEDS - 1}; got {seed!r}.")
    return int(seed)


def fresh_stream(name: str, seed: int) -> Stream | None:
    start = CORRUPTIONS[name].stream
    return start(seed) if start else None


def begin(
    name: str, image: Array, level: Level, stream: Stream | None, stains: Stains, *, noise_in_colour: bool = True
) -> Finish:
    """Makes the image's draws now. What is left to do needs no stream, so it can wait, or run in another thread.

    The official test sets give a grey image `noise_in_colour`: three draws for a pixel, of which the luma is kept.
    """
    corruption = CORRUPTIONS[name]
    through_colour = image.shape[2] == 1 and (corruption.needs_colour or (corruption.is_noise and noise_in_colour))

    def corrupted(*drawn: object) -> Array:
        if through_colour:
            return tones.luma(corruption.function(tones.tripled(image), *drawn, **level))
        return corruption.function(image, *drawn, **level)

    if stream is None:
        return corrupted
    if corruption.function is blur.motion_blur:
        return partial(corrupted, stream.uniform(-45, 45))
    finished = corrupted(stream, stains) if name == STAINED else corrupted(stream)
    return lambda: finished
