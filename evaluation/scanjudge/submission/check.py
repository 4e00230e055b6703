"""A participant's format check: the evaluator's own validation, without ground truth or torch."""

from pathlib import Path

from scanjudge.contract.rules import ALL_CASES
from scanjudge.core.console import announce
from scanjudge.core.errors import SubmissionError
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.measure import notices_in
from scanjudge.execution.runner import open_runner
from scanjudge.submission.discover import discover
from scanjudge.submission.manifest import read_manifest
from scanjudge.submission.validation import validate_headers, wanted_by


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
    with (
        open_runner(workers) as runner,
        runner.run([job for _, job in jobs], "Checking") as done,
    ):
        passed = validation.sort_outcomes((task for task, _ in jobs), done)
    announce([notice for outcomes in passed.values() for _, record in outcomes for notice in notices_in(record)], False)
    if problems := validation.all_problems(tolerate_failures=False):
        raise SubmissionError(problems)
    return {
        task: len(validation.rules[task].cases if ALL_CASES in assignment.cases else assignment.cases)
        for task, assignment in validation.entered.items()
    }
