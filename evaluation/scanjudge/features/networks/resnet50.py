"""ResNet-50 with ImageNet weights: the 2048 pooled values of a slice at its own size."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn
from torchvision.models import resnet50

from scanjudge.features.networks.batching import ImageNetwork
from scanjudge.features.networks.checkpoint import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    fill,
    for_inference,
    normalised,
    read_tensors,
)


def imagenet_features(resnet: nn.Module, path: Path, device: torch.device) -> ImageNetwork:
    resnet.fc = nn.Identity()
    network = for_inference(fill(resnet, read_tensors(path), path, unused=("fc.",)), device)
    return lambda images: network(normalised(images, IMAGENET_MEAN, IMAGENET_STD))


def load(files: Mapping[str, Path], device: torch.device) -> ImageNetwork:
    return imagenet_features(resnet50(), files["weights"], device)
