"""What a generation task holds of its ground truth, and the steps that scoring and `prepare` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from scanjudge.contract.task import Context, Task
from scanjudge.core.errors import blame_ground_truth
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.plugin_code import Plugin
from scanjudge.execution.runner import accepted_records
from scanjudge.features import measure
from scanjudge.features.volumes import Reading
from scanjudge.kinds.ct_generation.extraction import Extraction, extraction_for
from scanjudge.kinds.ct_generation.inputs import READING_BYTES
from scanjudge.kinds.ct_generation.references import Records, References
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.training_folder import TrainingFolder


@dataclass(frozen=True)
class Truth:
    references: References
    training: TrainingFolder | None  # with `copies` only
    plugins: Sequence[Plugin]  # they may register backbones


CtTask = Task[CtSpec, Truth]


def extraction_of(task: CtTask, context: Context) -> Extraction:
    return extraction_for(
        task.spec,
        task.folder.home,
        plugins=task.truth.plugins,
        weights=context.weights,
        offline=context.offline,
        limits=context.limits,
    )


@contextmanager
def running_networks(jobs: Sequence[Job[Any]], title: str, context: Context) -> Iterator[Records]:
    try:
        with context.runner.run(jobs, title) as outcomes:
            yield accepted_records(outcomes)
    finally:
        measure.release()


def verify_references(task: CtTask, context: Context) -> None:
    """It takes seconds, where the networks take minutes."""
    reading = task.spec.reading()
    jobs = [
        Job(read_reference, case, (file,), reading, repr(reading), limits=context.limits, memory_bytes=READING_BYTES)
        for case, file in task.truth.references.scans.items()
    ]
    context.runner.records(jobs, "Checking the ground truth")


def read_reference(job: Job[Reading], _: Runtime) -> Record:
    with blame_ground_truth(job.files[0].name):
        job.plan.from_file(job.files[0], job.limits, is_reference=True)
    return {}
