"""Where a predictor runs: in this process, or in a child with time limits. Either is handed images only."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from scanjudge.core.console import announce, log
from scanjudge.core.errors import BadFileError, Finding, excerpt, is_out_of_memory
from scanjudge.core.limits import with_halving
from scanjudge.core.types import Array
from scanjudge.execution.child import Child, ChildDiedError
from scanjudge.inference import medotter
from scanjudge.inference.identity import Reads, Watcher
from scanjudge.inference.loading import ENTRY_POINT, load_from
from scanjudge.inference.predictors import EachImage, Predictor, PredictorError, batch_size_from_environment, to_array

_KILLED_FOR_MEMORY = (-9, 137)
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([0-~])")
_loaded: list[InProcess] = []  # in the child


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


def _load_in_child(folder: Path, arguments: Mapping[str, object]) -> tuple[int | None, Reads, list[Finding]]:
    """Returns the predictor's batch size, if it has one, what it has read, and notices."""
    watcher = Watcher()
    try:
        predictor = load_from(folder, arguments)
        size = getattr(predictor, "batch_size", None)
    except PredictorError:
        raise
    except (Exception, SystemExit) as error:
        raise _failure(error) from None
    _loaded.append(InProcess(predictor, reads=watcher.reads))
    watcher.is_loaded = True
    notices = [medotter.NOTICE] if medotter.stand_ins() else []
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
