"""Runs a network over a stream of images."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array

_MOST_IMAGES = 32
_CPU_BATCH_PIXELS = 1 << 18  # larger batches spill out of the CPU's cache and run slower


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
                seen[digest] = len(seen)
                waiting.append(image)
            rows.append(seen[digest])
            if len(waiting) >= (batch_size or self._usual_batch(image)):
                outputs.append(self.run(np.stack(waiting)))
                waiting.clear()
        if waiting:
            outputs.append(self.run(np.stack(waiting)))
        return np.concatenate(outputs)[rows]

    def _usual_batch(self, image: Array) -> int:
        return _MOST_IMAGES if self.on_gpu else min(_MOST_IMAGES, _CPU_BATCH_PIXELS // image[0].size)
