"""Writes a network's parts as ONNX files, and holds each to torch's output before it is used."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from scanjudge.core.errors import printable
from scanjudge.features.networks.parts import Part
from scanjudge.features.networks.winograd import with_winograd
from scanjudge.features.sessions import Stages, open_part

_OPSET = 20
_TOLERANCE = 1e-4  # of the output's norm
_INLINE_BYTES = 1 << 26  # a larger tensor goes to a file of its own, which workers map and so share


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
