"""A task's ground truth and its features: checked, measured anew or prepared, and shipped in an image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from scanjudge.contract.offers import Audit, Preparing, Shipment
from scanjudge.contract.task import Context, Task
from scanjudge.core.console import log
from scanjudge.core.errors import BadFileError, Finding, blame_ground_truth, count
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job, Plugin, Runtime
from scanjudge.features.preprocess import PLANES
from scanjudge.features.volumes import Reading
from scanjudge.io.folders import children
from scanjudge.io.images import copy_image
from scanjudge.io.names import is_image
from scanjudge.io.records import write_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.evidence import Collector, Summary
from scanjudge.kinds.ct_generation.extraction import Extraction, Records, extraction_for, running_networks
from scanjudge.kinds.ct_generation.inputs import READING_BYTES
from scanjudge.kinds.ct_generation.prompts import find_prompts
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.stores import STALE, Store
from scanjudge.kinds.ct_generation.training import TrainingFolder
from scanjudge.results.folder import writing_to

_RELIABLE_CASES = 100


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


def _audit(task: CtTask, context: Context) -> list[Finding]:
    verify_references(task, context)
    cases = len(task.truth.cases)
    if 0 < cases < _RELIABLE_CASES and {"fvd", "fid"} & set(task.spec.metrics):
        cause = f"with {count(cases, 'case')}, a Fréchet distance is noisy and biased"
        return [Finding.general(cause, fix=f"Aim for {_RELIABLE_CASES} or more.")]
    return []


def _write_perfect(task: CtTask, target: Path) -> None:
    """Where `count` asks for more volumes than there are references, they are repeated."""
    scans = task.truth.scans
    if scans and not task.spec.paired:
        files = list(scans.values())
        scans = {f"volume_{n}": files[n % len(files)] for n in range(task.spec.count or len(files))}
    for name, scan in scans.items():
        copy_image(scan, target, name)


def _prepare(task: CtTask, context: Context) -> list[Finding]:
    truth = task.truth
    extraction = extraction_of(task, context)
    notices = [*extraction.notices, *extraction.export()]
    if truth.cases:
        summary, _ = truth.stored(extraction)
        if summary:
            log.info("%s: the prepared features are up to date", task.rules.id)
        else:
            with running_networks(truth.jobs(extraction), f"Preparing {task.rules.id}", context.runner) as records:
                summary = truth.measured(records, Collector(task.spec, halves=True))
            with writing_to(task.folder.data):
                write_record(truth.store.target, summary.to_record(), extraction.store_key(truth.cases, truth.prompts))
        notices += summary.notices
    if truth.training and truth.training.store.is_present:
        notices += truth.training.prepare(context.runner, context.limits)
    return notices + extraction.estimate(context.runner, truth.scans)


def _shipment(task: CtTask) -> Shipment:
    spec, training = task.spec, task.truth.training
    model_files = []
    if spec.backbones().get("clip", "").startswith("local-dir:"):
        model = task.folder.home / spec.clip.model.removeprefix("local-dir:")
        model_files = [path for path in children(model) if path.is_file() and not is_image(path.name)]
    prompts = find_prompts(task.folder.data, task.folder.home)
    of_training = training.store.path if training else None
    may_read_scans = spec.paired and task.references and any(metric.plugin for metric in task.metrics)
    return Shipment(
        summary=f"{task.rules.kind} ({spec.protocol}; {', '.join(spec.backbones().values()) or 'no network'})",
        settings_files=model_files,
        companion_files=_existing(prompts, of_training),
        prepared_files=[] if may_read_scans else _existing(task.truth.store.path, of_training),
        superseded_folders=_existing(training.path) if training and training.is_superseded() else [],
    )


def _existing(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path and path.exists()]


AUDIT = Audit(stand_ins=[], of_references=_audit, write_perfect=_write_perfect)
PREPARING = Preparing(_prepare, _shipment, pip_extras=["ct"])
