"""Runs exported networks on ONNX Runtime, in float32.

The black border of a padded slice is skipped: there, a convolution's output is the same for every slice.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scanjudge.core.types import Array
from scanjudge.execution.resources import usable_cpus

Layers = Callable[[Array], Array]
Box = tuple[slice, slice]  # rows and columns


class Reach(NamedTuple):
    """On each axis, output `j` of some layers depends on the `size` inputs from `j * stride - padding`."""

    stride: int
    size: int
    padding: int

    def touched(self, inputs: slice, outputs: int) -> slice:
        """Which of the `outputs` depend on these inputs."""
        first = (inputs.start + self.padding - self.size) // self.stride + 1
        last = (inputs.stop - 1 + self.padding) // self.stride
        # The last inputs may reach no output at all. Taking one anyway keeps the span from being empty.
        return slice(min(max(first, 0), outputs - 1), min(last + 1, outputs))

    def needed(self, outputs: slice) -> slice:
        """The inputs that these outputs depend on, from a multiple of the stride."""
        first = max(outputs.start * self.stride - self.padding, 0)
        return slice(first - first % self.stride, (outputs.stop - 1) * self.stride - self.padding + self.size)


Stages = Sequence[tuple[Path, Reach | None]]


class BorderSkipper:
    """Runs stages in turn. Those with a `Reach` compute only what differs from their output for a black image."""

    def __init__(self, stages: Sequence[tuple[Layers, Reach | None]]) -> None:
        self._stages = stages
        self._black: dict[tuple[int, tuple[int, ...]], Array] = {}  # a stage's output, by stage and input shape

    def __call__(self, batch: Array) -> Array:
        box = None
        for n, (layers, reach) in enumerate(self._stages):
            if reach is None:
                batch, box = layers(batch), None
                continue
            if box is None:
                used = np.asarray(batch.any(axis=(0, 1)))
                box = _span(used.any(axis=1)), _span(used.any(axis=0))
                black = np.zeros_like(batch[:1])
            if (n, black.shape) not in self._black:
                self._black[n, black.shape] = layers(black)
            black = self._black[n, black.shape]
            batch, box = _run_within(layers, reach, batch, box, black)
        return batch


def _span(used: Array | np.bool) -> slice:
    indices = np.flatnonzero(used)
    return slice(indices[0], indices[-1] + 1) if indices.size else slice(0, 1)


def _run_within(layers: Layers, reach: Reach, batch: Array, box: Box, black_output: Array) -> tuple[Array, Box]:
    """The whole output for a batch that is as a black image's outside `box`, and the same box for that output."""
    rows, columns = map(reach.touched, box, black_output.shape[2:])
    crop = reach.needed(rows), reach.needed(columns)
    computed = layers(np.ascontiguousarray(batch[:, :, crop[0], crop[1]]))
    top, left = rows.start - crop[0].start // reach.stride, columns.start - crop[1].start // reach.stride
    output = black_output.repeat(len(batch), axis=0)
    inside = output[:, :, rows, columns]
    inside[:] = computed[:, :, top : top + inside.shape[2], left : left + inside.shape[3]]
    return output, (rows, columns)


def open_part(stages: Stages) -> Layers:
    return BorderSkipper([(_session(path), reach) for path, reach in stages])


def _session(path: Path) -> Layers:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; otherwise the library reports its use over the network
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    share = os.environ.get("OMP_NUM_THREADS", "")  # how a pool tells each worker its share of the cores
    options.intra_op_num_threads = int(share) if share.isdecimal() else usable_cpus()
    options.log_severity_level = 3  # errors only
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle sessions would hold the cores
    # The transpose optimiser would move Winograd's transposes away from the convolutions that absorb them.
    session = onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=["TransposeOptimizer"]
    )
    return lambda batch: session.run(None, {"batch": batch})[0]
