"""A task's ground truth, and its features: measured anew, or taken from what `prepare` stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from scanjudge.contract.task import Context, Task
from scanjudge.core.errors import BadFileError, Finding, blame_ground_truth
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.plugin_code import Plugin
from scanjudge.features.settings import PLANES
from scanjudge.features.volumes import Reading
from scanjudge.io.records import write_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import Extraction, Records, extraction_for
from scanjudge.kinds.ct_generation.inputs import READING_BYTES
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.stores import STALE, Store
from scanjudge.kinds.ct_generation.summary import Collector, Summary
from scanjudge.kinds.ct_generation.training import TrainingFolder
from scanjudge.results.folder import writing_to


@dataclass(frozen=True)
class Truth:
    store: Store
    cases: list[str]  # in the order in which they are measured
    prompts: Mapping[str, str] | None
    training: TrainingFolder | None  # with `copies` only
    plugins: Sequence[Plugin]  # they may register backbones

    @property
    def scans(self) -> dict[str, Source]:
        """Nothing, where only their prepared features were shipped."""
        return {case: self.store.scans[case] for case in self.cases} if self.store.scans else {}

    def stored(self, extraction: Extraction) -> tuple[Summary | None, list[Finding]]:
        def read(path: Path) -> Summary:
            record, spec = extraction.read_store(path, self.cases, self.prompts, self.scans), extraction.spec
            self.store.require_scans(record["sha256"])
            sampled = min(spec.ms_ssim.max_volumes, len(self.cases))
            if "ms_ssim" in spec.metrics and (record.get("ms_ssim") is None or len(record["ms_ssim"]) != sampled):
                raise BadFileError(STALE)
            return Summary.from_record(record)

        return self.store.read(read)

    def jobs(self, extraction: Extraction) -> list[Job[Any]]:
        texts = [] if self.prompts is None else [extraction.text_job(list(self.prompts.values()))]
        return texts + extraction.volume_jobs(self.scans, is_reference=True)

    def measured(self, records: Records, collector: Collector, slices: Path | None = None) -> Summary:
        """Takes the records of `jobs` from the front of `records`."""
        of_prompts = {} if self.prompts is None else next(records)[1]
        summary = collected(islice(records, len(self.cases)), collector, slices)
        by_case = {name: dict(zip(self.cases, values, strict=True)) for name, values in of_prompts.items()}
        return replace(summary, texts=by_case.get("text", {}), cut=by_case.get("cut", {}))


CtTask = Task[CtSpec, Truth]


def collected(records: Records, collector: Collector, slices: Path | None) -> Summary:
    """Each volume's slice features are written to the folder `slices`, if given, on their way through."""
    for n, (job, record) in enumerate(records):
        if slices and (by_plane := {plane: record[plane] for plane in PLANES if plane in record}):
            with writing_to(slices.parents[3]):
                write_record(slices / f"{n}.npz", by_plane, record["sha256"])
        collector.add(job.case, record)
    return collector.summary()


def extraction_of(task: CtTask, context: Context) -> Extraction:
    return extraction_for(
        task.spec,
        task.folder.home,
        plugins=task.truth.plugins,
        weights=context.weights,
        offline=context.offline,
        limits=context.limits,
    )


def verify_references(task: CtTask, context: Context) -> None:
    """It takes seconds, where the networks take minutes."""
    reading = task.spec.reading()
    jobs = [
        Job(read_reference, case, (file,), reading, repr(reading), limits=context.limits, memory_bytes=READING_BYTES)
        for case, file in task.truth.scans.items()
    ]
    context.runner.records(jobs, "Checking the ground truth")


def read_reference(job: Job[Reading], _: Runtime) -> Record:
    with blame_ground_truth(job.files[0].name):
        job.plan.from_file(job.files[0], job.limits, is_reference=True)
    return {}
