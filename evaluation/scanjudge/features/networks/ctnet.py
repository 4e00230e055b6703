"""CT-Net (Draelos et al., 2021) as trained for VLM3D: 96 values per volume."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import resnet18

from scanjudge.core.types import Array
from scanjudge.features.networks.batching import run_images
from scanjudge.features.networks.checkpoint import fill, for_inference, normalised, read_tensors


class CtNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(*list(resnet18().children())[:8])
        self.reducingconvs = nn.Sequential(
            *(nn.Conv3d(134, 64, 3, stride=(3, 1, 1)), nn.ReLU()),
            *(nn.Conv3d(64, 32, 3, stride=(3, 1, 1)), nn.ReLU()),
            *(nn.Conv3d(32, 16, (3, 2, 2), stride=(3, 2, 2)), nn.ReLU()),
        )
        # The identity holds the place of the dropout, so that the names match the file's.
        self.classifier = nn.Sequential(nn.Linear(7200, 128), nn.ReLU(), nn.Identity(), nn.Linear(128, 96), nn.ReLU())

    def trunk(self, images: Tensor) -> Tensor:
        maps: Tensor = self.features(normalised(images, (0.449, 0.449, 0.449)))
        return maps

    @torch.inference_mode()
    def embed(self, images: Iterable[Array], batch_size: int | None) -> Tensor:
        device = next(self.parameters()).device
        maps = run_images(self.trunk, images, device, batch_size)
        # The 134 images become the channels of one 3D sample, and the 512 feature channels its depth.
        embedding: Tensor = self.classifier(self.reducingconvs(maps.contiguous()[None].to(device)).flatten())
        return embedding.cpu()


def load(files: Mapping[str, Path], device: torch.device) -> CtNet:
    tensors = read_tensors(files["weights"], container="params")
    return for_inference(fill(CtNet(), tensors, files["weights"], unused=("classifier.6.",)), device)
