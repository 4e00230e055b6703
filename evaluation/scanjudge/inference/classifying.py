"""Runs a classifier over a stack of images, in batches that fit the memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from scanjudge.core.types import Array
from scanjudge.inference.predictors import BatchedSlicePredictor, to_array


class EachImage(BatchedSlicePredictor):
    """Its "image" is a stack of images, and its result has one row for each."""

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
