"""CT-Net (Draelos et al., 2021) as trained for VLM3D: 96 values per volume."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn
from torchvision.models import resnet18

from scanjudge.features.networks.checkpoint import fill, read_tensors, with_folded_norms
from scanjudge.features.networks.parts import Normalise, Part, Stage, image_part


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


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    tensors = read_tensors(files["weights"], container="params")
    network = with_folded_norms(fill(CtNet(), tensors, files["weights"], unused=("classifier.6.",)))
    head = nn.Sequential(network.reducingconvs, nn.Flatten(), network.classifier)
    return {
        "images": image_part(Normalise((0.449, 0.449, 0.449)), network.features, channels=3),
        # The 134 images become the channels of one 3D sample, and the 512 feature channels its depth.
        "head": Part((Stage(head),), (134, 512, 14, 14)),
    }
