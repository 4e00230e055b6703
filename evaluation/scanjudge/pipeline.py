"""The main job: discover, validate, measure each case, reduce, write."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scanjudge.contract.offers import Audit
from scanjudge.contract.task import Context
from scanjudge.core.console import announce
from scanjudge.core.errors import (
    ChallengeError,
    Finding,
    GroundTruthError,
    SubmissionError,
    UsageError,
    blame_machine,
    excerpt,
)
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.load import LoadedTask, define, hides_cases, load_tasks, task_folders
from scanjudge.engine.score import Scored, not_entered, score
from scanjudge.engine.uncertainty import Uncertainty
from scanjudge.example import is_example
from scanjudge.execution.jobs import Job, WorkerDiedError
from scanjudge.execution.runner import open_runner, with_plugins
from scanjudge.ground_truth.bundles import find_bundle
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Templates, as_layout
from scanjudge.ground_truth.splits import check_split
from scanjudge.io.folders import write_json
from scanjudge.platforms import Platform, get_platform
from scanjudge.results.entries import write_entry
from scanjudge.results.folder import (
    CASES,
    DETAILS,
    FEATURES,
    REPORT,
    claimed,
    require_free,
    staging,
    writing_to,
)
from scanjudge.results.model import SPREAD_ENDING, Result, ScoredTask
from scanjudge.submission.validation import Validation, validate_headers

PathLike = str | Path
_EXAMPLE = Finding.general("this is the EXAMPLE challenge: its data is synthetic and its scores mean nothing")
_PUBLIC_CASES = Finding.general(
    "metrics.json lists each case's name and values, and participants can read that file",
    fix="Turn per_case off if the test set must stay hidden.",
)


@dataclass(frozen=True)
class _Outputs:
    """What to write beside the scores. `spread` and `per_case` are None where each task's settings decide."""

    details: bool
    report: bool
    features: bool
    spread: bool | None
    per_case: bool | None

    def files(self) -> list[str]:
        """Those that are written whatever the tasks are."""
        wanted = {DETAILS: self.details, CASES: self.details, REPORT: self.report}
        return [name for name, is_wanted in wanted.items() if is_wanted]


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
    spread: bool | None = None,
    per_case: bool | None = None,
    follow_links: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    kinds: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    trusted: bool = False,
) -> Result:
    """Score the submission at `input` (a folder or a zip) against the `ground_truth` folder.

    The arguments are the options of `scanjudge evaluate`. Files are written only if `output` is given.
    `scheduler` may also be a Dask `Client`. `kinds` limits the run to tasks of those kinds, and `settings`
    replaces keys of each task's eval_spec.yaml. With `trusted`, the log also has the notices that give ground
    truth away, which otherwise go to the details only.
    Raises `SubmissionError` for a refused submission and `ChallengeError` for a faulty challenge.
    """
    folder = _path(output)
    with blame_machine(), ExitStack() as stack:
        if folder:
            stack.enter_context(claimed(folder))
        host = get_platform(platform)
        check_split(split)
        if on_missing not in (None, "reject", "worst"):
            raise UsageError(f"on_missing must be reject or worst, got {on_missing!r}.")
        if (report or features) and output is None:
            raise UsageError("report and features need an output folder.")
        location, truth, baked = host.locate(_path(input), _path(ground_truth))
        if cache and Path(cache).resolve().is_relative_to(location.resolve()):
            raise UsageError("The cache must not lie inside the submission, which could then supply its own results.")
        details = (report or not host.public_output) if details is None else details
        outputs = _Outputs(details, report, (report and details) if features is None else features, spread, per_case)
        if folder:
            require_free(folder, [host.score_file, *outputs.files()])
        stage = stack.enter_context(staging(folder)) if folder else None

        bundle = find_bundle(benchmark) if benchmark else None
        folders = task_folders(truth, bundle=bundle, baked=baked, layout=as_layout(layout), split=split, limits=limits)
        if settings:
            folders = [replace(place, overrides=dict(settings)) for place in folders]
        if hide_cases is None:
            hide_cases = any(_hides_cases(place, host) for place in folders)
        stack.enter_context(_hiding(hide_cases))
        tasks = load_tasks(_of_kinds(folders, kinds), on_missing)
        if is_example(truth):
            tasks[0] = replace(tasks[0], notices=[_EXAMPLE, *tasks[0].notices])
        announce([notice for task in tasks for notice in task.notices], hide_cases)

        rules = [task.rules for task in tasks]
        private = [path.resolve() for path in (truth, folder, _path(cache), _path(weights)) if path]
        submission = host.discover(location, rules, limits, exclude=private, follow_links=follow_links)
        announce(submission.notices, hide_cases)
        validation = validate_headers(rules, submission, limits, hide_cases)
        announce(validation.notices[len(submission.notices) :], hide_cases)

        runner = stack.enter_context(open_runner(workers, device, batch_size, cache, scheduler))
        context = Context(runner, limits, _path(weights), offline, report=report)
        entered = [task for task in tasks if task.id in validation.entered]
        contexts = {}
        for task in entered:
            # Groups and a report's intervals need the features, even where they are not to be kept.
            if task.groups or (report if features is None else features):
                store = stage or Path(stack.enter_context(TemporaryDirectory()))
                contexts[task.id] = task.context(replace(context, features=store / FEATURES / task.id))
            else:
                contexts[task.id] = task.context(context)
            if folder:
                task.kind.offer(Audit).require_publishable(task.task, contexts[task.id])
        scored = _measure(entered, validation, context, contexts)
        announce([Finding.general(f"task {task.id} was not entered") for task in tasks if task.id not in scored], False)
        if trusted:
            announce([notice for task in scored.values() for notice in task.gathered.private_notices], False)

        uncertainties = {name: Uncertainty(task) for name, task in scored.items()}
        results = [_published(uncertainties[t.id], outputs) if t.id in scored else not_entered(t) for t in tasks]
        _require_distinct_keys(results)
        result = Result.of(results, [str(notice) for notice in validation.notices], host.nested)
        if folder and stage:
            with writing_to(folder):
                _write_beside_scores(stage, result, uncertainties, outputs)
                write_json(stage / host.score_file, result.metrics)
    return result


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


