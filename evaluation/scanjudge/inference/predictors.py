"""What a predictor is, and two to start from."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import numpy as np

from scanjudge.core.console import announce
from scanjudge.core.errors import Finding, SubmissionError
from scanjudge.core.types import Array
from scanjudge.inference.combine_order import declares_image_first, written_for_medotter

DEFAULT_BATCH_SIZE = 8
_NO_MEMORY = re.compile("out of memory|can't allocate memory", re.IGNORECASE)  # torch's, on a GPU and on a CPU


class PredictorError(SubmissionError, ValueError):
    """A predictor did not load, failed, or returned something other than labels."""


@runtime_checkable
class Predictor(Protocol):
    """A base class, but inheriting is optional: any object with `predict` is an instance."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)  # a protocol's own would not reach a second base, such as torch's

    def predict(self, image: Array) -> Array:
        """From a float32 (C, i, j, k) image in the file's own voxel order to integer labels of shape (i, j, k).

        A classifier gets (C, row, column) and returns one probability per class.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement predict")


class ZeroPredictor(Predictor):
    """Predicts background everywhere."""

    def predict(self, image: Array) -> Array:
        return np.zeros(image.shape[1:], np.uint8)


def is_out_of_memory(error: BaseException) -> bool:
    """Goes by name and wording, so that it needs no torch."""
    by_wording = isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error)))
    return by_wording or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def batch_size_from_environment() -> int:
    text = os.environ.get("BATCH_SIZE", "").strip() or str(DEFAULT_BATCH_SIZE)
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"BATCH_SIZE must be a positive whole number, got {text!r}")
    return int(text)


class BatchedSlicePredictor(Predictor):
    """Cuts an image into units, runs them in batches and puts the results together.

    Implement `infer_batch`. By default the units are the (C, i, j) slices along the last axis. The batch
    size comes from BATCH_SIZE, and is halved, for good, whenever memory runs out.

    A subclass may define `combine(image, outputs)` or `combine(outputs, image)`: its parameters' names say which.
    """

    _batch_size: int | None = None

    def __init__(self, batch_size: int | None = None) -> None:
        if batch_size is not None:
            self.batch_size = batch_size

    @property
    def batch_size(self) -> int:
        return self._batch_size or batch_size_from_environment()

    @batch_size.setter
    def batch_size(self, value: int) -> None:
        if value < 1:
            raise ValueError(f"batch_size must be at least 1, got {value}")
        self._batch_size = value

    def units(self, image: Array) -> Iterable[Any]:
        return [image] if image.ndim == 3 else list(np.moveaxis(image, -1, 0))

    def infer_batch(self, batch: list[Any]) -> Iterable[Any]:
        """One result per unit, in order."""
        raise NotImplementedError(f"{type(self).__name__} must implement infer_batch")

    def combine(self, outputs: Sequence[Any], image: Array) -> Array:
        """The outputs stacked along the last axis. The two arguments may come in either order."""
        given: tuple[Any, Any] = outputs, image
        is_array = [hasattr(argument, "ndim") for argument in given]
        image_first = self._image_first if all(is_array) else is_array[0]
        if image_first:
            image, outputs = given
        slices = [to_array(output) for output in outputs]
        return slices[0] if image.ndim == 3 else np.stack(slices, axis=-1)

    @cached_property
    def _image_first(self) -> bool:
        """How this predictor's own `combine` takes its arguments."""
        classes: Sequence[Any] = type(self).__mro__
        versions = [self.combine, *(getattr(super(cls, self), "combine", None) for cls in classes)]
        own = [f for f in versions if f and getattr(f, "__func__", f) is not BatchedSlicePredictor.combine]
        if not own:
            return False
        image_first = declares_image_first(own)
        if image_first is None:
            image_first = written_for_medotter()
            cause = "the parameters of combine() do not say which is the image"
            detail = f"it is called as combine({'image, outputs' if image_first else 'outputs, image'})"
            announce([Finding(type(self).__name__, cause, detail, "Name them image and outputs.")], hide_cases=False)
        return image_first

    def predict(self, image: Array) -> Array:
        units, waiting, outputs = iter(self.units(image)), list[Any](), list[Any]()
        while waiting := waiting + list(islice(units, max(0, self.batch_size - len(waiting)))):
            batch = waiting[: self.batch_size]
            try:
                results = [self._private(result) for result in self.infer_batch(list(map(self._private, batch)))]
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise RuntimeError(
                        "out of memory even at batch size 1; use smaller units or a larger GPU"
                    ) from error
                self.batch_size = len(batch) // 2
                continue
            if len(results) != len(batch):
                raise ValueError(f"infer_batch returned {len(results)} results for {len(batch)} units")
            outputs += results
            del waiting[: len(batch)]
        return self.combine(*((image, outputs) if self._image_first else (outputs, image)))

    def _private(self, value: Any) -> Any:
        """A copy: the model may change a unit that is tried again or overlaps another, and may reuse a buffer."""
        if hasattr(value, "clone"):  # deepcopy would take all of a tensor's storage
            return value.clone()
        if type(value) in (tuple, list):
            return type(value)(map(self._private, value))
        if type(value) is dict:
            return {key: self._private(item) for key, item in value.items()}
        try:
            return copy.deepcopy(value, {id(self): self})
        except (TypeError, RuntimeError):  # such as an open file
            return value


def to_array(value: Any) -> Array:
    """Also from a torch tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which NumPy lacks
            value = value.float()
    return np.asarray(value)
