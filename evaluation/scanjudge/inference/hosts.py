"""Where a predictor runs: in this process, or in a child with time limits. Either is handed images only."""

import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any, cast

from scanjudge.core.console import announce, log
from scanjudge.core.errors import BadFileError, Finding, excerpt, is_out_of_memory
from scanjudge.core.limits import with_halving
from scanjudge.core.types import Array
from scanjudge.execution.child import Child, ChildDiedError
from scanjudge.inference.loading import ENTRY_POINT, STAND_IN_NOTICE, load_from, stand_ins
from scanjudge.inference.predictors import EachImage, Predictor, PredictorError, batch_size_from_environment, to_array
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source

Reads = dict[str, str]  # a file's path, or `$NAME` of a variable -> a digest of its content
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MACHINE = ("/proc/", "/sys/", "/dev/", "/etc/")
_KILLED_FOR_MEMORY = (-9, 137)
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([0-~])")


class OutOfMemoryError(BadFileError):
    """Worth another try at a smaller batch."""


def _failure(error: BaseException) -> BadFileError:
    if isinstance(error, SystemExit):
        code = _TERMINAL_CODE.sub("", error.code) if isinstance(error.code, str) else error.code
        return BadFileError("the predictor exited", f"sys.exit({code!r})", "Return the result instead.")
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = _TERMINAL_CODE.sub("", str(error))
    detail = f"{type(error).__name__}: {message}; in {Path(place.filename).name}, line {place.lineno}"
    if is_out_of_memory(error):
        return OutOfMemoryError("the predictor ran out of memory", detail, "Use smaller inputs or a larger machine.")
    return BadFileError("the predictor raised an exception", detail)


def _call(predictor: Predictor, image: Array) -> Array:
    try:
        result = predictor.predict(image)
        array = to_array(result)
    except (Exception, SystemExit) as error:
        raise _failure(error) from error
    if array.dtype.kind not in "biuf":
        found = type(array.flat[0]).__name__ if array.dtype == object and array.size else type(result).__name__
        raise BadFileError("predict() did not return an array of numbers", f"got {found}", "Return the result.")
    return array


@dataclass(frozen=True)
class InProcess:
    predictor: Predictor
    chosen_batch_size: int | None = None
    reads: Callable[[], Reads] = dict

    @property
    def batch_size(self) -> int:
        return self.chosen_batch_size or batch_size_from_environment()

    @cached_property
    def _each_image(self) -> EachImage:
        return EachImage(self.predictor, self.batch_size)

    def predict(self, image: Array) -> Array:
        return _call(self.predictor, image)

    def predict_each(self, images: Array) -> Array:
        return _call(self._each_image, images)

    def close(self) -> None:
        """The predictor is the caller's."""


class _Watcher:
    """Notes what a model reads, but not through compiled code. For a child only, as a hook cannot be removed."""

    def __init__(self) -> None:
        reads = self._reads = Reads()
        self._notes: set[str] = set()  # what the model keeps for itself, such as a count of its runs
        self.is_loaded = False  # until then, a file that it writes and then reads may be downloaded weights

        class WatchedEnvironment(os._Environ):  # type: ignore[type-arg]
            def __getitem__(self, name: str) -> Any:
                if name != "BATCH_SIZE" and not _is_installed(_calling_file(sys._getframe(1))):
                    reads[f"${name}"] = fingerprint(name)  # as it stays if the variable is not set
                    reads[f"${name}"] = fingerprint(name, super().__getitem__(name))
                return super().__getitem__(name)

        sys.addaudithook(self._on_event)
        os.environ.__class__ = WatchedEnvironment

    def reads(self) -> Reads:
        return {name: digest for name, digest in self._reads.copy().items() if name not in self._notes}

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        with suppress(ValueError):  # compiled bytecode stands for its source
            path = Path(source_from_cache(str(path)))
        name = str(path)
        if _is_installed(name) or name in self._notes:
            return
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            if self.is_loaded or name in self._reads:
                self._notes.add(name)
        elif name not in self._reads:
            self._reads[name] = fingerprint(name)  # as it stays if there is no such file; hashing opens it again
            with suppress(BadFileError, OSError):
                if path.is_file():
                    self._reads[name] = Source.of(path).sha256()


