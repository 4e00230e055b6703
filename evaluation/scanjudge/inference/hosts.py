"""Where a predictor runs: in this process, or in a child with time limits. Either is handed images only."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scanjudge.core.console import log
from scanjudge.core.errors import BadFileError, Finding, UsageError
from scanjudge.core.types import Array
from scanjudge.execution.child import Child, ChildDiedError
from scanjudge.inference.loading import ENTRY_POINT, load_predictor
from scanjudge.inference.predictors import (
    Predictor,
    PredictorError,
    batch_size_from_environment,
    is_out_of_memory,
    to_array,
)

_KILLED_FOR_MEMORY = (-9, 137)
_loaded: list[Predictor] = []  # in the child


class OutOfMemoryError(BadFileError):
    """Worth another try at a smaller batch."""


def _failure(error: BaseException) -> BadFileError:
    if isinstance(error, SystemExit):
        return BadFileError("the predictor exited", f"sys.exit({error.code!r})", "Return the labels instead.")
    place = traceback.extract_tb(error.__traceback__)[-1]
    detail = f"{type(error).__name__}: {error}; in {Path(place.filename).name}, line {place.lineno}"
    if is_out_of_memory(error):
        return OutOfMemoryError("the predictor ran out of memory", detail, "Use smaller inputs or a larger machine.")
    return BadFileError("the predictor raised an exception", detail)


def _call(predictor: Predictor, image: Array) -> Array:
    try:
        labels = predictor.predict(image)
        array = to_array(labels)
    except (Exception, SystemExit) as error:
        raise _failure(error) from error
    if array.dtype.kind not in "biuf":
        raise BadFileError(
            "predict() did not return an array of numbers", f"got {type(labels).__name__}", "Return the labels."
        )
    return array


@dataclass(frozen=True)
class InProcess:
    predictor: Predictor

    def predict(self, image: Array) -> Array:
        return _call(self.predictor, image)

    def close(self) -> None:
        """The predictor is the caller's."""


def _load_in_child(folder: Path) -> int | None:
    try:
        _loaded.append(load_predictor(folder))
        size = getattr(_loaded[0], "batch_size", None)
    except PredictorError:
        raise
    except (Exception, SystemExit) as error:
        raise _failure(error) from None
    return size if isinstance(size, int) else None


def _predict_in_child(image: Array) -> Array:
    return _call(_loaded[0], image)


@dataclass
class InChild:
    folder: Path
    timeout_s: float
    load_timeout_s: float
    batch_size: int | None
    _child: Child | None = None
    _reported_size: int | None = None

    def _ask(self, function: Any, argument: Any, timeout_s: float) -> Any:
        assert self._child
        try:
            return self._child.call(function, argument, timeout_s=timeout_s)
        except TimeoutError:
            self.close()
            raise BadFileError(
                "the predictor ran past its time limit", f"{timeout_s:g} s", "Speed it up, or raise the timeout."
            ) from None
        except ChildDiedError as died:
            self.close()
            if died.status in _KILLED_FOR_MEMORY:
                raise OutOfMemoryError("the predictor was killed, most likely for lack of memory", str(died)) from None
            raise BadFileError("the predictor exited", str(died), "Return the labels instead.") from None

    def _start(self) -> None:
        environment = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        self._child = Child(
            environment | ({"BATCH_SIZE": str(self.batch_size)} if self.batch_size else {}), self.folder
        )
        try:
            self._reported_size = self._ask(_load_in_child, self.folder, self.load_timeout_s)
        except OutOfMemoryError:
            raise
        except BadFileError as error:
            raise PredictorError([Finding(ENTRY_POINT, f"while loading, {error.cause}", error.detail)]) from None

    def predict(self, image: Array) -> Array:
        while True:
            try:
                if self._child is None:
                    self._start()
                labels: Array = self._ask(_predict_in_child, image, self.timeout_s)
                return labels
            except OutOfMemoryError as error:
                self.close()
                try:
                    size = self.batch_size or self._reported_size or batch_size_from_environment()
                except ValueError as wrong:
                    raise UsageError(f"{wrong}.") from None
                if size == 1 or "batch size 1" in error.detail:
                    raise OutOfMemoryError(f"{error.cause}, even at batch size 1", error.detail, error.fix) from None
                self.batch_size = size // 2
                log.warning("The predictor ran out of memory; trying again with BATCH_SIZE=%d", self.batch_size)

    def close(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None
