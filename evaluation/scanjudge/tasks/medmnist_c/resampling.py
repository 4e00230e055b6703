"""MedMNIST-C's scores under resampling of the images."""

from __future__ import annotations

import itertools

import numpy as np

from scanjudge.core.types import Array
from scanjudge.results.keys import Key
from scanjudge.stats.bootstrap import draw_counts
from scanjudge.tasks.resampling import Resampled, Resampling

_BLOCK = 250  # resamples of images at a time, to bound memory


def resample(resampling: Resampling, key: Key) -> Resampled:
    of_datasets = [own for own in resampling.results[0].keys if own.metric == key.metric and own.part]
    parts = [key] if key.part else [own for own in of_datasets if own.part not in resampling.excluded_parts]
    observed = np.mean([resampling.observed(own) for own in parts], axis=0)
    shifts = [_image_shifts(resampling, str(own.part)) for own in parts]
    draws = observed + np.mean([shift[key.metric] for shift, _ in shifts], axis=0)
    return Resampled(key, observed, draws, sum(images for _, images in shifts))


def _image_shifts(resampling: Resampling, dataset: str) -> tuple[dict[str, Array], int]:
    """By how much each resample of images moves each of a dataset's scores, and the number of images.

    An image keeps its clean, corrupted and per-seed results together. BE and rBE are sums of class means
    of per-image parts, so this is exact for them; for AUC it is DeLong's first-order form.
    """
    if dataset not in resampling.memo:
        stored = [entry.resampling(resampling.task, dataset) for entry in resampling.entries]
        metrics = [name for name in stored[0] if name != "positive" and all(name in record for record in stored)]
        shifts = {metric: np.zeros((resampling.resamples, len(resampling.entries))) for metric in metrics}
        positive = stored[0]["positive"]
        one_class_each = len(positive) == 1 or bool((positive.sum(axis=0) == 1).all())
        strata = np.arange(1, len(positive) + 1) @ positive if one_class_each else np.zeros(positive.shape[1])
        rng = resampling.rng(dataset)
        groups = np.concatenate([positive, ~positive]).astype(np.float32)
        sizes = np.maximum(groups.sum(axis=1, keepdims=True), 1)
        for start in range(0, resampling.resamples, _BLOCK):
            drawn = draw_counts(rng, min(_BLOCK, resampling.resamples - start), strata).astype(np.float32).T
            drawn_sizes = np.maximum(groups @ drawn, 1)
            for (n, record), metric in itertools.product(enumerate(stored), metrics):
                parts = np.tile(record[metric], (2, 1)) * groups
                parts -= parts.sum(axis=1, keepdims=True) / sizes * groups
                shifts[metric][start : start + _BLOCK, n] = (parts @ drawn / drawn_sizes).sum(axis=0)
        resampling.memo[dataset] = shifts, positive.shape[1]
    known: tuple[dict[str, Array], int] = resampling.memo[dataset]
    return known
