"""What travels to a worker, as small picklable values: one case's work and the plug-ins' code. And its cache."""

from __future__ import annotations

import ast
import hashlib
import linecache
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.util import decode_source
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from scanjudge.core.errors import (
    BadFileError,
    ChallengeError,
    Finding,
    ScanjudgeError,
    SubmissionError,
    blame_machine,
    blame_plugin,
    printable,
)
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Record
from scanjudge.core.version import __version__
from scanjudge.io.records import fingerprint, read_record, write_record
from scanjudge.io.source import Source
from scanjudge.results.folder import keep_from_git

ENTRY_POINT_GROUP = "scanjudge"
_loading = threading.RLock()  # a Dask worker unpickles jobs in several threads
Plan = TypeVar("Plan")
Item = TypeVar("Item")
Stamp = tuple[int, ...] | None  # changes whenever a file is written or replaced

_read_ahead: dict[tuple[Source, ...], list[Stamp]] = {}  # as the files were when this process began to read them


@dataclass(frozen=True)
class Plugin:
    """Every worker runs the bytes that were hashed: one file's `source`, or the entry point `installed_as`."""

    name: str
    source: bytes = field(repr=False)
    installed_as: str = ""
    release: str = ""

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update(fields)
        self.module()

    @cached_property
    def sha256(self) -> str:
        """Line ends do not count, as Git changes them on some systems."""
        return hashlib.sha256(self.release.encode() + self.source.replace(b"\r\n", b"\n")).hexdigest()

    def module(self) -> ModuleType:
        with _loading, blame_plugin(self.name, "loading the plug-in"):
            if self.installed_as:
                return import_module(self.installed_as)
            # Named after its content, so that an edited file is never mistaken for the one loaded before.
            name = f"scanjudge_plugin_{self.sha256[:16]}"
            if name not in sys.modules:
                module = sys.modules[name] = ModuleType(name)
                module.__file__ = f"{name}/{self.name}"
                # Tracebacks and `inspect` look for the source here, as no such file exists.
                lines = decode_source(self.source).splitlines(keepends=True)
                linecache.cache[module.__file__] = (len(self.source), None, lines, module.__file__)
                try:
                    exec(compile(self.source, module.__file__, "exec", dont_inherit=True), vars(module))
                except BaseException:
                    del sys.modules[name]
                    raise
            return sys.modules[name]

    def packages(self) -> list[str]:
        """The file's `PACKAGES`. It is read, not run: the file may import those very packages."""
        packages: object = []
        with blame_plugin(self.name, "reading the plug-in's PACKAGES"):
            for node in ast.parse(self.source, self.name).body:
                if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    if "PACKAGES" in map(ast.unparse, targets):
                        packages = ast.literal_eval(node.value)
        if not isinstance(packages, list | tuple) or not all(isinstance(name, str) for name in packages):
            raise ChallengeError(f'{self.name}: PACKAGES should be a list such as ["scikit-learn==1.9.1"].')
        return list(packages)


def installed_plugins() -> list[Plugin]:
    """The modules in the entry-point group `scanjudge`."""
    return list(_installed(tuple(sys.path)))


@cache
def _installed(search_path: tuple[str, ...]) -> list[Plugin]:
    """Cached by the search path, since finding entry points reads every installed package's metadata."""
    from importlib.metadata import entry_points

    plugins = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        with blame_plugin(entry.name, "loading the plug-in"):
            source = Path(str(import_module(entry.module).__file__)).read_bytes()
        plugins.append(Plugin(entry.name, source, entry.module, entry.dist.version if entry.dist else ""))
    return plugins


@dataclass(frozen=True)
class Runtime:
    """What may differ between runs without changing a score."""

    device: str = "cpu"
    batch_size: int | None = None
    cache: Path | None = None


@dataclass(frozen=True)
class Job(Generic[Plan]):
    """`function` turns the job into a record, or raises `SubmissionError`.

    `key` must stand for everything in `plan` that the record depends on. `weights` maps the files of
    the job's networks to their SHA-256. `read_ahead` may start reading while another job computes.
    """

    # Unpickling a plug-in loads it, so these come before the fields that may hold its functions and classes.
    plugins: tuple[Plugin, ...] = field(default=(), kw_only=True)
    function: Callable[[Job[Plan], Runtime], Record]
    case: str
    files: tuple[Source, ...]
    plan: Plan
    key: str
    _: KW_ONLY
    limits: Limits = DEFAULT_LIMITS
    memory_bytes: int = 1 << 29
    weights: tuple[tuple[Path, str], ...] = ()
    read_ahead: Callable[[Job[Plan]], None] | None = None


AnyJob = Job[Any]


@dataclass(frozen=True)
class Outcome:
    record: Record
    problems: tuple[Finding, ...] = ()
    reused: bool = False


class WorkerDiedError(ScanjudgeError):
    def __init__(self, case: str, how: str, hide_cases: bool = False) -> None:
        self.case, self.how, self.hide_cases = case, how, hide_cases

    def __str__(self) -> str:
        return (
            f"A worker died on {'a case' if self.hide_cases else printable(self.case)} ({self.how}), so nothing was "
            "scored. The usual cause is lack of memory: use fewer --workers or a larger machine."
        )


@blame_machine()
def run_job(
    job: AnyJob, runtime: Runtime, upcoming: AnyJob | None = None, contents: Sequence[str | None] | None = None
) -> Outcome:
    """`contents` are the digests of the job's files, if the caller has just taken them."""
    if not runtime.cache:
        return _computed(job, runtime, upcoming)
    before = _read_ahead.pop(job.files, None) or stamps(job)
    contents = contents or [digest(file) for file in job.files]
    code = [job.function.__module__, job.function.__qualname__, *(plugin.sha256 for plugin in job.plugins)]
    key = fingerprint(__version__, code, job.key, contents)
    entry = runtime.cache / key[:2] / f"{key}.npz"
    with suppress(BadFileError):
        return Outcome(read_record(entry, key), reused=True)
    if upcoming and upcoming.read_ahead:
        _read_ahead[upcoming.files] = stamps(upcoming)
    outcome = _computed(job, runtime, upcoming)
    # A file that changed meanwhile may have been read with other bytes than the key stands for.
    if not outcome.problems and None not in contents and stamps(job) == before:
        try:
            keep_from_git(entry.parent, "*.npz")  # entries derive from the references
            write_record(entry, outcome.record, key)
        except OSError as error:
            raise ChallengeError(f"The cache folder {runtime.cache} cannot be written: {error.strerror}.") from None
    return outcome


def _computed(job: AnyJob, runtime: Runtime, upcoming: AnyJob | None) -> Outcome:
    if upcoming and upcoming.read_ahead:
        upcoming.read_ahead(upcoming)
    try:
        return Outcome(job.function(job, runtime))
    except SubmissionError as error:
        return Outcome({}, error.problems)


def digest(file: Source) -> str | None:
    """None for a file that cannot be read: its job will say what is wrong, and with whose file."""
    with suppress(BadFileError):
        return file.sha256()
    return None


def stamps(job: AnyJob) -> list[Stamp]:
    return [_stamp(path) for file in job.files for path in file.paths()]


def _stamp(path: Path) -> Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def ahead(submitted: Iterable[Item], window: Callable[[], int]) -> Iterator[Item]:
    """Passes a lazy stream of futures on in order, starting more while under `window()` of them wait to be taken."""
    stream = iter(submitted)
    pending = deque(islice(stream, window()))
    while pending:
        yield pending.popleft()
        pending.extend(islice(stream, max(0, window() - len(pending))))
