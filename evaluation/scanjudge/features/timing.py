"""How long a volume takes, found in a fraction of that time: only a few of each network's batches really run."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.features import measure


class _Sampler:
    """Runs the 1st, 2nd, 4th, 8th... batch. Each other one gets the last output, and is charged the last time."""

    def __init__(self, run: Callable[[Array], Array]) -> None:
        self._run, self._calls = run, 0
        self._last: tuple[Array, float] | None = None  # one row, and the seconds for each item
        self.skipped_s = 0.0

    def __call__(self, batch: Array) -> Array:
        self._calls += 1
        if self._last is None or self._calls.bit_count() == 1:
            start = perf_counter()
            output = self._run(batch)
            self._last = output[:1], (perf_counter() - start) / len(batch)
            return output
        row, item_s = self._last
        self.skipped_s += item_s * len(batch)
        return row.repeat(len(batch), axis=0)


def time_volume(job: Job[measure.VolumePlan], runtime: Runtime) -> Record:
    """The seconds that the volume would take once its networks are loaded, and which worker says so."""
    samplers: list[_Sampler] = []
    sampled: measure.Loaded = {}
    for metric, steps in measure.loaded_steps(job.plan, runtime).items():
        by_part = {name: _Sampler(step.run) for name, step in steps.items()}
        sampled[job.plan.networks[metric], runtime.device] = {
            name: replace(step, run=by_part[name]) for name, step in steps.items()
        }
        samplers += by_part.values()
    start = perf_counter()
    measure.volume_features(measure.take_volume(job)[0], job.plan, runtime, sampled, case=job.case)
    seconds = perf_counter() - start + sum(sampler.skipped_s for sampler in samplers)
    return {"seconds": seconds, "worker": f"{socket.gethostname()} {os.getpid()}", "device": runtime.device}
