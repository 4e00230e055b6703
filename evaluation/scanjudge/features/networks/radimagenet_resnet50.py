"""RadImageNet's ResNet-50, a port from Keras: 2048 pooled values per slice.

The file has torchvision's names but not its network: every convolution has a bias, the batch norms have
Keras's epsilon, and a stage's stride is on the first 1x1 convolution.
"""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional

from scanjudge.features.networks.checkpoint import IMAGENET_MEAN, fill, read_tensors, with_folded_norms
from scanjudge.features.networks.parts import Normalise, Part, image_part

BGR_MEAN = IMAGENET_MEAN[::-1]


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1.001e-5)


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, stride), _norm(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1), _norm(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1), _norm(4 * width)
        shortcut = [nn.Conv2d(inputs, 4 * width, 1, stride), _norm(4 * width)] if inputs != 4 * width else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        result: Tensor = self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()
        return result


def _stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(inputs, width, stride), *(_Block(4 * width, width, 1) for _ in range(blocks - 1)))


class RadImageNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3), _norm(64)
        self.layer1, self.layer2 = _stage(64, 64, 3, 1), _stage(256, 128, 4, 2)
        self.layer3, self.layer4 = _stage(512, 256, 6, 2), _stage(1024, 512, 3, 2)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(images)), 3, 2, 1).relu_()
        features: Tensor = self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(dim=(2, 3))
        return features


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    network = with_folded_norms(fill(RadImageNet(), read_tensors(files["weights"]), files["weights"]))
    return {"images": image_part(Normalise(BGR_MEAN), network)}
