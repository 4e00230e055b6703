"""Fréchet distances under resampling of the volumes, from the features that a result keeps."""

from __future__ import annotations

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.frechet import Gaussian, gaussian_distance
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key
from scanjudge.tasks.ct_generation.scoring import chunked_distance
from scanjudge.tasks.ct_generation.spec import PLANES
from scanjudge.tasks.resampling import Resampled, Resampling, resample_cases


def resample(resampling: Resampling, key: Key) -> Resampled:
    if not resampling.facts(key).whole_set:
        return resample_cases(resampling, key)
    if key.metric == "fvd":
        draws = _fvd(resampling)
    else:
        draws = np.mean([_fid(resampling, plane) for plane in ([key.part] if key.part else PLANES)], axis=0)
    # Repeated volumes inflate a Fréchet distance, so each entry's draws are centred on its score.
    observed = resampling.observed(key)
    return Resampled(key, observed, draws - draws.mean(axis=0) + observed, len(resampling.cases), floor=0.0)


def _fvd(resampling: Resampling) -> Array:
    spec, rng = resampling.results[0].provenance.settings["fvd"], resampling.rng("chunks")
    picks = [rng.permutation(np.repeat(np.arange(len(row)), row.astype(int))) for row in resampling.counts]
    draws = np.empty((len(picks), len(resampling.entries)))
    for n, entry in enumerate(resampling.entries):
        stored = entry.resampling(resampling.task, "fvd", " with --features")
        by_name = np.argsort(entry.tasks[resampling.task].extras["fvd"]["order"])
        reference, prediction = stored["reference"][by_name], stored["prediction"][by_name]
        draws[:, n] = [chunked_distance(reference[p], prediction[p], spec["chunk_size"], spec["ridge"]) for p in picks]
    return draws


def _fid(resampling: Resampling, plane: str) -> Array:
    if plane in resampling.memo:
        known: Array = resampling.memo[plane]
        return known
    first, task = resampling.results[0], resampling.task
    included = list(first.extras["files"])[: first.provenance.settings["fid"]["max_cases"]]
    counts = resampling.counts[:, [resampling.cases.index(case) for case in included]]

    def slices(entry: Entry, side: str) -> list[Array]:
        result = entry.tasks[task]
        digests = result.extras["files"] if side == "prediction" else result.provenance.references
        return [entry.features(task, side, n, digests[case])[plane] for n, case in enumerate(included)]

    def fit(volumes: list[Array], row: Array) -> Gaussian:
        drawn = np.flatnonzero(row) if row.sum() > 1 else np.arange(len(row))
        times = np.repeat(np.maximum(row[drawn], 1), [len(volumes[n]) for n in drawn])
        return Gaussian.fit(np.concatenate([volumes[n] for n in drawn]), times)

    reference, draws = slices(resampling.entries[0], "reference"), np.empty((len(counts), len(resampling.entries)))
    for n, entry in enumerate(resampling.entries):
        prediction = slices(entry, "prediction")
        draws[:, n] = [gaussian_distance(fit(reference, row), fit(prediction, row)) for row in counts]
    resampling.memo[plane] = draws
    return draws
