"""Runs jobs with progress: in this process, in a pool of child processes, or on a cluster."""

from __future__ import annotations

import queue
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from scanjudge.core.console import log, track
from scanjudge.core.errors import SubmissionError, UsageError
from scanjudge.core.types import Record
from scanjudge.execution.child import Child, ChildDiedError
from scanjudge.execution.jobs import AnyJob, Outcome, Plugin, Runtime, WorkerDiedError, ahead, run_job
from scanjudge.execution.resources import THREAD_VARIABLES, check_device, pool_size, usable_cpus, usable_gpus

_WORTH_A_POOL = 16  # fewer light jobs are done before the workers would have started
if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class LocalExecutor:
    runtime: Runtime
    workers: int | None = None

    def devices(self, jobs: Sequence[AnyJob]) -> list[str]:
        """One entry per worker."""
        networks = any(job.weights for job in jobs)
        gpus = usable_gpus(self.runtime.device) if networks else []
        size = self.workers or len(gpus)
        if not size and (networks or len(jobs) >= _WORTH_A_POOL):
            size = pool_size(max(job.memory_bytes for job in jobs))
        return [gpus[n % len(gpus)] if gpus else "cpu" for n in range(min(size or 1, len(jobs)))]

    def map(self, jobs: Sequence[AnyJob]) -> Generator[Outcome]:
        runtimes = [replace(self.runtime, device=device) for device in self.devices(jobs)]
        if len(runtimes) > 1:
            yield from _in_pool(jobs, runtimes)
        else:
            for n, job in enumerate(jobs):
                yield run_job(job, runtimes[0], jobs[n + 1] if n + 1 < len(jobs) else None)


def _in_pool(jobs: Sequence[AnyJob], runtimes: list[Runtime]) -> Iterator[Outcome]:
    size = len(runtimes)
    threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, usable_cpus() // size)))
    # To read ahead, a worker must know its next job, so those jobs are dealt out in turn: one lane per
    # worker. Other jobs share a single lane and go to whichever worker is free.
    lanes = size if any(job.read_ahead for job in jobs) else 1
    idle: list[queue.SimpleQueue[tuple[Child, Runtime]]] = [queue.SimpleQueue() for _ in range(lanes)]
    pools = [ThreadPoolExecutor(size // lanes) for _ in range(lanes)]
    failure: Future[Outcome] = Future()

    def run(n: int) -> Outcome:
        child, runtime = worker = idle[n % lanes].get()
        upcoming = jobs[n + lanes] if lanes > 1 and n + lanes < len(jobs) else None
        try:
            return child.call(run_job, jobs[n], runtime, upcoming)
        except Exception as error:
            reported = WorkerDiedError(jobs[n].case, str(error)) if isinstance(error, ChildDiedError) else error
            if not failure.done():
                failure.set_exception(reported)
            raise reported from None
        finally:
            idle[n % lanes].put(worker)

    with ExitStack() as at_the_end:  # in reverse, so that no job starts once the children are gone
        for n, runtime in enumerate(runtimes):
            child = Child(threads)
            at_the_end.callback(child.kill)
            idle[n % lanes].put((child, runtime))
        for pool in pools:
            at_the_end.callback(pool.shutdown, wait=False, cancel_futures=True)
        for future in ahead((pools[n % lanes].submit(run, n) for n in range(len(jobs))), lambda: 4 * size):
            wait([future, failure], return_when=FIRST_COMPLETED)  # a failure need not wait for earlier jobs
            yield (failure if failure.done() else future).result()


@dataclass(frozen=True)
class Runner:
    """`plugins` are loaded wherever one of this runner's jobs runs."""

    map: Callable[[Sequence[AnyJob]], Generator[Outcome]]  # in the jobs' order; closing it stops the work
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

        with closing(self.map(jobs)) as outcomes, closing(track(outcomes, len(jobs), title)) as shown:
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
        yield Runner(LocalExecutor(runtime, workers).map)
        return
    from scanjudge.execution.cluster import ClusterExecutor, connect

    with connect(scheduler) as client:
        yield Runner(ClusterExecutor(client, runtime).map)
