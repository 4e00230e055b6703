"""Runs a network over a stream of images."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from scanjudge.core.errors import ScanjudgeError
from scanjudge.core.types import Array

ImageNetwork = Callable[[Tensor], Tensor]
_GPU_BATCH = 32
_CPU_BATCH_PIXELS = 1 << 18  # larger batches spill out of the CPU's cache and run slower


def open_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":  # TF32 keeps 10 bits of mantissa, which would move the scores
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
    return device


@torch.inference_mode()
def run_images(network: ImageNetwork, images: Iterable[Array], device: torch.device, batch_size: int | None) -> Tensor:
    """One output per (channels, rows, columns) image, on the CPU. Identical images are run once."""
    seen: dict[bytes, int] = {}
    rows: list[int] = []
    waiting: list[Array] = []
    outputs: list[Tensor] = []

    def run_waiting(size: int) -> int:
        while waiting:
            batch = waiting[:size]
            try:
                outputs.append(network(torch.from_numpy(np.stack(batch)).to(device)).cpu())
                del waiting[:size]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise ScanjudgeError(
                        "The GPU has too little memory even for one image. Use --device cpu."
                    ) from None
                size = len(batch) // 2
        return size

    for image in images:
        image = np.ascontiguousarray(image)
        if batch_size is None:
            batch_size = _GPU_BATCH if device.type == "cuda" else max(1, min(32, _CPU_BATCH_PIXELS // image[0].size))
        digest = hashlib.sha256(image.data).digest()
        if digest not in seen:
            seen[digest] = len(seen)
            waiting.append(image)
        rows.append(seen[digest])
        if len(waiting) >= batch_size:
            batch_size = run_waiting(batch_size)
    run_waiting(batch_size or 1)
    return torch.cat(outputs)[rows]
