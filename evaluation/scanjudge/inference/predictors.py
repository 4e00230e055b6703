"""What a predictor is, and two to start from."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import numpy as np

from scanjudge.core.errors import SubmissionError
from scanjudge.core.types import Array

DEFAULT_BATCH_SIZE = 8


class PredictorError(SubmissionError, ValueError):
    """A predictor did not load, failed, or returned something other than labels."""


@runtime_checkable
class Predictor(Protocol):
    """Anything with this method will do; inheriting is optional."""

    def predict(self, image: Array) -> Array:
        """From a float32 (C, i, j, k) image in the file's own voxel order to integer labels of shape (i, j, k)."""
        ...


class ZeroPredictor:
    """Predicts background everywhere."""

    def predict(self, image: Array) -> Array:
        return np.zeros(image.shape[1:], np.uint8)


def is_out_of_memory(error: BaseException) -> bool:
    """Goes by name and wording, so that it needs no torch."""
    by_wording = isinstance(error, RuntimeError) and "out of memory" in str(error).lower()
    return by_wording or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def batch_size_from_environment() -> int:
    text = os.environ.get("BATCH_SIZE", "").strip() or str(DEFAULT_BATCH_SIZE)
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"BATCH_SIZE must be a positive whole number, got {text!r}")
    return int(text)


class BatchedSlicePredictor:
    """Cuts an image into units, runs them in batches and puts the results together.

    Implement `infer_batch`. By default the units are the (C, i, j) slices along the last axis. The batch
    size comes from BATCH_SIZE, and is halved, for good, whenever memory runs out.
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
        slices = [to_array(output) for output in outputs]
        return slices[0] if image.ndim == 3 else np.stack(slices, axis=-1)

    def predict(self, image: Array) -> Array:
        units, waiting, outputs = iter(self.units(image)), list[Any](), list[Any]()
        while waiting := waiting + list(islice(units, max(0, self.batch_size - len(waiting)))):
            batch = waiting[: self.batch_size]
            try:
                results = list(self.infer_batch(batch))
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
        return self.combine(outputs, image)


def to_array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
