"""Runs a module on torch: the path of a GPU, and of whatever is not exported."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from scanjudge.core.errors import ScanjudgeError
from scanjudge.core.types import Array
from scanjudge.features.batches import Step


def open_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":  # TF32 keeps 10 bits of mantissa, which would move the scores
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
    return device


def torch_step(module: nn.Module, device_name: str) -> Step:
    """When memory runs out, batches are halved from then on. The module gets copies, which it may change."""
    device, most = open_device(device_name), 1 << 30
    module = module.eval().to(device)

    @torch.inference_mode()
    def run(batch: Array) -> Array:
        nonlocal most
        while True:
            try:
                pieces = torch.from_numpy(batch).split(most)
                return np.concatenate([module(piece.to(device, copy=True)).cpu().numpy() for piece in pieces])
            except torch.OutOfMemoryError:
                if min(most, len(batch)) == 1:
                    raise ScanjudgeError(
                        "The GPU has too little memory even for one image. Use --device cpu."
                    ) from None
                most = min(most, len(batch)) // 2

    return Step(run, on_gpu=device.type == "cuda")
