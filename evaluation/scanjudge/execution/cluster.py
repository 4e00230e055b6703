"""The same jobs on Dask distributed. Workers read from shared storage and return small records."""

from __future__ import annotations

import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scanjudge.core.errors import ChallengeError, ScanjudgeError, UsageError, count, excerpt, printable
from scanjudge.core.pip_extras import how_to_install
from scanjudge.core.version import __version__
from scanjudge.execution.jobs import AnyJob, Outcome, Runtime, WorkerDiedError, ahead, digest, run_job, stamps
from scanjudge.execution.resources import usable_gpus
from scanjudge.io.source import Source

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_TIMEOUT_S = 15
WORKER_WAIT_S = 600  # for a first worker, and for a new one after all have gone
_IN_FLIGHT_PER_THREAD = 4
_GONE = "The Dask scheduler went away. Run again; --cache keeps finished cases."
_SAME_EVERYWHERE = (
    "Every worker needs the same scanjudge, and the submission, ground truth and weights at the same paths."
)

_verified: set[tuple[Path, str]] = set()  # the weights that this worker has hashed and found right


@contextmanager
def connect(scheduler: str | Path | Client) -> Iterator[Client]:
    """A client for an address or a scheduler file. A `Client` is used as it is, and left open."""
    if not isinstance(scheduler, str | Path):
        yield scheduler
        return
    try:
        from distributed import Client
    except ImportError:
        raise UsageError(f"--scheduler needs Dask: {how_to_install('dask')}.") from None
    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in str(scheduler):
        raise ChallengeError(f"The Dask scheduler file {scheduler} does not exist. Give that file, or tcp://HOST:PORT.")
    try:
        place = {"scheduler_file" if is_file else "address": str(scheduler)}
        client = Client(**place, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise ChallengeError(
            f"The Dask scheduler at {scheduler} cannot be reached ({printable(str(error), 200)}). "
            "Check the address and that `dask scheduler` is running, or leave --scheduler out to run locally."
        ) from None
    with client:
        yield client


def _not_seen(files: int) -> str:
    return f"does not see {count(files, 'file')} as the driver does"


def _worker_faults(version: str, sizes: dict[str, int], weights: set[tuple[Path, str]]) -> list[str]:
    """Runs on each worker."""
    if version != __version__:
        return [f"has scanjudge {__version__}, not {version}"]
    faults = []
    if unseen := sum(not Path(path).is_file() or Path(path).stat().st_size != size for path, size in sizes.items()):
        faults.append(_not_seen(unseen))
    for path, expected in sorted(weights):
        found = digest(Source.of(path))
        if found == expected:
            _verified.add((path, expected))
        else:
            _verified.discard((path, expected))
            faults.append(f"has other weights in {path}" if found else f"cannot read the weights {path}")
    return faults


@cache
def _device_here(asked_for: str) -> str:
    """Runs on each worker, whose offer of a GPU does not show that the GPU works."""
    return "cuda" if usable_gpus(asked_for) else "cpu"


def _run_on_worker(version: str, contents: list[str | None], job: AnyJob, runtime: Runtime) -> Outcome:
    """`contents` are the digests of the job's files as the driver read them."""
    # A worker may have joined after the first check.
    faults = _worker_faults(version, {}, set(job.weights) - _verified)
    before = stamps(job)
    if unseen := sum(digest(file) != expected for file, expected in zip(job.files, contents, strict=True)):
        faults.append(_not_seen(unseen))
    if faults:
        raise ChallengeError(f"A Dask worker {faults[0]}. {_SAME_EVERYWHERE}")
    if runtime.device != "cpu":
        runtime = replace(runtime, device=_device_here("auto" if runtime.device == "auto" else "cuda"))
    outcome = run_job(job, runtime, contents=contents)
    if stamps(job) != before:
        raise ChallengeError("A file changed while a Dask worker was reading it. Run again when the files are at rest.")
    return outcome


@dataclass(frozen=True)
class ClusterExecutor:
    client: Client
    runtime: Runtime

    def _workers(self) -> dict[str, Any]:
        try:
            self.client.wait_for_workers(1, timeout=WORKER_WAIT_S)
        except TimeoutError:
            raise ChallengeError(f"The Dask scheduler had no worker for {WORKER_WAIT_S} seconds.") from None
        return dict(self.client.scheduler_info(n_workers=-1)["workers"])

    def _check_workers(self, jobs: Sequence[AnyJob]) -> None:
        paths = {path for job in jobs for file in job.files for path in file.paths()}
        sizes = {str(path): path.stat().st_size for path in paths if path.is_file()}
        weight_files = {file for job in jobs for file in job.weights}
        try:
            replies = self.client.run(_worker_faults, __version__, sizes, weight_files, on_error="return")
        except (ImportError, AttributeError) as error:
            replies = {"": error}
        faults = [
            f"worker {address} {fault}"
            for address, reply in replies.items()
            if not isinstance(reply, OSError)  # it has just gone, and will get no work
            for fault in (reply if isinstance(reply, list) else [f"cannot run this scanjudge ({type(reply).__name__})"])
        ]
        if faults:
            raise ChallengeError(f"The Dask cluster is not ready: {excerpt(faults, 4)}. {_SAME_EVERYWHERE}")

    def map(self, jobs: Sequence[AnyJob]) -> Generator[Outcome]:
        from distributed.comm.core import CommClosedError

        if not jobs:
            return
        try:
            yield from self._map(jobs)
        except ScanjudgeError:
            raise
        except Exception as error:
            # Any call to the client can be the first to notice, and each raises something else.
            if isinstance(error, CommClosedError | CancelledError) or self.client.status != "running":
                raise ScanjudgeError(_GONE) from None
            raise

    def _map(self, jobs: Sequence[AnyJob]) -> Iterator[Outcome]:
        workers = self._workers()
        self._check_workers(jobs)
        device = self.runtime.device if any(job.weights for job in jobs) else "cpu"
        has_gpu = any(worker["resources"].get("GPU") for worker in workers.values())
        if device.startswith("cuda") and not has_gpu:
            raise ChallengeError(
                'No Dask worker offers a GPU. Start them with --resources "GPU=1", or use --device cpu.'
            )
        on_gpu = has_gpu and device != "cpu"
        runtime = replace(self.runtime, device=device if on_gpu else "cpu")
        started: dict[int, Future[Outcome]] = {}
        digest_once = cache(digest)  # jobs may share a file

        def submit(n: int) -> int:
            # A key of our own: Dask would otherwise reuse a result for equal arguments, whatever the files now hold.
            key = f"scanjudge-{uuid.uuid4().hex}"
            arguments = __version__, [digest_once(file) for file in jobs[n].files], jobs[n], runtime
            needs = {"GPU": 1} if on_gpu else None
            started[n] = self.client.submit(_run_on_worker, *arguments, key=key, resources=needs)
            return n

        try:
            for n in ahead(map(submit, range(len(jobs))), self._window):
                yield self._outcome(started[n], jobs[n].case)
                started.pop(n).release()
        finally:
            if started and self.client.status == "running":
                with suppress(OSError):  # it must not hide why the run ended
                    self.client.cancel(list(started.values()))

    def _window(self) -> int:
        """How many jobs may be in flight. It follows the cluster's size, as a batch system's workers come and go."""
        return max(32, _IN_FLIGHT_PER_THREAD * int(sum(self.client.nthreads().values())))

    def _outcome(self, future: Future[Outcome], case: str) -> Outcome:
        from distributed import KilledWorker

        while True:
            try:
                return future.result(timeout=30)
            except TimeoutError:
                if future.status == "error":
                    raise
                self._workers()  # raises rather than wait for ever on an empty cluster
            except KilledWorker as error:
                raise WorkerDiedError(case, f"it killed {error.allowed_failures + 1} Dask workers") from None
