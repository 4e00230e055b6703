"""The default executor: this process, or a pool of child processes sized by CPUs, memory and GPUs."""

import queue
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from scanjudge.execution import resources
from scanjudge.execution.child import Child, ChildDiedError
from scanjudge.execution.gpus import usable_gpus
from scanjudge.execution.jobs import AnyJob, Outcome, Runtime, WorkerDiedError, ahead, run_job

_WORTH_A_POOL = 16  # fewer light jobs are done before the workers would have started


@dataclass(frozen=True)
class LocalExecutor:
    runtime: Runtime
    workers: int | None = None

    def devices(self, jobs: Sequence[AnyJob]) -> list[str]:
        """One entry per worker."""
        networks = any(job.weights for job in jobs)
        gpus = usable_gpus(self.runtime.device) if networks else []
        if self.workers or gpus:
            size = self.workers or len(gpus)
        elif networks or len(jobs) >= _WORTH_A_POOL:
            size = resources.pool_size(max(job.memory_bytes for job in jobs))
        else:
            size = 1
        return [gpus[n % len(gpus)] if gpus else "cpu" for n in range(min(size, len(jobs)))]

    def map(self, jobs: Sequence[AnyJob]) -> Generator[Outcome]:
        runtimes = [replace(self.runtime, device=device) for device in self.devices(jobs)]
        if len(runtimes) > 1:
            yield from _in_pool(jobs, runtimes)
        else:
            for n, job in enumerate(jobs):
                yield run_job(job, runtimes[0], jobs[n + 1] if n + 1 < len(jobs) else None)


def _in_pool(jobs: Sequence[AnyJob], runtimes: list[Runtime]) -> Iterator[Outcome]:
    size = len(runtimes)
    threads = dict.fromkeys(resources.THREAD_VARIABLES, str(max(1, resources.usable_cpus() // size)))
    # To read ahead, a worker must know its next job, so those jobs are dealt out in turn: one lane per
    # worker. Other jobs share a single lane and go to whichever worker is free.
    lanes = size if any(job.read_ahead for job in jobs) else 1
    idle: list[queue.SimpleQueue[tuple[Child, Runtime]]] = [queue.SimpleQueue() for _ in range(lanes)]
    pools = [ThreadPoolExecutor(size // lanes) for _ in range(lanes)]
    children: list[Child] = []
    failure: Future[Outcome] = Future()

    def run(n: int) -> Outcome:
        child, runtime = worker = idle[n % lanes].get()
        upcoming = jobs[n + lanes] if lanes > 1 and n + lanes < len(jobs) else None
        try:
            outcome: Outcome = child.call(run_job, jobs[n], runtime, upcoming)
        except Exception as error:
            reported = WorkerDiedError(jobs[n].case, str(error)) if isinstance(error, ChildDiedError) else error
            if not failure.done():
                failure.set_exception(reported)
            raise reported from None
        finally:
            idle[n % lanes].put(worker)
        return outcome

    try:
        for n, runtime in enumerate(runtimes):
            children.append(Child(threads))
            idle[n % lanes].put((children[-1], runtime))
        for future in ahead((pools[n % lanes].submit(run, n) for n in range(len(jobs))), lambda: 4 * size):
            wait([future, failure], return_when=FIRST_COMPLETED)  # a failure need not wait for earlier jobs
            yield (failure if failure.done() else future).result()
    finally:
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        for child in children:
            child.kill()
