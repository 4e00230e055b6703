"""The backbones of FVD and FID. Each is built by the function of its name."""

from functools import partial

import torch
from pytorch_fid import inception as fid
from torch import nn
from torchvision import models

from scanjudge.features.backbones import Paths
from scanjudge.features.networks.checkpoint import fill, read_tensors, require_fit, with_folded_norms
from scanjudge.features.networks.parts import Applied, Normalise, Part, Stage, image_part, smooth_resize
from scanjudge.features.sessions import Reach

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BGR_MEAN = IMAGENET_MEAN[::-1]


class CtNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(*list(models.resnet18().children())[:8])
        self.reducingconvs = nn.Sequential(
            *(nn.Conv3d(134, 64, 3, stride=(3, 1, 1)), nn.ReLU()),
            *(nn.Conv3d(64, 32, 3, stride=(3, 1, 1)), nn.ReLU()),
            *(nn.Conv3d(32, 16, (3, 2, 2), stride=(3, 2, 2)), nn.ReLU()),
        )
        # The identity holds the place of the dropout, so that the names match the file's.
        self.classifier = nn.Sequential(nn.Linear(7200, 128), nn.ReLU(), nn.Identity(), nn.Linear(128, 96), nn.ReLU())


def ctnet(files: Paths) -> dict[str, Part]:
    """CT-Net (Draelos et al., 2021) as trained for VLM3D: 96 values per volume."""
    tensors = read_tensors(files["weights"], container="params")
    network = with_folded_norms(fill(CtNet(), tensors, files["weights"], unused=("classifier.6.",)))
    head = nn.Sequential(network.reducingconvs, nn.Flatten(), network.classifier)
    return {
        "images": image_part(Normalise((0.449, 0.449, 0.449)), network.features, channels=3),
        # The 134 images become the channels of one 3D sample, and the 512 feature channels its depth.
        "head": Part((Stage(head),), (134, 512, 14, 14)),
    }


def _headless(network: nn.Module, files: Paths) -> nn.Module:
    """With its weights, and without its classifier."""
    network.fc = nn.Identity()
    return with_folded_norms(fill(network, read_tensors(files["weights"]), files["weights"], unused=("fc.",)))


def resnet50(files: Paths) -> dict[str, Part]:
    """ResNet-50 with ImageNet weights: the 2048 pooled values of a slice at its own size."""
    return {"images": image_part(Normalise(IMAGENET_MEAN, IMAGENET_STD), _headless(models.resnet50(), files))}


def ctnet_imagenet(files: Paths) -> dict[str, Part]:
    """CT-Net's ResNet-18 trunk with ImageNet weights: the 512 pooled values of each triplet of slices."""
    network = _headless(models.resnet18(), files)
    return {"images": image_part(Normalise(IMAGENET_MEAN, IMAGENET_STD), network, channels=3)}


def radimagenet_resnet50(files: Paths) -> dict[str, Part]:
    """RadImageNet's ResNet-50, a port from Keras: 2048 pooled values per slice.

    The file has torchvision's names but not its network: every convolution has a bias, the batch norms have
    Keras's epsilon, and a stage's stride is on the first 1x1 convolution.
    """
    network = models.resnet50(norm_layer=partial(nn.BatchNorm2d, eps=1.001e-5))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.bias = nn.Parameter(torch.zeros(layer.out_channels))
    for first_block, *_ in (network.layer2, network.layer3, network.layer4):
        first_block.conv1.stride = (2, 2)
        first_block.conv2.stride = (1, 1)
    return {"images": image_part(Normalise(BGR_MEAN), _headless(network, files))}


def inception_architecture() -> nn.Module:
    """torchvision's network with pytorch-fid's blocks. That package's own constructor always downloads."""
    network: nn.Module = models.inception_v3(num_classes=1008, aux_logits=False, init_weights=False)
    for name, inputs, pooled in (("5b", 192, 32), ("5c", 256, 64), ("5d", 288, 64)):
        setattr(network, f"Mixed_{name}", fid.FIDInceptionA(inputs, pooled))
    for name, width in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        setattr(network, f"Mixed_{name}", fid.FIDInceptionC(768, width))
    network.Mixed_7b, network.Mixed_7c = fid.FIDInceptionE_1(1280), fid.FIDInceptionE_2(2048)
    return network


def inception(files: Paths) -> dict[str, Part]:
    """pytorch-fid's InceptionV3: the 2048 pooled values of a slice resized to 299 x 299."""
    network = _headless(inception_architecture(), files)
    layers = list(network.children())  # in the order in which they run; the last two are the classifier
    stages = (
        Stage(nn.Upsample((299, 299), mode="bilinear")),
        Stage(nn.Sequential(Normalise((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)), *layers[:5]), Reach(4, 15, 2)),
        Stage(nn.Sequential(*layers[5:7]), Reach(2, 5, 0)),
        Stage(nn.Sequential(*layers[7:-2], nn.Flatten())),
    )
    return {"images": Part(stages, (1, 64, 80), any_size=True)}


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


def squeezenet1_1(files: Paths) -> dict[str, Part]:
    """SqueezeNet 1.1 with its classifier, as VLM3D 2026 uses it: 1000 class scores per slice."""
    network = fill(models.squeezenet1_1(), read_tensors(files["weights"]), files["weights"])
    layers = list(network.features)
    (squeeze_3, expand_3), (squeeze_6, expand_6), (squeeze_9, expand_9) = (_split(layers[n]) for n in (3, 6, 9))
    stages = (
        Stage(nn.Sequential(_for_grey(layers[0]), *layers[1:3], squeeze_3), Reach(4, 7, 0)),
        Stage(nn.Sequential(expand_3, *layers[4:6], squeeze_6), Reach(2, 7, 2)),
        Stage(nn.Sequential(expand_6, *layers[7:9], squeeze_9), Reach(2, 7, 2)),
        Stage(nn.Sequential(expand_9, *layers[10:], network.classifier, nn.Flatten())),
    )
    return {"images": Part(stages, (1, 64, 80), any_size=True)}


def dinov2(files: Paths) -> dict[str, Part]:
    """DINOv2 ViT-S/14 (Oquab et al., 2023): the 384 values of the class token, for a slice resized to 224 x 224."""
    from transformers import Dinov2Config, Dinov2Model
    from transformers.utils import logging

    path, config = files["weights"], Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    logging.disable_progress_bar()
    # transformers' names for the tensors are no longer the file's, and only this call translates them.
    model, loading = Dinov2Model.from_pretrained(
        None, config=config, state_dict=read_tensors(path), output_loading_info=True, ignore_mismatched_sizes=True
    )
    misshapen = [name for name, *_ in loading["mismatched_keys"]]
    require_fit(path, lacking=loading["missing_keys"], unknown=loading["unexpected_keys"], misshapen=misshapen)
    network = Applied(lambda images: model(images).pooler_output, model.float().eval().requires_grad_(False))
    return {"images": image_part(smooth_resize(224, "bicubic"), Normalise(IMAGENET_MEAN, IMAGENET_STD), network)}
