"""Runs exported networks on ONNX Runtime, in float32."""

import os
from collections.abc import Sequence
from pathlib import Path

from scanjudge.core.types import Array
from scanjudge.execution.resources import usable_cpus
from scanjudge.features.borders import BorderSkipper, Layers, Reach

Stages = Sequence[tuple[Path, Reach | None]]


def open_part(stages: Stages) -> Layers:
    return BorderSkipper([(_session(path), reach) for path, reach in stages])


def _threads() -> int:
    """A pool tells each worker its share of the cores through the variable that the other libraries read."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return int(share) if share.isdecimal() else usable_cpus()


def _session(path: Path) -> Layers:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; otherwise the library reports its use over the network
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _threads()
    options.log_severity_level = 3  # errors only
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle sessions would hold the cores
    # The transpose optimiser would move Winograd's transposes away from the convolutions that absorb them.
    session = onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=["TransposeOptimizer"]
    )

    def run(batch: Array) -> Array:
        output: Array = session.run(None, {"batch": batch})[0]
        return output

    return run
