"""Checks the ground truth, tells how lazy submissions would score, and stores the references' features."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.contract.offers import Audit, Preparing
from scanjudge.contract.rules import Files
from scanjudge.contract.task import EMPTY, AnyTask, Context, answer_role
from scanjudge.core.console import announce
from scanjudge.core.errors import (
    Finding,
    GroundTruthError,
    SubmissionError,
    excerpt,
    for_the_organiser,
)
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.load import LoadedTask, load_tasks, task_folders
from scanjudge.engine.score import gather
from scanjudge.execution.runner import open_runner
from scanjudge.io.images import copy_image

_IDENTICAL = "identical"  # the references themselves
_TRIED_CASES = 5  # for any stand-in but the first, as those can be slow to score


def prepare(
    ground_truth: str | Path,
    *,
    weights: str | Path | None = None,
    offline: bool = False,
    cache: str | Path | None = None,
    workers: int | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    scheduler: Any = None,
    limits: Limits = DEFAULT_LIMITS,
) -> list[str]:
    """Returns the warnings. A task whose references will be mounted later gets its weights only."""
    warnings: list[str] = []
    with for_the_organiser(), open_runner(workers, device, batch_size, cache, scheduler) as runner:
        context = Context(runner, limits, Path(weights) if weights else None, offline)
        tasks = load_tasks(task_folders(Path(ground_truth), allow_empty=True, reveal=True, limits=limits))

        def tell(findings: list[Finding]) -> None:
            announce(findings, hide_cases=False)
            warnings.extend(map(str, findings))

        for loaded in tasks:
            tell([*loaded.notices, *audit(loaded, loaded.context(context))])
        for loaded in tasks:
            tell(loaded.kind.offer(Preparing).prepare(loaded.task, loaded.context(context)))
    return warnings


def audit(loaded: LoadedTask, context: Context) -> list[Finding]:
    """Reads every reference that is present. Raises for an unusable one, and warns of what is unwise."""
    task, offer = loaded.task, loaded.kind.offer(Audit)
    findings = offer.of_references(task, context)
    stand_ins = offer.stand_ins
    if stand_ins is None:
        stand_ins = [EMPTY] if task.rules.reader.has_empty else [_IDENTICAL] if answer_role(task.inputs) else []
        if not stand_ins:
            for name in task.references:
                task.case(name, (), context.limits).digest()  # which reads each of its references
    for position, stand_in in enumerate(stand_ins if task.references else []):
        names = list(task.references)
        if position:
            names = [names[n] for n in np.unique(np.linspace(0, len(names) - 1, _TRIED_CASES).round().astype(int))]
        files = {name: _answer(task, name) if stand_in == _IDENTICAL else () for name in names}
        jobs = loaded.method.jobs([task.case(name, files[name], context.limits, stand_in) for name in names])
        try:
            records = context.runner.records(jobs, f"Scoring an {stand_in} submission")
        except SubmissionError as error:
            raise GroundTruthError(error.problems[0]) from None
        scoring, _, reducer = gather(loaded, context, {}, records)
        scores = {metric.key: reducer.score(metric.score_key) for metric in task.metrics}
        shown = excerpt((f"{key} {score:.4g}" for key, score in scores.items() if math.isfinite(score)), 12)
        where = f", on {len(names)} of its cases" if len(names) < len(task.references) else ""
        findings.append(Finding.general(f"an {stand_in} submission would score {shown} in task {loaded.id}{where}"))
        if not position:
            findings += offer.of_stand_in(scoring)
    offer.require_publishable(task, context)
    return findings


def write_perfect_submission(loaded: LoadedTask, target: Path) -> None:
    """As a participant would send it. An organiser checks their image with it."""
    target.mkdir(parents=True, exist_ok=True)
    task = loaded.task
    if write := loaded.kind.offer(Audit).write_perfect:
        write(task, target)
        return
    for case in task.references:
        file = _answer(task, case)[0]
        if task.rules.place.holds_images:
            copy_image(file, target, case)
        else:
            shutil.copyfile(file.path, target / (case + file.path.suffix))


def _answer(task: AnyTask, case: str) -> Files:
    by_role = task.references[case]
    return by_role[answer_role(task.inputs) or next(iter(by_role))]
