"""SqueezeNet 1.1 with its classifier, as VLM3D 2026 uses it: 1000 class scores per slice."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from scanjudge.features.networks.batching import ImageNetwork
from scanjudge.features.networks.checkpoint import fill, for_inference, normalised, read_tensors
from scanjudge.features.networks.radimagenet_resnet50 import BGR_MEAN


class _Fire(nn.Module):
    def __init__(self, inputs: int, squeezed: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(inputs, squeezed, 1)
        self.expand1x1 = nn.Conv2d(squeezed, 4 * squeezed, 1)
        self.expand3x3 = nn.Conv2d(squeezed, 4 * squeezed, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x).relu_()
        return torch.cat([self.expand1x1(x), self.expand3x3(x)], dim=1).relu_()


def _pool() -> nn.Module:
    return nn.MaxPool2d(3, 2, ceil_mode=True)


class SqueezeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Pooling and ReLU commute; pooling first leaves the ReLU a quarter of the work.
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 64, 3, 2), _pool(), nn.ReLU(inplace=True)),
            *(_Fire(64, 16), _Fire(128, 16), _pool()),
            *(_Fire(128, 32), _Fire(256, 32), _pool()),
            *(_Fire(256, 48), _Fire(384, 48), _Fire(384, 64), _Fire(512, 64)),
        )
        self.classifier = nn.Sequential(nn.Identity(), nn.Conv2d(512, 1000, 1), nn.ReLU(inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        # The protocol keeps the previous year's input scaling, which is not ImageNet's.
        scores: Tensor = self.classifier(self.features(normalised(images, BGR_MEAN))).mean(dim=(2, 3))
        return scores


def load(files: Mapping[str, Path], device: torch.device) -> ImageNetwork:
    return for_inference(fill(SqueezeNet(), read_tensors(files["weights"]), files["weights"]), device)
