"""The main job: discover, validate, measure each case, reduce, write."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scanjudge.contract.offers import Audit
from scanjudge.contract.rules import Rules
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
    for_the_organiser,
)
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.choice import metric_names
from scanjudge.engine.load import LoadedTask, define, hides_cases, load_tasks, task_folders
from scanjudge.engine.run_time import RunTimes
from scanjudge.engine.score import Scored, Uncertainty, not_entered, score
from scanjudge.example import is_example
from scanjudge.execution.jobs import Job, WorkerDiedError
from scanjudge.execution.runner import open_runner, with_plugins
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Templates, as_layout, check_split
from scanjudge.ground_truth.pair import is_one_file, one_pair
from scanjudge.ground_truth.task_files import find_bundle
from scanjudge.io.folders import write_json
from scanjudge.platforms import get_platform
from scanjudge.results.entries import read_features, write_entry
from scanjudge.results.folder import (
    CASES,
    DETAILS,
    FEATURES,
    LESIONS,
    REPORT,
    claimed,
    require_free,
    staging,
    writing_to,
)
from scanjudge.results.model import SPREAD_ENDING, Result, ScoredTask
from scanjudge.submission.discover import Submission
from scanjudge.submission.subset import Cases, Subset
from scanjudge.submission.validation import Validation, validate_headers

PathLike = str | Path
_OF_ABSENT_CASES = ("prediction is missing", "scores are missing")
_EXAMPLE = Finding.general("this is the EXAMPLE challenge: its data is synthetic and its scores mean nothing")
_PUBLIC_CASES = Finding.general(
    "metrics.json lists each case's name and values, and participants can read that file",
    fix="Turn per_case off if the test set must stay hidden.",
)


def evaluate(
    input: PathLike | None = None,
    ground_truth: PathLike | None = None,
    *,
    output: PathLike | None = None,
    workers: int | None = None,
    benchmark: PathLike | None = None,
    layout: Templates = None,
    split: str = "test",
    metric: str | Sequence[str] | None = None,
    cases: Cases | None = None,
    platform: str | None = None,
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
    """Score `input`, a folder or a zip, against the `ground_truth` folder, or one file against another.

    The arguments are the options of `scanjudge evaluate`. Files are written only if `output` is given.
    `cases` may also be a list of ids, and `scheduler` a Dask `Client`. `kinds` limits the run to tasks of those kinds,
    and `settings` replaces keys of each task's eval_spec.yaml. With `trusted`, the log also has the notices that give
    ground truth away, which otherwise go to the details only.
    Raises `SubmissionError` for a refused submission and `ChallengeError` for a faulty challenge.
    """
    folder = _path(output)
    with blame_machine(), ExitStack() as stack:
        if folder:
            stack.enter_context(claimed(folder))
        host = get_platform(platform or "files")
        check_choices(split, on_missing)
        if report and output is None:
            raise UsageError("A report needs an output folder: give --output.")
        location, truth, baked = host.locate(_path(input), _path(ground_truth))
        if cache and Path(cache).resolve().is_relative_to(location.resolve()):
            raise UsageError("The cache must not lie inside the submission, which could then supply its own results.")
        details = (report or not host.public_output) if details is None else details
        keeps_features = (report and details) if features is None else features
        if folder:
            wanted = {host.score_file: True, DETAILS: details, CASES: details, REPORT: report}
            require_free(folder, [name for name, is_wanted in wanted.items() if is_wanted])
        stage = stack.enter_context(staging(folder)) if folder else None

        bundle = find_bundle(benchmark) if benchmark else None
        pair = None
        if is_one_file(truth):
            if platform is None and not hide_cases:
                trusted = True
                stack.enter_context(for_the_organiser())
            pair = one_pair(truth, location, Path(stack.enter_context(TemporaryDirectory())), bundle, limits)
            folders = [replace(pair.folder, reveal=trusted)]
        else:
            options = {"baked": baked, "layout": as_layout(layout), "split": split, "reveal": trusted}
            folders = task_folders(truth, bundle=bundle, limits=limits, **options)
        if settings:
            folders = [replace(place, overrides=dict(settings)) for place in folders]
        if not input or platform not in (None, "files"):
            folders = [replace(place, on_platform=True) for place in folders]
        if hide_cases is None:
            hide_cases = any(hides_cases(place, host.hidden_cases) for place in folders)
        stack.enter_context(_hiding(hide_cases))
        if input and platform is None and cases is None:
            stack.enter_context(_advising_a_subset())
        private = [path.resolve() for path in (truth, folder, _path(cache), _path(weights)) if path]

        def discover(rules: Sequence[Rules]) -> Submission:
            if pair and pair.prediction:
                return Submission([pair.prediction])
            return host.discover(location, rules, limits, exclude=private, follow_links=follow_links)

        tasks = _load(_of_kinds(folders, kinds), on_missing, metric, cases, discover)
        first_notices = pair.notices if pair else [_EXAMPLE] if is_example(truth) else []
        tasks[0] = replace(tasks[0], notices=[*first_notices, *tasks[0].notices])
        announce([notice for task in tasks for notice in task.notices], hide_cases)

        tasks = [replace(task, method=replace(task.method, lists_objects=details)) for task in tasks]
        if folder and any(task.method.has_object_table for task in tasks):
            require_free(folder, [LESIONS])

        rules = [task.rules for task in tasks]
        submission = discover(rules)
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
        scored = _measure(entered, validation, context, contexts, submission.run_times)
        announce([Finding.general(f"task {task.id} was not entered") for task in tasks if task.id not in scored], False)
        if trusted and not hide_cases:
            announce([notice for task in scored.values() for notice in task.gathered.private_notices], False)

        uncertainties = {name: Uncertainty(task) for name, task in scored.items()}
        published = {name: with_published(task, spread, per_case) for name, task in uncertainties.items()}
        for name, uncertainty in uncertainties.items():
            draws = uncertainty.stored_draws() if details else {}
            held = read_features(contexts[name].features) if details and keeps_features and not folder else {}
            published[name] = replace(published[name], records={**published[name].records, **draws, **held})
        results = [published.get(task.id) or not_entered(task) for task in tasks]
        require_distinct_keys(results)
        result = Result.of(results, [str(notice) for notice in validation.notices], host.nested)
        result = replace(result, folder=folder and folder.resolve(), hides_cases=hide_cases or host.public_output)
        if folder and stage:
            with writing_to(folder):
                _write_details(stage, result, uncertainties, details, report)
                if not keeps_features:
                    shutil.rmtree(stage / FEATURES, ignore_errors=True)
                write_json(stage / host.score_file, result.metrics)
    return result


def check_choices(split: str, on_missing: str | None) -> None:
    check_split(split)
    if on_missing not in (None, "reject", "worst"):
        raise UsageError(f"on_missing must be reject or worst, got {on_missing!r}.")


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


@contextmanager
def _hiding(hide_cases: bool) -> Iterator[None]:
    try:
        yield
    except (GroundTruthError, SubmissionError, WorkerDiedError) as error:
        error.hide_cases = hide_cases
        raise


@contextmanager
def _advising_a_subset() -> Iterator[None]:
    try:
        yield
    except SubmissionError as error:
        if any(problem.cause in _OF_ABSENT_CASES for problem in error.problems):
            error.advice = "To score only some cases, such as one fold, add `--cases submitted` or `--cases FILE`."
        raise


def _load(
    folders: list[TaskFolder],
    on_missing: str | None,
    metric: str | Sequence[str] | None,
    cases: Cases | None,
    discover: Callable[[Sequence[Rules]], Submission],
) -> list[LoadedTask]:
    if cases is None:
        return load_tasks(folders, on_missing, metric_names(metric))
    subset = Subset(cases, [folder.id for folder in folders], lambda rules: discover([rules]).files)
    tasks = load_tasks(folders, on_missing, metric_names(metric), subset.choose)
    subset.require_known()
    return tasks


def _of_kinds(folders: list[TaskFolder], kinds: Sequence[str] | None) -> list[TaskFolder]:
    if not kinds:
        return folders
    wanted = [kinds] if isinstance(kinds, str) else kinds
    chosen = [folder for folder in folders if (folder.info.kind or define(folder)[0].name) in wanted]
    if not chosen:
        raise UsageError(f"The ground truth has no task of the kinds {excerpt(wanted)}.")
    return chosen


def _measure(
    tasks: list[LoadedTask],
    validation: Validation,
    context: Context,
    contexts: Mapping[str, Context],
    run_times: Mapping[str, RunTimes],
) -> dict[str, Scored]:
    """Every file is read before anything is refused, so that a participant hears of all problems at once."""
    doomed = bool(validation.all_problems())
    owners: list[str] = []
    jobs: list[Job[Any]] = []
    for loaded in tasks:
        if doomed:
            batch = validation.verifications(loaded.id, context.limits)
        else:
            by_case = validation.entered[loaded.id].cases.items()
            batch = loaded.method.jobs([loaded.task.case(name, files, context.limits) for name, files in by_case])
        owners += [loaded.id] * len(batch)
        jobs += with_plugins(batch, loaded.definition.plugins)
    with context.runner.run(jobs, "Checking" if doomed else "Reading and scoring") as outcomes:
        passed = validation.sort_outcomes(owners, outcomes)
    validation.refuse_if_needed()

    scored = {}
    for loaded in tasks:
        records = {job.case: record for job, record in passed[loaded.id]}
        sent = validation.entered[loaded.id]
        scored[loaded.id] = score(loaded, contexts[loaded.id], sent, records, run_times.get(loaded.id))
        announce(scored[loaded.id].gathered.notices, validation.hide_cases)
    return scored


def require_distinct_keys(tasks: Sequence[ScoredTask]) -> None:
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


def with_published(uncertainty: Uncertainty, spread: bool | None, per_case: bool | None) -> ScoredTask:
    """With what metrics.json holds on request. Where an option is None, the task's setting decides."""
    result, spec = uncertainty.scored.result, uncertainty.scored.loaded.task.spec
    published: dict[str, Any] = {}
    notices = []
    if spec.spread if spread is None else spread:
        published["spread"] = uncertainty.spread()
        if lacking := [name for name in result.whole_set_keys if name not in published["spread"]]:
            fix = "They need more cases, or --features."
            notices.append(Finding.general("some keys have no standard deviation", excerpt(lacking), fix))
    if spec.per_case if per_case is None else per_case:
        published["per_case"] = uncertainty.per_case()
        notices.append(_PUBLIC_CASES)
    announce(notices, hide_cases=False)
    return replace(result, published=published, notices=[*result.notices, *map(str, notices)])


def _write_details(stage: Path, result: Result, tasks: Mapping[str, Uncertainty], details: bool, report: bool) -> None:
    if details:
        write_entry(stage, result)
    if report:
        from scanjudge.report.page import write_report

        write_report(stage / REPORT, list(result.tasks.values()), tasks, result.details["notices"])
