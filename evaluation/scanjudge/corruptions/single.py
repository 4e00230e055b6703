"""One image at a time: a corruption of a test set, or the targeted augmentation for training."""

import os
import sys
from numbers import Integral
from pathlib import Path
from typing import TypeVar, overload

import numpy as np
from PIL import Image

from scanjudge.core.errors import UsageError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.corruptions.catalogue import STAINED, begin, checked_seed, fresh_stream
from scanjudge.corruptions.levels import LEVELS, SIDE, SIXTH_LEVELS, Level, dataset_name
from scanjudge.corruptions.overlays import load_stains

Picture = TypeVar("Picture", Array, Image.Image)
_WHOLE_NUMBERS = ("quality", "size", "max_marks", "max_radius", "max_bubbles", "max_words", "max_letters")


def corrupt(
    image: Picture,
    dataset: str,
    corruption: str,
    severity: int,
    *,
    seed: int = 0,
    weights: str | Path | None = None,
    offline: bool = False,
) -> Picture:
    """One of a MedMNIST-C dataset's corruptions, at a severity from 1 to 5, with the streams started from `seed`.

    `image` is uint8, (224, 224) or (224, 224, 3), or such a Pillow image. The result has its type and shape.
    `weights` is a folder with inks.npz, which `stain_deposit` otherwise fetches.
    """
    levels = LEVELS[dataset_name(dataset)]
    name = str(corruption).lower()
    if name not in levels:
        raise UsageError(
            f"{dataset} has no corruption {corruption!r}{did_you_mean(name, levels)}; it has {excerpt(levels, 21)}."
        )
    if isinstance(severity, bool) or not isinstance(severity, Integral) or not 1 <= severity <= len(levels[name]):
        raise UsageError(f"severity must be a whole number from 1 to 5; got {severity!r}.")
    pixels = _pixels(image)
    stream = fresh_stream(name, checked_seed(seed))
    stains = load_stains(weights, offline) if name == STAINED else {}
    return _like(image, begin(name, pixels, levels[name][severity - 1], stream, stains)())


class Augmentation:
    """MedMNIST-C's targeted augmentation: one of the dataset's corruptions at a random strength, or none.

    It takes what `corrupt` takes, and returns the same type and shape. In a DataLoader's worker its draws depend on
    `seed` and on the seed that torch gives that worker, so they differ between workers and between epochs.
    """

    def __init__(
        self, dataset: str, *, seed: int | None = None, weights: str | Path | None = None, offline: bool = False
    ) -> None:
        self.dataset = dataset_name(dataset)
        self._stains = load_stains(weights, offline) if STAINED in LEVELS[self.dataset] else {}
        self._seeds = np.random.SeedSequence(None if seed is None else checked_seed(seed))
        self._random = np.random.default_rng(self._seeds)
        self._process = os.getpid()

    def __repr__(self) -> str:
        return f"Augmentation({self.dataset!r})"

    @overload
    def __call__(self, image: Picture) -> Picture: ...

    @overload
    def __call__(self, image: Picture, label: object, /, *others: object) -> tuple[object, ...]: ...

    def __call__(self, image: Picture, *others: object) -> Picture | tuple[object, ...]:
        """Further inputs, such as the label that torchvision's `v2.Compose` hands on, come back as they are."""
        augmented = self._augmented(image)
        return (augmented, *others) if others else augmented

    def _augmented(self, image: Picture) -> Picture:
        pixels = _pixels(image)
        if self._process != os.getpid():  # this is a copy, which would repeat the draws of every other copy
            self._process = os.getpid()
            self._random = np.random.default_rng(np.random.SeedSequence(self._seeds.entropy, spawn_key=[_worker_key()]))
        choices = [*LEVELS[self.dataset], None]
        name = choices[self._random.integers(len(choices))]
        if name is None:
            return _like(image, pixels)
        level = random_level(self.dataset, name, self._random)
        stream = fresh_stream(name, int(self._random.integers(2**32)))
        return _like(image, begin(name, pixels, level, stream, self._stains, noise_in_colour=False)())


def _worker_key() -> int:
    loading = sys.modules.get("torch.utils.data")  # a DataLoader's worker has imported it
    worker = loading.get_worker_info() if loading else None
    return int(worker.seed) if worker else os.getpid()


def random_level(dataset: str, corruption: str, random: np.random.Generator) -> Level:
    """Each parameter is uniform between its mildest and its last level, with the official exceptions."""
    if corruption == "zoom_blur":
        return {"factors": np.arange(1, random.uniform(1, 1.3), random.uniform(0.01, 0.03)).tolist()}
    first, *_, fifth = LEVELS[dataset][corruption]
    last = SIXTH_LEVELS.get(dataset, {}).get(corruption, fifth)
    level = {name: first[name] + (last[name] - first[name]) * random.random() for name in first}
    level |= {name: int(level[name]) for name in _WHOLE_NUMBERS if name in level}
    if "size" in level and level["size"] % 2 == 0:
        level["size"] -= 1
    if "mask_size" in level:
        level["mask_size"] = first["mask_size"]
    return level


def _pixels(image: object) -> Array:
    """A copy, as (row, column, channel)."""
    if not isinstance(image, np.ndarray | Image.Image):
        raise UsageError(
            f"The image must be a NumPy array or a Pillow image; got {type(image).__name__}. "
            "In a Compose, put this before ToTensor or ToImage."
        )
    if isinstance(image, Image.Image) and image.mode not in ("L", "RGB"):
        raise UsageError(f"A Pillow image must have the mode L or RGB; got {image.mode}. Convert it first.")
    pixels = np.array(image, order="C")
    if pixels.dtype != np.uint8:
        raise UsageError(f"The image must be uint8, from 0 to 255; got {pixels.dtype}. Corrupt it before scaling it.")
    if pixels.shape not in ((SIDE, SIDE), (SIDE, SIDE, 1), (SIDE, SIDE, 3)):
        raise UsageError(
            f"The image must have the shape ({SIDE}, {SIDE}) or ({SIDE}, {SIDE}, 3), as the corruptions are defined in "
            f"pixels; got {pixels.shape}. Use MedMNIST's <dataset>_{SIDE}.npz, or resize the image first."
        )
    return pixels.reshape(SIDE, SIDE, -1)


def _like(original: Picture, pixels: Array) -> Picture:
    if isinstance(original, Image.Image):
        return Image.fromarray(pixels.squeeze())
    return pixels.reshape(original.shape)