def _hides_cases(folder: TaskFolder, host: Platform) -> bool:
    setting = hides_cases(folder)
    return host.hidden_cases if setting is None else setting


@contextmanager
def _hiding(hide_cases: bool) -> Iterator[None]:
    try:
        yield
    except (GroundTruthError, SubmissionError, WorkerDiedError) as error:
        error.hide_cases = hide_cases
        raise


def _of_kinds(folders: list[TaskFolder], kinds: Sequence[str] | None) -> list[TaskFolder]:
    if not kinds:
        return folders
    wanted = [kinds] if isinstance(kinds, str) else kinds
    chosen = [folder for folder in folders if (folder.info.kind or define(folder)[0].name) in wanted]
    if not chosen:
        raise UsageError(f"The ground truth has no task of the kinds {excerpt(wanted)}.")
    return chosen


def _measure(
    tasks: list[LoadedTask], validation: Validation, context: Context, contexts: Mapping[str, Context]
) -> dict[str, Scored]:
    """Every file is read before anything is refused, so that a participant hears of all problems at once."""
    doomed = bool(validation.all_problems())
    owners: list[str] = []
    jobs: list[Job[Any]] = []
    for loaded in tasks:
        if doomed:
            batch = validation.verifications(loaded.id, context.limits)
        else:
            sent = validation.entered[loaded.id].cases
            batch = loaded.method.jobs([loaded.task.case(name, files, context.limits) for name, files in sent.items()])
        owners += [loaded.id] * len(batch)
        jobs += with_plugins(batch, loaded.definition.plugins)
    with context.runner.run(jobs, "Checking" if doomed else "Reading and scoring") as outcomes:
        passed = validation.sort_outcomes(owners, outcomes)
    validation.refuse_if_needed()

    scored = {}
    for loaded in tasks:
        assignment = validation.entered[loaded.id]
        records = {job.case: record for job, record in passed[loaded.id]}
        failures = [problem for problems in assignment.failed.values() for problem in problems]
        worst = [replace(problem, cause=f"given the worst values: {problem.cause}") for problem in failures]
        scored[loaded.id] = score(loaded, contexts[loaded.id], assignment.cases, records, [*assignment.notices, *worst])
        announce(scored[loaded.id].gathered.notices, validation.hide_cases)
    return scored


def _require_distinct_keys(tasks: Sequence[ScoredTask]) -> None:
    """What is published on request must not take a score's place in metrics.json."""
    keys = {name for task in tasks for name in task.scores}
    for task in tasks:
        added = {name + SPREAD_ENDING: "spread" for name in task.published.get("spread", ())}
        if "per_case" in task.published:
            added["per_case"] = "per_case"
        if shared := sorted(keys & added.keys()):
            raise ChallengeError(
                f"{shared[0]} is a score, which `{added[shared[0]]}` would overwrite in metrics.json. "
                "Rename its label, region or key, or turn that setting off."
            )


def _published(uncertainty: Uncertainty, outputs: _Outputs) -> ScoredTask:
    """With what metrics.json holds on request."""
    result, spec = uncertainty.scored.result, uncertainty.scored.loaded.task.spec
    published: dict[str, Any] = {}
    notices = []
    if spec.spread if outputs.spread is None else outputs.spread:
        published["spread"] = uncertainty.spread()
        if lacking := [name for name in result.whole_set_keys if name not in published["spread"]]:
            fix = "They need more cases, or --features."
            notices.append(Finding.general("some keys have no standard deviation", excerpt(lacking), fix))
    if spec.per_case if outputs.per_case is None else outputs.per_case:
        published["per_case"] = uncertainty.per_case()
        notices.append(_PUBLIC_CASES)
    announce(notices, hide_cases=False)
    return replace(result, published=published, notices=[*result.notices, *map(str, notices)])


def _write_beside_scores(
    stage: Path, result: Result, uncertainties: Mapping[str, Uncertainty], outputs: _Outputs
) -> None:
    if outputs.details:
        records = {name: task.scored.gathered.records | task.stored_draws() for name, task in uncertainties.items()}
        write_entry(stage, result, records)
    if outputs.report:
        from scanjudge.report.page import write_report

        write_report(stage / REPORT, list(result.tasks.values()), uncertainties, result.details["notices"])
    if not outputs.features:
        shutil.rmtree(stage / FEATURES, ignore_errors=True)
