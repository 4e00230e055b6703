"""Sends each file to its task and finds every problem in one pass. `evaluate` and `check` both end here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import ALL_CASES, Assignment, Claim, Rules
from scanjudge.core.console import announce
from scanjudge.core.errors import BadFileError, Finding, LimitError, SubmissionError, count, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.measure import notices_in, verification
from scanjudge.execution.jobs import Job, Outcome
from scanjudge.execution.runner import open_runner
from scanjudge.io.names import split_name, split_unread
from scanjudge.io.source import Source
from scanjudge.submission.discover import Submission, discover
from scanjudge.submission.manifest import read_manifest

_OTHER_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar")


def wanted_by(rules: Sequence[Rules]) -> Callable[[str], bool]:
    return lambda name: any(task.place.could_take(name, task) or task.claims(name) for task in rules)


@dataclass
class Validation:
    """`entered` has the tasks for which the submission holds any file."""

    rules: dict[str, Rules]
    entered: dict[str, Assignment]
    problems: list[Finding]
    notices: list[Finding]
    hide_cases: bool

    def all_problems(self, tolerate_failures: bool = True) -> list[Finding]:
        problems = list(self.problems)
        for task, assignment in self.entered.items():
            problems += assignment.problems
            # With nothing to score, worst values would be a plausible score for what is surely a mistake.
            if self.rules[task].on_missing == "reject" or not (assignment.cases and tolerate_failures):
                problems += [problem for case in sorted(assignment.failed) for problem in assignment.failed[case]]
        return problems

    def refuse_if_needed(self) -> None:
        if problems := self.all_problems():
            raise SubmissionError(problems, self.hide_cases)

    def verifications(self, task: str, limits: Limits) -> list[Job[Any]]:
        return [verification(self.rules[task], case, files, limits) for case, files in self.entered[task].cases.items()]

    def sort_outcomes(self, tasks: Iterable[str], outcomes: Iterable[tuple[Job[Any], Outcome]]) -> dict[str, list[Any]]:
        """Record the refusals among `outcomes`, whose tasks are listed alike. Returns the rest, by task."""
        passed: dict[str, list[Any]] = {task: [] for task in self.entered}
        for task, (job, outcome) in zip(tasks, outcomes, strict=True):
            if outcome.problems:
                self.entered[task].fail(job.case, outcome.problems)
            else:
                passed[task].append((job, outcome.record))
        return passed


def validate_headers(rules: Sequence[Rules], submission: Submission, limits: Limits, hide_cases: bool) -> Validation:
    """Everything that can be known without reading voxels. Input past a limit is refused here and now."""
    if submission.problems:
        raise SubmissionError(submission.problems, hide_cases)
    validation = Validation({task.id: task for task in rules}, {}, [], list(submission.notices), hide_cases)
    routed, strays = _route(rules, submission.files, validation.problems)
    if not any(routed.values()) and not validation.problems:
        raise SubmissionError([_nothing_found(rules, strays, submission.notices)], hide_cases)
    if unknown := [file.name for file in strays if split_name(file.name)[1] or split_unread(file.name)[1]]:
        cause = f"{count(len(unknown), 'file')} matched no case and went unscored"
        validation.notices.append(Finding.general(cause, excerpt(unknown)))

    past_limit = False
    for task in rules:
        if task.left_out and isinstance(task.place, PerCase):
            left_out = set(task.left_out)
            of_task = routed[task.id]
            routed[task.id] = [file for file in of_task if left_out.isdisjoint(task.place.submitted([file], task))]
        if not routed[task.id]:
            if task.required:
                validation.problems.append(
                    Finding.general(f"no file was found for task {task.id}", _example(task), task.instructions()[0])
                )
            continue
        assignment = validation.entered[task.id] = task.place.assign(routed[task.id], task, limits)
        for case, files in list(assignment.cases.items()):
            try:
                task.reader.inspect(files, task.expected(case, limits))
            except BadFileError as error:
                past_limit |= isinstance(error, LimitError)
                assignment.fail(case, [error.about(files[0].name)])
    if past_limit:
        validation.refuse_if_needed()
    return validation


def _route(
    rules: Sequence[Rules], files: Sequence[Source], problems: list[Finding]
) -> tuple[dict[str, list[Source]], list[Source]]:
    routed: dict[str, list[Source]] = {task.id: [] for task in rules}
    strays = []
    for file in files:
        claims = {
            task.id: claim
            for task in rules
            if (claim := task.claims(file.name)) or task.place.could_take(file.name, task)
        }
        folders = file.name.casefold().split("/")[:-1]
        by_folder = [task for folder in folders for task in claims if task.casefold() == folder][-1:]
        if not by_folder and not set(folders).isdisjoint(task.id.casefold() for task in rules):
            # In one task's folder, a loose fit must not hand the file to another.
            claims = {task: claim for task, claim in claims.items() if claim > Claim.LOOSE}
        takers = by_folder or [task for task, claim in claims.items() if claim == max(claims.values())]
        if len(takers) == 1:
            routed[takers[0]].append(file)
        elif any(claims.values()) and not split_unread(file.name)[1]:
            fix = f"Put it in a folder named after its task: {excerpt(takers)}."
            problems.append(Finding(file.name, "several tasks have a case of this name", fix=fix))
        else:
            strays.append(file)
    return routed, strays


def _example(task: Rules) -> str:
    name = task.place.example_name(task)
    return f"a name that would match is {name}" if name else ""


def _nothing_found(rules: Sequence[Rules], strays: Sequence[Source], ignored: Sequence[Finding]) -> Finding:
    found = f"found {excerpt(file.name for file in strays[:50])}" if strays else ""
    if any(file.name.lower().endswith(_OTHER_ARCHIVES) for file in strays):
        cause = "no predictions were found, only an archive that is not a zip or lies inside two"
        return Finding.general(cause, found, "Put the files themselves in one .zip.")
    if ignored:
        cause = "no predictions were found outside a folder named `ground_truth`, which is ignored"
        return Finding.general(cause, found, "Rename that folder if it holds your predictions.")
    detail = "; ".join(filter(None, (_example(rules[0]), found)))
    return Finding.general("no predictions were found", detail, rules[0].instructions()[0])


def check(
    input: str | Path,
    manifest: str | Path,
    *,
    workers: int | None = None,
    follow_links: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> dict[str, int]:
    """Task -> number of acceptable cases. Raises `SubmissionError` with every problem.

    A case that would get the worst values counts as a problem here: nobody wants to learn of it afterwards.
    """
    rules = read_manifest(Path(manifest))
    submission = discover(Path(input), wanted_by(rules), limits, follow_links=follow_links)
    validation = validate_headers(rules, submission, limits, hide_cases=False)
    announce([*validation.notices, *(n for found in validation.entered.values() for n in found.notices)], False)
    jobs = [(task, job) for task in validation.entered for job in validation.verifications(task, limits)]
    with open_runner(workers) as runner, runner.run([job for _, job in jobs], "Checking") as done:
        passed = validation.sort_outcomes((task for task, _ in jobs), done)
    announce([notice for outcomes in passed.values() for _, record in outcomes for notice in notices_in(record)], False)
    if problems := validation.all_problems(tolerate_failures=False):
        raise SubmissionError(problems)
    return {
        task: len(validation.rules[task].cases if ALL_CASES in assignment.cases else assignment.cases)
        for task, assignment in validation.entered.items()
    }
