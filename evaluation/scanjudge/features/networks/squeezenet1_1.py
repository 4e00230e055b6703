"""SqueezeNet 1.1 with its classifier, as VLM3D 2026 uses it: 1000 class scores per slice."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn
from torchvision.models import squeezenet1_1

from scanjudge.features.borders import Reach
from scanjudge.features.networks.checkpoint import fill, read_tensors
from scanjudge.features.networks.parts import Part, Stage
from scanjudge.features.networks.radimagenet_resnet50 import BGR_MEAN


def _for_grey(convolution: nn.Conv2d) -> nn.Conv2d:
    """The first convolution and the input scaling in one. The protocol keeps the previous year's, not ImageNet's."""
    assert convolution.bias is not None
    shift = convolution.weight.sum(dim=(2, 3)) @ torch.tensor(BGR_MEAN)
    grey = nn.Conv2d(1, convolution.out_channels, 3, stride=2).requires_grad_(False)
    grey.load_state_dict({"weight": convolution.weight.sum(dim=1, keepdim=True), "bias": convolution.bias - shift})
    return grey


def _split(fire: nn.Module) -> tuple[nn.Module, nn.Module]:
    """A Fire module's squeezing layer, and the rest. Stages end after the first, where there are few channels."""
    squeeze, fire.squeeze = fire.get_submodule("squeeze"), nn.Identity()
    fire.squeeze_activation, activation = nn.Identity(), fire.get_submodule("squeeze_activation")
    return nn.Sequential(squeeze, activation), fire


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    network = fill(squeezenet1_1(), read_tensors(files["weights"]), files["weights"])
    layers = list(network.features)
    (squeeze_3, expand_3), (squeeze_6, expand_6), (squeeze_9, expand_9) = (_split(layers[n]) for n in (3, 6, 9))
    stages = (
        Stage(nn.Sequential(_for_grey(layers[0]), *layers[1:3], squeeze_3), Reach(4, 7, 0)),
        Stage(nn.Sequential(expand_3, *layers[4:6], squeeze_6), Reach(2, 7, 2)),
        Stage(nn.Sequential(expand_6, *layers[7:9], squeeze_9), Reach(2, 7, 2)),
        Stage(nn.Sequential(expand_9, *layers[10:], network.classifier, nn.Flatten())),
    )
    return {"images": Part(stages, (1, 64, 80), any_size=True)}
