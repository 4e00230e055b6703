"""CT-Net's ResNet-18 trunk with ImageNet weights: the 512 pooled values of each triplet of slices."""

from collections.abc import Mapping
from pathlib import Path

from torchvision.models import resnet18

from scanjudge.features.networks.parts import Part
from scanjudge.features.networks.resnet50 import imagenet_features


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    return {"images": imagenet_features(resnet18(), files["weights"], channels=3)}
