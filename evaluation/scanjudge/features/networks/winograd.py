"""Convolutions with fewer multiplications, for export (Lavin and Gray, arXiv:1509.09308).

ONNX Runtime's direct convolution already runs near a core's peak, so only less arithmetic can be faster. Here the
input is cut into overlapping tiles. A tile and the kernel are each evaluated, as polynomials, at a few points; their
values are multiplied point by point; and the tile's outputs are interpolated from the products. A 3 x 3 kernel then
takes 36 multiplications for 16 outputs, not 144. The result is the same up to rounding, about 1e-6 of its norm.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scanjudge.core.types import Array

# Along one axis, by the kernel's length: the outputs of a tile, and the points, chosen for little rounding error.
_TILES: dict[int, tuple[int, tuple[float, ...]]] = {
    1: (1, ()),
    3: (4, (0, 1, -1, 1 / 2, -2)),
    5: (4, (0, 1, -1, 1 / 2, -1 / 2, 2, -2)),
    7: (6, (0, 1, -1, 1 / 2, -1 / 2, 2, -2, 3 / 4, -3 / 4, 4 / 3, -4 / 3)),
}
_WORTHWHILE = 340  # multiplications per value read or written; below it, moving the tiles costs more than is saved


def _transforms(length: int) -> tuple[Array, Array, Array]:
    """For one axis, the matrices that act on a tile, on the kernel and on their products."""
    outputs, points = _TILES[length]

    def values(terms: int) -> Array:  # the last row is the point at infinity
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(values(outputs + length - 1)).T, values(length), values(outputs).T


class Winograd(nn.Module):
    """Stands in for a convolution of stride 1. With `fixed_size`, an export holds its tiles' indices as constants."""

    def __init__(self, convolution: nn.Conv2d, fixed_size: bool = False) -> None:
        super().__init__()
        self.fixed_size = fixed_size
        self.kernel_size, self.padding = convolution.kernel_size, [int(side) for side in convolution.padding]
        self.inputs, self.outputs = convolution.in_channels, convolution.out_channels
        of_tile, of_kernel, of_products = map(np.kron, *map(_transforms, self.kernel_size))
        self.of_tile, self.of_products = torch.tensor(of_tile).float(), torch.tensor(of_products).float()
        self.points = len(of_tile)

        # The products at one point are a 1 x 1 convolution, so those at all points are one with that many groups.
        weights = torch.einsum("pt,oit->poi", torch.tensor(of_kernel), convolution.weight.double().flatten(2))
        self.weight = nn.Parameter(weights.float().reshape(-1, self.inputs, 1, 1), requires_grad=False)
        bias = torch.zeros(self.points, self.outputs)
        if convolution.bias is not None:  # the product at the point 1 enters every output once
            bias[int(np.flatnonzero((of_products == 1).all(axis=0))[0])] = convolution.bias
        self.bias = nn.Parameter(bias.flatten(), requires_grad=False)

    def forward(self, images: Tensor) -> Tensor:
        size = [int(n) if self.fixed_size else n for n in images.shape[2:]]  # a trace follows what is not a plain int
        rows, columns = map(_Axis, size, self.kernel_size, self.padding)
        pixels = functional.pad(images.permute(0, 2, 3, 1), (0, 0, *columns.margins, *rows.margins))
        taken = rows.taken[:, None, :, None] * columns.padded + columns.taken[None, :, None, :]
        tiles = pixels.flatten(1, 2).index_select(1, taken.flatten()).reshape(-1, self.points, self.inputs)

        values = (self.of_tile @ tiles).reshape(1, 1, -1, self.points * self.inputs)
        products = functional.conv2d(values.permute(0, 3, 1, 2), self.weight, self.bias, groups=self.points)
        results = self.of_products @ products.permute(0, 2, 3, 1).reshape(-1, self.points, self.outputs)

        tile = rows.tile[:, None] * columns.tiles + columns.tile
        place = rows.place[:, None] * columns.step + columns.place
        order = (tile * (rows.step * columns.step) + place).flatten()
        pixels = results.reshape(images.shape[0], -1, self.outputs).index_select(1, order)
        return pixels.reshape(-1, rows.outputs, columns.outputs, self.outputs).permute(0, 3, 1, 2)


class _Axis:
    """How one axis of an image is cut into tiles."""

    def __init__(self, size: int, length: int, padding: int) -> None:
        self.step = _TILES[length][0]
        self.outputs = size + (2 * padding - length + 1)
        self.tiles = (self.outputs + self.step - 1) // self.step
        self.margins = padding, padding + self.tiles * self.step - self.outputs
        self.padded = size + sum(self.margins)
        self.taken = torch.arange(self.tiles)[:, None] * self.step + torch.arange(self.step + length - 1)
        self.tile = torch.arange(self.outputs) // self.step  # of each output
        self.place = torch.arange(self.outputs) - self.tile * self.step  # within its tile


def _gains(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        return False
    plain = layer.stride == layer.dilation == (1, 1) and layer.groups == 1 and set(layer.kernel_size) <= set(_TILES)
    taps = math.prod(layer.kernel_size)
    per_value = taps * layer.in_channels * layer.out_channels / (layer.in_channels + layer.out_channels)
    return plain and taps > 1 and per_value >= _WORTHWHILE


def with_winograd(layers: nn.Module, fixed_size: bool) -> nn.Module:
    """A copy in which each convolution that gains by it is replaced, or `layers` itself if none does."""
    replacements = {
        id(layer): Winograd(layer, fixed_size)
        for layer in layers.modules()
        if isinstance(layer, nn.Conv2d) and _gains(layer)
    }
    return copy.deepcopy(layers, memo=replacements) if replacements else layers
