"""Chooses an executor from the options, and runs jobs on it with progress."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from scanjudge.core.console import log, track
from scanjudge.core.errors import SubmissionError, UsageError
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Executor, Job, Outcome, Runtime
from scanjudge.execution.local import LocalExecutor
from scanjudge.execution.plugin_code import Plugin
from scanjudge.execution.resources import check_device


@dataclass(frozen=True)
class Runner:
    """`plugins` are loaded wherever one of this runner's jobs runs."""

    executor: Executor
    plugins: tuple[Plugin, ...] = ()

    @contextmanager
    def run(self, jobs: Sequence[Job[Any]], title: str) -> Iterator[Iterator[tuple[Job[Any], Outcome]]]:
        """Each job with its outcome, in order. Leaving the block ends whatever is still running."""
        reused = 0
        jobs = with_plugins(jobs, self.plugins)

        def counted(outcomes: Iterator[Outcome]) -> Iterator[tuple[Job[Any], Outcome]]:
            nonlocal reused
            for job, outcome in zip(jobs, outcomes, strict=True):
                reused += outcome.reused
                yield job, outcome

        outcomes = self.executor.map(jobs)
        shown = track(outcomes, len(jobs), title)
        with closing(cast(Generator[Any, None, None], outcomes)), closing(cast(Generator[Any, None, None], shown)):
            yield counted(shown)
        if reused:
            log.info("%s: %d of %d came from the cache", title, reused, len(jobs))

    def records(self, jobs: Sequence[Job[Any]], title: str) -> dict[str, Record]:
        """Case -> record, for jobs whose files are known to be sound and whose records are small."""
        with self.run(jobs, title) as outcomes:
            return {job.case: record for job, record in accepted_records(outcomes)}


def accepted_records(outcomes: Iterable[tuple[Job[Any], Outcome]]) -> Iterator[tuple[Job[Any], Record]]:
    """The records of jobs on verified files. A problem now means that a file has changed since."""
    for job, outcome in outcomes:
        if outcome.problems:
            raise SubmissionError(outcome.problems)
        yield job, outcome.record


def with_plugins(jobs: Sequence[Job[Any]], plugins: tuple[Plugin, ...]) -> Sequence[Job[Any]]:
    return [replace(job, plugins=plugins) for job in jobs] if plugins else jobs


@contextmanager
def open_runner(
    workers: int | None,
    device: str = "cpu",
    batch_size: int | None = None,
    cache: str | Path | None = None,
    scheduler: Any = None,
) -> Iterator[Runner]:
    check_device(device)
    for name, value in (("workers", workers), ("batch_size", batch_size)):
        if value is not None and value < 1:
            raise UsageError(f"{name} must be at least 1, got {value}.")
    runtime = Runtime(device, batch_size, Path(cache).resolve() if cache else None)
    with ExitStack() as stack:
        if scheduler is None:
            yield Runner(LocalExecutor(runtime, workers))
        else:
            from scanjudge.execution.cluster import ClusterExecutor, connect

            yield Runner(ClusterExecutor(stack.enter_context(connect(scheduler)), runtime))
