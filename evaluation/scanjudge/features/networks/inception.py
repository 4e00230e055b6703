"""pytorch-fid's InceptionV3: the 2048 pooled values of a slice resized to 299 x 299."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from pytorch_fid import inception as fid
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import inception_v3

from scanjudge.features.networks.batching import ImageNetwork
from scanjudge.features.networks.checkpoint import fill, for_inference, normalised, read_tensors


def architecture() -> nn.Module:
    """torchvision's network with pytorch-fid's blocks. That package's own constructor always downloads."""
    network: nn.Module = inception_v3(num_classes=1008, aux_logits=False, init_weights=False)
    for name, inputs, pooled in (("5b", 192, 32), ("5c", 256, 64), ("5d", 288, 64)):
        setattr(network, f"Mixed_{name}", fid.FIDInceptionA(inputs, pooled))
    for name, width in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        setattr(network, f"Mixed_{name}", fid.FIDInceptionC(768, width))
    network.Mixed_7b, network.Mixed_7c = fid.FIDInceptionE_1(1280), fid.FIDInceptionE_2(2048)
    return network


def load(files: Mapping[str, Path], device: torch.device) -> ImageNetwork:
    network = architecture()
    network.fc = nn.Identity()
    network = for_inference(fill(network, read_tensors(files["weights"]), files["weights"], unused=("fc.",)), device)

    def features(images: Tensor) -> Tensor:
        resized = functional.interpolate(images, (299, 299), mode="bilinear", align_corners=False)
        pooled: Tensor = network(normalised(resized, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)))
        return pooled

    return features
