"""What a network is made of, and how it runs on torch: the path of a GPU, and of whatever is not exported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scanjudge.core.errors import ScanjudgeError
from scanjudge.core.limits import with_halving
from scanjudge.core.types import Array
from scanjudge.features.embedding import Step
from scanjudge.features.sessions import Reach


@dataclass(frozen=True)
class Stage:
    """Layers that are exported as one file. Where `reach` is given, the black border of an image is skipped."""

    layers: nn.Module
    reach: Reach | None = None


@dataclass(frozen=True)
class Part:
    """Stages that run in turn. With `any_size` they take any batch of images; otherwise one item of `shape`."""

    stages: tuple[Stage, ...]
    shape: tuple[int, ...]  # of an example item
    any_size: bool = False

    def whole(self) -> nn.Module:
        return nn.Sequential(*(stage.layers for stage in self.stages)).eval()


def image_part(*layers: nn.Module, channels: int = 1) -> Part:
    return Part((Stage(nn.Sequential(*layers)),), (channels, 64, 80), any_size=True)


class Normalise(nn.Module):
    """Grey or three-channel images as three scaled channels."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float] = (1.0, 1.0, 1.0)) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Applied(nn.Module):
    """A function as a layer. The `model` that it calls goes with it, to a device or into an export."""

    def __init__(self, function: Callable[[Tensor], Tensor], model: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.model = function, model

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)


def smooth_resize(size: int | tuple[int, int], mode: str) -> nn.Module:
    """Resizes as Pillow does, with anti-aliasing, and keeps the values in [0, 1]."""
    return Applied(lambda images: functional.interpolate(images, size, mode=mode, antialias=True).clamp(0, 1))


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
