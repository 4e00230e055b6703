"""The main job: discover, validate, measure each case, reduce, write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from scanjudge.bundles import find_bundle
from scanjudge.core.console import announce
from scanjudge.core.errors import Finding, GroundTruthError, SubmissionError, UsageError
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Record
from scanjudge.example import is_example
from scanjudge.execution.jobs import Job, Outcome, WorkerDiedError
from scanjudge.execution.runner import Runner, open_runner
from scanjudge.ground_truth.layouts import Templates, as_layout
from scanjudge.ground_truth.splits import check_split
from scanjudge.io.atomic import write_json
from scanjudge.io.records import fingerprint, write_record
from scanjudge.platforms import get_platform
from scanjudge.platforms.grand_challenge import discover_jobs
from scanjudge.results import folder as out
from scanjudge.results.model import DETAILS_FORMAT, Result, TaskResult, task_details
from scanjudge.submission.discover import discover
from scanjudge.submission.validation import Validation, validate_headers, wanted_by
from scanjudge.tasks.base import Context, Task
from scanjudge.tasks.challenge import all_keys, hides_cases, load_task, prefixes, task_folders

PathLike = str | Path


def evaluate(
    input: PathLike | None = None,
    ground_truth: PathLike | None = None,
    *,
    output: PathLike | None = None,
    workers: int | None = None,
    benchmark: PathLike | None = None,
    layout: Templates = None,
    split: str = "test",
    platform: str = "files",
    on_missing: str | None = None,
    hide_cases: bool | None = None,
    weights: PathLike | None = None,
    offline: bool = False,
    cache: PathLike | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    scheduler: Any = None,
    report: bool = False,
    details: bool | None = None,
    features: bool | None = None,
    follow_links: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    kinds: Sequence[str] | None = None,
) -> Result:
    """Score the submission at `input` (a folder or a zip) against the `ground_truth` folder.

    The arguments are the options of `scanjudge evaluate`. Files are written only if `output` is given.
    `scheduler` may also be a Dask `Client`, and `kinds` limits the run to tasks of those kinds.
    Raises `SubmissionError` for a refused submission and `ChallengeError` for a faulty challenge.
    """
    folder = _path(output)
    if folder:
        out.set_aside(folder)
    host = get_platform(platform)
    check_split(split)
    if on_missing not in (None, "reject", "worst"):
        raise UsageError(f"on_missing must be reject or worst, got {on_missing!r}.")
    if (report or features) and output is None:
        raise UsageError("report and features need an output folder.")
    location, truth, baked = host.locate(_path(input), _path(ground_truth))
    private = [path.resolve() for path in (truth, folder, _path(cache), _path(weights)) if path]
    if cache and Path(cache).resolve().is_relative_to(location.resolve()):
        raise UsageError("The cache must not lie inside the submission, which could then supply its own results.")

    with ExitStack() as stack:
        stage = stack.enter_context(out.staging(folder)) if folder else None
        bundle = find_bundle(benchmark) if benchmark else None
        folders = task_folders(truth, bundle=bundle, baked=baked, layout=as_layout(layout), split=split)
        if hide_cases is None:
            hide_cases = any(host.algorithm_jobs if (own := hides_cases(f)) is None else own for f in folders)
        stack.enter_context(_hiding(hide_cases))
        tasks = [load_task(f, on_missing) for f in folders if not kinds or f.info.kind in kinds]
        all_keys(tasks)
        rules = [task.rules for task in tasks]
        if is_example(truth):
            tasks[0].notices.insert(
                0, Finding("", "this is the EXAMPLE challenge: its data is synthetic and its scores mean nothing")
            )
        announce([notice for task in tasks for notice in task.notices], hide_cases)

        if host.algorithm_jobs:
            submission = discover_jobs(location, rules, limits)
        else:
            submission = discover(location, wanted_by(rules), limits, exclude=private, follow_links=follow_links)
        announce(submission.notices, hide_cases)
        validation = validate_headers(rules, submission, limits, hide_cases)
        announce(validation.notices[len(submission.notices) :], hide_cases)

        keep_features = report if features is None else features
        common = Context(limits, _path(weights), offline, report=report)
        contexts = {
            task.rules.id: replace(
                common, features=stage / out.FEATURES / task.rules.id if stage and keep_features else None
            )
            for task in tasks
        }
        runner = stack.enter_context(open_runner(workers, device, batch_size, cache, scheduler))
        results = _measure(
            [task for task in tasks if task.rules.id in validation.entered], validation, runner, contexts
        )
        result = _merge(tasks, results, validation, host.nested)

        if folder and stage:
            pictures = {
                task.rules.id: task.illustrate(results[task.rules.id], validation.entered[task.rules.id].cases, common)
                for task in tasks
                if report and task.rules.id in results
            }
            with out.writing_to(folder):
                if report or (not host.public_output if details is None else details):
                    _write_details(stage, result, results)
                if report:
                    from scanjudge.report.page import write_report

                    write_report(stage, pictures)
                write_json(stage / host.score_file, result.metrics)
    return result


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


@contextmanager
def _hiding(hide_cases: bool) -> Iterator[None]:
    try:
        yield
    except (GroundTruthError, SubmissionError, WorkerDiedError) as error:
        error.hide_cases = hide_cases
        raise


def _measure(
    tasks: list[Task], validation: Validation, runner: Runner, contexts: dict[str, Context]
) -> dict[str, TaskResult]:
    """Cheap tasks are checked by measuring them. Costly ones wait until the whole submission is known to be sound."""
    doomed = bool(validation.all_problems())
    owners: list[str] = []
    jobs: list[Job[Any]] = []
    for task in tasks:
        name, context = task.rules.id, contexts[task.rules.id]
        if doomed or task.costly:
            batch = validation.verifications(name, context.limits)
        else:
            batch = task.measurements(validation.entered[name].cases, context)
        owners += [name] * len(batch)
        jobs += batch
    with runner.run(jobs, "Checking" if doomed else "Reading and scoring") as outcomes:
        measured = validation.note(owners, outcomes)
    validation.refuse_if_needed()

    first = [job for task in tasks for job in task.start(contexts[task.rules.id])]
    with runner.run(first, "Checking the ground truth") as outcomes:
        list(_records(outcomes))
    results = {}
    for task in tasks:
        name, context, assignment = task.rules.id, contexts[task.rules.id], validation.entered[task.rules.id]
        if task.costly:
            with runner.run(task.measurements(assignment.cases, context), f"Scoring {name}") as outcomes:
                result = task.reduce(_records(outcomes), context)
        else:
            result = task.reduce(measured[name], context)
        failures = [problem for problems in assignment.failed.values() for problem in problems]
        worst = [replace(problem, cause=f"given the worst values: {problem.cause}") for problem in failures]
        result.notices = [*assignment.notices, *worst, *result.notices]
        announce(result.notices, validation.hide_cases)
        result.notices = [*task.notices, *result.notices]
        results[name] = result
    return results


def _records(outcomes: Iterable[tuple[Job[Any], Outcome]]) -> Iterator[tuple[Job[Any], Record]]:
    for job, outcome in outcomes:
        if outcome.problems:  # the file has changed since it was verified
            raise SubmissionError(outcome.problems)
        yield job, outcome.record


def _merge(tasks: list[Task], results: dict[str, TaskResult], validation: Validation, nested: bool) -> Result:
    prefix = prefixes(tasks)
    entries = {
        task.rules.id: task_details(
            task.rules.kind, task.score_keys(), prefix[task.rules.id], results.get(task.rules.id)
        )
        for task in tasks
    }
    announce([Finding("", f"task {name} was not entered") for name in entries if name not in results], False)
    notices = [str(notice) for notice in validation.notices]
    return Result({"format": DETAILS_FORMAT, "tasks": entries, "notices": notices}, nested)


def _write_details(stage: Path, result: Result, results: dict[str, TaskResult]) -> None:
    write_json(stage / out.DETAILS, result.details)
    out.write_csv(stage / out.CASES, out.case_rows(result.details))
    for task, task_result in results.items():
        key = fingerprint(result.details["tasks"][task]["scores"])
        for name, record in task_result.resampling.items():
            write_record(stage / out.RESAMPLING / task / f"{name}.npz", record, key)
