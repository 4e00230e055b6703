"""ResNet-50 with ImageNet weights: the 2048 pooled values of a slice at its own size."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn
from torchvision.models import resnet50

from scanjudge.features.networks.checkpoint import IMAGENET_MEAN, IMAGENET_STD, fill, read_tensors, with_folded_norms
from scanjudge.features.networks.parts import Normalise, Part, image_part


def imagenet_features(resnet: nn.Module, path: Path, channels: int) -> Part:
    resnet.fc = nn.Identity()
    network = with_folded_norms(fill(resnet, read_tensors(path), path, unused=("fc.",)))
    return image_part(Normalise(IMAGENET_MEAN, IMAGENET_STD), network, channels=channels)


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    return {"images": imagenet_features(resnet50(), files["weights"], channels=1)}
