"""For the organiser: checking the references, storing their features, and what an image needs."""

from __future__ import annotations

from pathlib import Path

from scanjudge.contract.offers import Audit, Preparing, Shipment
from scanjudge.contract.task import Context
from scanjudge.core.console import log
from scanjudge.core.errors import Finding, count
from scanjudge.io.folders import children
from scanjudge.io.images import copy_image
from scanjudge.io.names import is_image
from scanjudge.kinds.ct_generation.prompts import find_prompts
from scanjudge.kinds.ct_generation.task import CtTask, extraction_of, running_networks, verify_references

_RELIABLE_CASES = 100


def _audit(task: CtTask, context: Context) -> list[Finding]:
    verify_references(task, context)
    cases = len(task.truth.references.cases)
    if 0 < cases < _RELIABLE_CASES and {"fvd", "fid"} & set(task.spec.metrics):
        cause = f"with {count(cases, 'case')}, a Fréchet distance is noisy and biased"
        return [Finding.general(cause, fix=f"Aim for {_RELIABLE_CASES} or more.")]
    return []


def _write_perfect(task: CtTask, target: Path) -> None:
    """Where `count` asks for more volumes than there are references, they are repeated."""
    scans = task.truth.references.scans
    if scans and not task.spec.paired:
        files = list(scans.values())
        scans = {f"volume_{n}": files[n % len(files)] for n in range(task.spec.count or len(files))}
    for name, scan in scans.items():
        copy_image(scan, target, name)


def _prepare(task: CtTask, context: Context) -> list[Finding]:
    references, training = task.truth.references, task.truth.training
    extraction = extraction_of(task, context)
    notices = [*extraction.notices, *extraction.export()]
    stored = references.stored(extraction)[0] if references.cases else None
    if stored:
        log.info("%s: the prepared features are up to date", task.rules.id)
        notices += stored.summary.notices
    elif references.cases:
        with running_networks(references.jobs(extraction), f"Preparing {task.rules.id}", context) as records:
            notices += references.write_store(records, extraction).notices
    if training and training.is_present:
        notices += training.prepare(context.runner, context.limits)
    return notices + extraction.estimate(context.runner, references.scans)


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
        prepared_files=[] if may_read_scans else _existing(task.truth.references.store.path, of_training),
        superseded_folders=_existing(training.path) if training and training.is_superseded() else [],
    )


def _existing(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path and path.exists()]


AUDIT = Audit(stand_ins=[], of_references=_audit, write_perfect=_write_perfect)
PREPARING = Preparing(_prepare, _shipment, pip_extras=["ct"])