def _is_installed(path: str) -> bool:
    """Too many to hash, and different on each machine of a cluster."""
    in_package = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return in_package or path.startswith((_STANDARD_LIBRARY, *_MACHINE))


def _calling_file(frame: FrameType) -> str:
    """Past the frames of `os.getenv` and `os.environ.get`."""
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_code.co_filename


_loaded: list[InProcess] = []  # in the child


def _load_in_child(folder: Path, arguments: Mapping[str, object]) -> tuple[int | None, Reads, list[Finding]]:
    """Returns the predictor's batch size, if it has one, what it has read, and notices."""
    watcher = _Watcher()
    try:
        predictor = load_from(folder, arguments)
        size = getattr(predictor, "batch_size", None)
    except PredictorError:
        raise
    except (Exception, SystemExit) as error:
        raise _failure(error) from None
    _loaded.append(InProcess(predictor, reads=watcher.reads))
    watcher.is_loaded = True
    notices = [STAND_IN_NOTICE] if stand_ins() else []
    return size if isinstance(size, int) and size > 0 else None, watcher.reads(), notices


def _in_child(method: str, *arguments: Array) -> object:
    return getattr(_loaded[0], method)(*arguments)


@dataclass
class InChild:
    """The child starts with the first call, and again after it has died."""

    folder: Path
    load_arguments: Mapping[str, object]
    timeout_s: float
    load_timeout_s: float
    chosen_batch_size: int | None
    _child: Child | None = None
    _reported_size: int | None = None
    _read_on_loading: Reads = field(default_factory=dict)

    @property
    def batch_size(self) -> int:
        return self.chosen_batch_size or self._reported_size or batch_size_from_environment()

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.chosen_batch_size = size
        log.warning("The predictor ran out of memory; trying again with BATCH_SIZE=%d", size)

    def reads(self) -> Reads:
        """So far. It loads the model."""
        return cast(Reads, self._with_retries("reads"))

    def predict(self, image: Array) -> Array:
        return cast(Array, self._with_retries("predict", image))

    def predict_each(self, images: Array) -> Array:
        return cast(Array, self._with_retries("predict_each", images))

    def _ask(self, call: Callable[[], object], timeout_s: float) -> Any:
        assert self._child
        try:
            return self._child.call(call, timeout_s=timeout_s)
        except TimeoutError:
            self.close()
            fix = "Speed it up, or raise the timeout."
            raise BadFileError("the predictor ran past its time limit", f"{timeout_s:g} s", fix) from None
        except ChildDiedError as died:
            self.close()
            if died.status in _KILLED_FOR_MEMORY:
                raise OutOfMemoryError("the predictor was killed, most likely for lack of memory", str(died)) from None
            raise BadFileError("the predictor exited", str(died), "Return the result instead.") from None

    def _start(self) -> None:
        environment = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        if self.chosen_batch_size:
            environment["BATCH_SIZE"] = str(self.chosen_batch_size)
        self._child = Child(environment, self.folder)
        load = partial(_load_in_child, self.folder, self.load_arguments)
        try:
            self._reported_size, reads, notices = self._ask(load, self.load_timeout_s)
        except OutOfMemoryError:
            raise
        except BadFileError as error:
            raise PredictorError([Finding(ENTRY_POINT, f"while loading, {error.cause}", error.detail)]) from None
        announce(notices, hide_cases=False)
        changed = [name for name, digest in reads.items() if self._read_on_loading.setdefault(name, digest) != digest]
        if changed:
            cause = "the model changed before it was loaded again, so the predictions would be two models'"
            raise PredictorError([Finding(ENTRY_POINT, cause, excerpt(changed), "Run again.")])

    def _with_retries(self, method: str, *arguments: Array) -> object:
        try:
            return with_halving(self, partial(self._attempt, method, *arguments))
        except OutOfMemoryError as error:
            raise OutOfMemoryError(f"{error.cause}, even at batch size 1", error.detail, error.fix) from None

    def _attempt(self, method: str, *arguments: Array) -> object:
        try:
            if self._child is None:
                self._start()
            return self._ask(partial(_in_child, method, *arguments), self.timeout_s)
        except OutOfMemoryError as error:
            self.close()
            if "batch size 1" in error.detail:  # the predictor has done its own halving
                self.chosen_batch_size = 1
            raise

    def close(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None


Host = InChild | InProcess
