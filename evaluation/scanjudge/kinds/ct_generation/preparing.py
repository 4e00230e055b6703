"""For the organiser: checking the references, storing their features, and what an image needs."""

from pathlib import Path

from scanjudge.contract.offers import Audit, Preparing, Shipment
from scanjudge.contract.task import Context
from scanjudge.core.console import log
from scanjudge.core.errors import Finding, count
from scanjudge.io.folders import children
from scanjudge.io.images import copy_image
from scanjudge.io.names import is_image
from scanjudge.io.records import write_record
from scanjudge.kinds.ct_generation.extraction import running_networks
from scanjudge.kinds.ct_generation.prompts import find_prompts
from scanjudge.kinds.ct_generation.references import CtTask, extraction_of, verify_references
from scanjudge.kinds.ct_generation.summary import Collector
from scanjudge.results.folder import writing_to

_RELIABLE_CASES = 100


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
    if truth.training and truth.training.is_present:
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
