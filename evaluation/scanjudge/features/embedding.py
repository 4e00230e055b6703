"""Runs a network's parts over a volume's images, on whichever engine, and makes the volume's features."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array
from scanjudge.features.backbones import Takes

_MOST_IMAGES = 32
_CPU_BATCH_PIXELS = 1 << 18  # larger batches spill out of the CPU's cache and run slower
BINS = 4  # along the body axis; with one, a volume turned upside down would score like an upright one
CT_CLIP_LAYERS = 4  # in each of its two stacks


@dataclass(frozen=True)
class Step:
    """A network, or one part of it, on some engine. `run` takes a float32 batch and returns a row for each item."""

    run: Callable[[Array], Array]
    on_gpu: bool = False

    def one(self, item: Array) -> Array:
        row: Array = self.run(np.ascontiguousarray(item)[None])[0]
        return row

    def each(self, images: Iterable[Array], batch_size: int | None = None) -> Array:
        """One output per (channels, rows, columns) image. Identical images are run once."""
        seen: dict[bytes, int] = {}
        rows: list[int] = []
        waiting: list[Array] = []
        outputs: list[Array] = []
        for image in map(np.ascontiguousarray, images):
            digest = hashlib.sha256(image.data).digest()
            if digest not in seen:
                waiting.append(image)
            rows.append(seen.setdefault(digest, len(seen)))
            usual = _MOST_IMAGES if self.on_gpu else min(_MOST_IMAGES, _CPU_BATCH_PIXELS // image[0].size)
            if len(waiting) >= (batch_size or usual):
                outputs.append(self.run(np.stack(waiting)))
                waiting.clear()
        if waiting:
            outputs.append(self.run(np.stack(waiting)))
        return np.concatenate(outputs)[rows]


def fvd_vector(triplets: Iterable[Array], takes: Takes, steps: Mapping[str, Step], batch_size: int | None) -> Array:
    """A backbone of slices sees the middle one of each triplet. Without a head, features are averaged in bins."""
    if takes == "volume":
        return steps["images"].one(np.concatenate(list(triplets))[None])
    images = triplets if takes == "triplets" else (triplet[1:2] for triplet in triplets)
    features = steps["images"].each(images, batch_size)
    if "head" in steps:
        return steps["head"].one(features)
    return np.concatenate([part.mean(axis=0) for part in np.array_split(features, BINS)])


def ct_clip_latent(volume_zxy: Array, steps: Mapping[str, Step]) -> Array:
    tokens = ct_clip_temporal(ct_clip_stack(ct_clip_tokens(volume_zxy, steps), "spatial", steps), steps)
    return steps["latent"].one(np.mean([steps["quantiser"].one(plane) for plane in tokens], axis=0))


def ct_clip_tokens(volume_zxy: Array, steps: Mapping[str, Step]) -> Array:
    """As (t, h, w, channel)."""
    return np.stack([steps["patches"].one(slab) for slab in volume_zxy.reshape(-1, 10, *volume_zxy.shape[1:])])


def ct_clip_stack(tokens: Array, name: str, steps: Mapping[str, Step]) -> Array:
    """A layer sees each plane with the two before it. Zeros stand before the first."""
    planes = np.zeros((len(tokens) + 2, *tokens.shape[1:]), np.float32)
    planes[2:] = tokens
    for layer in range(CT_CLIP_LAYERS):
        for n in reversed(range(len(tokens))):  # so that a plane changes only once no other needs it
            planes[n + 2] = steps[f"{name}_{layer}"].one(planes[n : n + 3])
    return np.stack([steps[f"{name}_norm"].one(plane) for plane in planes[2:]])


def ct_clip_temporal(tokens_thw: Array, steps: Mapping[str, Step]) -> Array:
    # The convolution sees the tokens in this order too, so its one-sided padding falls on h, not on t.
    return ct_clip_stack(tokens_thw.transpose(1, 2, 0, 3), "temporal", steps).transpose(2, 0, 1, 3)
