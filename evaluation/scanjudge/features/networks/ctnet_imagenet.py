"""CT-Net's ResNet-18 trunk with ImageNet weights: 2048 values per volume.

Features are averaged over each image and then within four bins along the body axis. With a single bin,
a volume turned upside down would score like an upright one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torchvision.models import resnet18

from scanjudge.core.types import Array
from scanjudge.features.networks.batching import ImageNetwork, run_images
from scanjudge.features.networks.resnet50 import imagenet_features

BINS = 4


@dataclass(frozen=True)
class BinnedTrunk:
    trunk: ImageNetwork
    device: torch.device

    def embed(self, images: Iterable[Array], batch_size: int | None) -> Tensor:
        features = run_images(self.trunk, images, self.device, batch_size)
        return torch.cat([part.mean(dim=0) for part in features.tensor_split(BINS)])


def load(files: Mapping[str, Path], device: torch.device) -> BinnedTrunk:
    return BinnedTrunk(imagenet_features(resnet18(), files["weights"], device), device)
