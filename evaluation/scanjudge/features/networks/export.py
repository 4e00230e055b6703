"""Writes a network's parts as ONNX files, and holds each to torch's output before it is used."""

import copy
import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from scanjudge.core.errors import printable
from scanjudge.core.types import Array
from scanjudge.features.networks.parts import Part
from scanjudge.features.sessions import Stages, open_part

_OPSET = 20
_TOLERANCE = 1e-4  # of the output's norm
_INLINE_BYTES = 1 << 26  # a larger tensor goes to a file of its own, which workers map and so share
# Along one axis, by the kernel's length: the outputs of a tile, and the points, chosen for little rounding error.
_TILES: dict[int, tuple[int, tuple[float, ...]]] = {
    1: (1, ()),
    3: (4, (0, 1, -1, 1 / 2, -2)),
    5: (4, (0, 1, -1, 1 / 2, -1 / 2, 2, -2)),
    7: (6, (0, 1, -1, 1 / 2, -1 / 2, 2, -2, 3 / 4, -3 / 4, 4 / 3, -4 / 3)),
}
_WORTHWHILE = 340  # multiplications per value read or written; below it, moving the tiles costs more than is saved


class UnexportableError(Exception):
    """Its text says why."""


def write_part(part: Part, stem: Path) -> Stages:
    try:
        stages, found, expected = _written_and_run(part, stem)
    except (MemoryError, OSError):
        raise
    except Exception as error:  # neither the tracer's exceptions nor ONNX Runtime's have a common base
        raise UnexportableError(printable(str(error), 200)) from None
    if found.shape != expected.shape or (found - expected).norm() > _TOLERANCE * expected.norm():
        raise UnexportableError("its output differs from torch's")
    return stages


@torch.no_grad()
def _written_and_run(part: Part, stem: Path) -> tuple[Stages, Tensor, Tensor]:
    """The files, their output for a probe, and torch's."""
    random = torch.Generator().manual_seed(0)
    batch = probe = torch.rand((1, *part.shape), generator=random)
    if part.any_size:  # another batch, size and border, so that a size that the trace took for fixed comes to light
        channels, rows, columns = part.shape
        probe = nn.functional.pad(torch.rand((2, channels, rows, columns), generator=random), (21, 0, 18, 27))

    stages, expected = [], probe
    for n, stage in enumerate(part.stages):
        free_axes = [0] if part.any_size else []
        if stage.reach or batch.shape[2:] != expected.shape[2:]:  # otherwise an earlier stage has resized the images
            free_axes += [2, 3]
        stages.append((stem.with_name(f"{stem.name}.{n}.onnx"), stage.reach))
        _write_stage(stage.layers.eval(), batch, stages[-1][0], free_axes)
        expected = stage.layers(expected)
        if n + 1 < len(part.stages):
            batch = stage.layers(batch)
    return stages, torch.from_numpy(open_part(stages)(probe.numpy())), expected


def _write_stage(layers: nn.Module, batch: Tensor, path: Path, free_axes: list[int]) -> None:
    register = torch.onnx.register_custom_op_symbolic  # type: ignore[attr-defined]  # documented, but not in __all__
    for name, mode in (("bicubic", "cubic"), ("bilinear", "linear")):
        register(f"aten::_upsample_{name}2d_aa", partial(_smooth_resize, mode), _OPSET)
    with warnings.catch_warnings(action="ignore"):  # the tracer warns of what the comparison with torch settles
        torch.onnx.export(
            with_winograd(layers, fixed_size=2 not in free_axes),
            (batch,),
            path,
            input_names=["batch"],
            dynamic_axes={"batch": free_axes},
            opset_version=_OPSET,
            dynamo=False,  # tracing takes a second or two, and needs no further package
        )
    if path.stat().st_size > 4 * _INLINE_BYTES:
        data = f"{path.name}.data"
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=data, size_threshold=_INLINE_BYTES)


def _smooth_resize(mode: str, graph: Any, images: Any, size: Any, *_: Any) -> Any:
    """The tracer has no translation of torch's anti-aliased resize. These attributes make ONNX's the same."""
    absent = graph.op("prim::Constant")
    absent.setType(torch._C.OptionalType.ofTensor())
    sizes = graph.op("Concat", graph.op("Shape", images, end_i=2), size, axis_i=0)
    return graph.op(
        "Resize", images, absent, absent, sizes, mode_s=mode, antialias_i=1, cubic_coeff_a_f=-0.5, exclude_outside_i=1
    )


def _transforms(length: int) -> tuple[Array, Array, Array]:
    """For one axis, the matrices that act on a tile, on the kernel and on their products."""
    outputs, points = _TILES[length]

    def values(terms: int) -> Array:  # the last row is the point at infinity
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(values(outputs + length - 1)).T, values(length), values(outputs).T


class Winograd(nn.Module):
    """Stands in for a convolution of stride 1, with fewer multiplications (Lavin and Gray, arXiv:1509.09308).

    ONNX Runtime's direct convolution already runs near a core's peak, so only less arithmetic can be faster. Here the
    input is cut into overlapping tiles. A tile and the kernel are each evaluated, as polynomials, at a few points;
    their values are multiplied point by point; and the tile's outputs are interpolated from the products. A 3 x 3
    kernel then takes 36 multiplications for 16 outputs, not 144. The result is the same up to rounding, about 1e-6 of
    its norm. With `fixed_size`, an export holds its tiles' indices as constants.
    """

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


def _gains(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        return False
    plain = layer.stride == layer.dilation == (1, 1) and layer.groups == 1 and set(layer.kernel_size) <= set(_TILES)
    taps = math.prod(layer.kernel_size)
    per_value = taps * layer.in_channels * layer.out_channels / (layer.in_channels + layer.out_channels)
    return plain and taps > 1 and per_value >= _WORTHWHILE


def with_winograd(layers: nn.Module, fixed_size: bool) -> nn.Module:
    """A copy in which each convolution that gains by it is replaced, or `layers` itself if none does."""
    replacements = {id(layer): Winograd(layer, fixed_size) for layer in layers.modules() if _gains(layer)}
    return copy.deepcopy(layers, memo=replacements) if replacements else layers
