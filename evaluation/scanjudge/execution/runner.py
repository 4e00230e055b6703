"""Chooses an executor from the options, and runs jobs on it with progress."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from scanjudge.core.console import log, track
from scanjudge.core.errors import SubmissionError, UsageError
from scanjudge.core.types import Record
from scanjudge.execution.jobs import AnyJob, Executor, Outcome, Runtime
from scanjudge.execution.local import LocalExecutor
from scanjudge.execution.plugin_code import Plugin
from scanjudge.execution.resources import check_device

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Runner:
    """`plugins` are loaded wherever one of this runner's jobs runs."""

    executor: Executor
    plugins: tuple[Plugin, ...] = ()

    @contextmanager
    def run(self, jobs: Sequence[AnyJob], title: str) -> Iterator[Iterator[tuple[AnyJob, Outcome]]]:
        """Each job with its outcome, in order. Leaving the block ends whatever is still running."""
        reused = 0
        jobs = with_plugins(jobs, self.plugins)

        def counted(outcomes: Iterator[Outcome]) -> Iterator[tuple[AnyJob, Outcome]]:
            nonlocal reused
            for job, outcome in zip(jobs, outcomes, strict=True):
                reused += outcome.reused
                yield job, outcome

        with closing(self.executor.map(jobs)) as outcomes, closing(track(outcomes, len(jobs), title)) as shown:
            yield counted(shown)
        if reused:
            log.info("%s: %d of %d came from the cache", title, reused, len(jobs))

    def records(self, jobs: Sequence[AnyJob], title: str) -> dict[str, Record]:
        """Case -> record, for jobs whose files are known to be sound and whose records are small."""
        with self.run(jobs, title) as outcomes:
            return {job.case: record for job, record in accepted_records(outcomes)}


def accepted_records(outcomes: Iterable[tuple[AnyJob, Outcome]]) -> Iterator[tuple[AnyJob, Record]]:
    """The records of jobs on verified files. A problem now means that a file has changed since."""
    for job, outcome in outcomes:
        if outcome.problems:
            raise SubmissionError(outcome.problems)
        yield job, outcome.record


def with_plugins(jobs: Sequence[AnyJob], plugins: tuple[Plugin, ...]) -> Sequence[AnyJob]:
    return [replace(job, plugins=plugins) for job in jobs] if plugins else jobs


@contextmanager
def open_runner(
    workers: int | None,
    device: str = "cpu",
    batch_size: int | None = None,
    cache: str | Path | None = None,
    scheduler: str | Path | Client | None = None,
) -> Iterator[Runner]:
    check_device(device)
    for name, value in (("workers", workers), ("batch_size", batch_size)):
        if value is not None and value < 1:
            raise UsageError(f"{name} must be at least 1, got {value}.")
    runtime = Runtime(device, batch_size, Path(cache).resolve() if cache else None)
    if scheduler is None:
        yield Runner(LocalExecutor(runtime, workers))
        return
    from scanjudge.execution.cluster import ClusterExecutor, connect

    with connect(scheduler) as client:
        yield Runner(ClusterExecutor(client, runtime))
