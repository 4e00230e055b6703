"""What a predictor is, two to start from, and the one that runs a classifier."""

import copy
import inspect
import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import numpy as np

from scanjudge.core.errors import Finding, SubmissionError, UsageError, is_out_of_memory
from scanjudge.core.limits import with_halving
from scanjudge.core.types import Array

DEFAULT_BATCH_SIZE = 8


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


def batch_size_from_environment() -> int:
    text = os.environ.get("BATCH_SIZE", "").strip() or str(DEFAULT_BATCH_SIZE)
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"BATCH_SIZE must be a positive whole number, got {text!r}.")
    return int(text)


class BatchedSlicePredictor(Predictor):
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

    def combine(self, image: Array, outputs: Sequence[Any]) -> Array:
        """The outputs stacked along the last axis."""
        slices = [to_array(output) for output in outputs]
        return slices[0] if image.ndim == 3 else np.stack(slices, axis=-1)

    def predict(self, image: Array) -> Array:
        parameters = list(inspect.signature(self.combine).parameters)
        if {"outputs", "preds", "results"} & set(parameters[:1]) or {"image", "img", "volume"} & set(parameters[1:2]):
            cause = f"combine({', '.join(parameters)}) would be given the image first"
            raise PredictorError([Finding(type(self).__name__, cause, fix="Define it as combine(image, outputs).")])
        units = iter(self.units(image))
        waiting: list[Any] = []
        outputs: list[Any] = []
        while waiting := waiting + list(islice(units, max(0, self.batch_size - len(waiting)))):
            try:
                results = with_halving(self, partial(self._infer_next, waiting), len(waiting))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                raise RuntimeError("out of memory even at batch size 1; use smaller units or a larger GPU") from error
            outputs += results
            del waiting[: len(results)]
        return self.combine(image, outputs)

    def _infer_next(self, waiting: list[Any]) -> list[Any]:
        batch = waiting[: self.batch_size]
        results = [self._private(result) for result in self.infer_batch(self._private(batch))]
        if len(results) != len(batch):
            raise ValueError(f"infer_batch returned {len(results)} results for {len(batch)} units")
        return results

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


class EachImage(BatchedSlicePredictor):
    """Runs a classifier in batches. Its "image" is a stack of images, and its result has one row for each."""

    def __init__(self, classifier: Any, batch_size: int) -> None:
        super().__init__(batch_size)
        self._classifier = classifier

    def units(self, image: Array) -> Iterable[Any]:
        return image

    def infer_batch(self, batch: list[Any]) -> Iterable[Any]:
        images = np.array(batch, np.float32, order="C")
        if callable(getattr(self._classifier, "predict_batch", None)):
            results = self._classifier.predict_batch(images)
            if not isinstance(results, list | tuple):
                results = np.atleast_1d(to_array(results))
            if len(images) == 1 and len(results) > 1:
                results = [results]  # squeeze() has taken the batch's axis too
            if len(results) != len(images):
                raise ValueError(f"predict_batch returned {len(results)} results for {len(images)} images")
        else:
            results = map(self._classifier.predict, images)
        return [to_array(result).flatten() for result in results]  # a copy: the model may use its buffer again

    def combine(self, image: Array, outputs: Sequence[Any]) -> Array:
        return np.stack(outputs)


def to_array(value: Any) -> Array:
    """Also from a torch tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which NumPy lacks
            value = value.float()
    return np.asarray(value)
