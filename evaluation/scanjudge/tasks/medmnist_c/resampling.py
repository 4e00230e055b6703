"""MedMNIST-C's scores under resampling of the images, and its tables in a ranking."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from scanjudge.core.types import Array
from scanjudge.results.keys import Key
from scanjudge.stats.bootstrap import draw_counts
from scanjudge.tasks.kind import RankingExtras, Table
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
        metrics = ("be", "rbe", "auc", "auc_corrupted")
        shifts = {metric: np.zeros((resampling.resamples, len(resampling.entries))) for metric in metrics}
        stored = [entry.resampling(resampling.task, dataset) for entry in resampling.entries]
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


def ranking_extras(resampling: Resampling, order: Sequence[int], baseline: int | None) -> RankingExtras:
    """The augmentation table: the gain in AUC by dataset and overall, averaged over seeds."""
    if baseline is None:
        return RankingExtras()
    names = {n: resampling.entries[n].name for n in order if n != baseline}
    keys = [key for key in resampling.results[0].keys if key.metric in ("auc", "auc_corrupted")]
    values = []
    rows: list[list[str | float]] = []
    for key in sorted(keys, key=lambda key: (key.metric == "auc", key.part is None)):
        score = resample(resampling, key)
        gains = {name: score.gain(n, baseline) for n, name in names.items()}
        stored = {name: {"gain": gain, "interval": interval} for name, (gain, interval) in gains.items()}
        of_baseline = float(score.observed[baseline])
        values.append({"key": key.name, "dataset": key.part, "baseline": of_baseline, "gains": stored})
        cells = [f"{gain:+.4f} ({low:.3f} to {high:.3f})" for gain, (low, high) in gains.values()]
        rows.append([key.name, of_baseline, *cells])
    name = resampling.entries[baseline].name
    table = Table("auc_gains", f"AUC gain over {name}", ["key", name, *names.values()], rows)
    return RankingExtras([table], {"auc_gains": values})
