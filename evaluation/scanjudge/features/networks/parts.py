"""What a network is made of, and the layers that prepare its input."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from scanjudge.features.borders import Reach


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


class SmoothResize(nn.Module):
    """Resizes as Pillow does, with anti-aliasing, and keeps the values in [0, 1]."""

    def __init__(self, size: int | tuple[int, int], mode: str) -> None:
        super().__init__()
        self.size, self.mode = size, mode

    def forward(self, images: Tensor) -> Tensor:
        resized: Tensor = functional.interpolate(images, self.size, mode=self.mode, antialias=True)
        return resized.clamp(0, 1)
