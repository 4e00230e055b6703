"""Runs a module on torch: the path of a GPU, and of whatever is not exported."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from scanjudge.core.errors import ScanjudgeError
from scanjudge.core.limits import with_halving
from scanjudge.core.types import Array
from scanjudge.features.batches import Step


def open_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":  # TF32 keeps 10 bits of mantissa, which would move the scores
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
    return device


@dataclass
class _Runner:
    module: nn.Module
    device: torch.device
    batch_size: int = 1 << 30

    def __call__(self, batch: Array) -> Array:
        try:
            return with_halving(self, lambda: self._run(batch), len(batch))
        except torch.OutOfMemoryError:
            raise ScanjudgeError("The GPU has too little memory even for one image. Use --device cpu.") from None

    @torch.inference_mode()
    def _run(self, batch: Array) -> Array:
        pieces = torch.from_numpy(batch).split(self.batch_size)
        return np.concatenate([self.module(piece.to(self.device, copy=True)).cpu().numpy() for piece in pieces])


def torch_step(module: nn.Module, device_name: str) -> Step:
    """The module gets copies, which it may change."""
    device = open_device(device_name)
    return Step(_Runner(module.eval().to(device), device), on_gpu=device.type == "cuda")
