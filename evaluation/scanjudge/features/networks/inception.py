"""pytorch-fid's InceptionV3: the 2048 pooled values of a slice resized to 299 x 299."""

from collections.abc import Mapping
from pathlib import Path

from pytorch_fid import inception as fid
from torch import nn
from torchvision.models import inception_v3

from scanjudge.features.borders import Reach
from scanjudge.features.networks.checkpoint import fill, read_tensors, with_folded_norms
from scanjudge.features.networks.parts import Normalise, Part, Stage


def architecture() -> nn.Module:
    """torchvision's network with pytorch-fid's blocks. That package's own constructor always downloads."""
    network: nn.Module = inception_v3(num_classes=1008, aux_logits=False, init_weights=False)
    for name, inputs, pooled in (("5b", 192, 32), ("5c", 256, 64), ("5d", 288, 64)):
        setattr(network, f"Mixed_{name}", fid.FIDInceptionA(inputs, pooled))
    for name, width in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        setattr(network, f"Mixed_{name}", fid.FIDInceptionC(768, width))
    network.Mixed_7b, network.Mixed_7c = fid.FIDInceptionE_1(1280), fid.FIDInceptionE_2(2048)
    return network


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    network = with_folded_norms(fill(architecture(), read_tensors(files["weights"]), files["weights"], unused=("fc.",)))
    layers = list(network.children())  # in the order in which they run; the last two are the classifier
    stages = (
        Stage(nn.Upsample((299, 299), mode="bilinear")),
        Stage(nn.Sequential(Normalise((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)), *layers[:5]), Reach(4, 15, 2)),
        Stage(nn.Sequential(*layers[5:7]), Reach(2, 5, 0)),
        Stage(nn.Sequential(*layers[7:-2], nn.Flatten())),
    )
    return {"images": Part(stages, (1, 64, 80), any_size=True)}
