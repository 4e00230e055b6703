"""A generator's scores under resampling.

In a paired task a resample draws cases, the same for both sides and every entry. In an unpaired one the entries
share the draw of the references, and each has its own draw of its volumes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array
from scanjudge.features.settings import PLANES
from scanjudge.io.records import fingerprint
from scanjudge.metrics.feature_sets import Distances, Kernels, Prdc, mean_over_pairs
from scanjudge.metrics.frechet import Gaussian, gaussian_distance
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key
from scanjudge.results.model import ScoredTask
from scanjudge.stats.bootstrap import draw_counts
from scanjudge.tasks.ct_generation import metrics
from scanjudge.tasks.ct_generation.scoring import chunked_distance
from scanjudge.tasks.kind import RankingExtras
from scanjudge.tasks.resampling import Resampled, Resampling, resample_cases

_WITH_FEATURES = " with --features"
_SHARES = {metric.name for metric in (metrics.PRECISION, metrics.RECALL, metrics.COVERAGE, metrics.MS_SSIM)}


def _is_paired(task: ScoredTask) -> bool:
    return bool(task.provenance.settings.get("paired", True))


def case_list(task: ScoredTask) -> Collection[str]:
    return task.cases.values if _is_paired(task) else task.provenance.references


@dataclass(frozen=True)
class _Draw:
    """One entry under a resampling. Both sides' rows are in the order of their sorted names."""

    resampling: Resampling
    entry: Entry

    @property
    def task(self) -> ScoredTask:
        return self.entry.tasks[self.resampling.task]

    @property
    def references(self) -> list[str]:
        return sorted(self.task.provenance.references)

    @property
    def predictions(self) -> list[str]:
        return sorted(self.task.cases.values)

    def own_rng(self, purpose: str) -> np.random.Generator:
        """Entries with the same files get the same draws, so they tie in every resample."""
        return self.resampling.rng(purpose, fingerprint(self.task.extras["files"]))

    def counts(self) -> tuple[Array, Array]:
        """How often each reference and each prediction is drawn, as (resample, volume)."""
        resampling = self.resampling
        if _is_paired(self.task):
            return resampling.counts, resampling.counts
        return (
            draw_counts(resampling.rng(), resampling.resamples, np.zeros(len(self.references))),
            draw_counts(self.own_rng("volumes"), resampling.resamples, np.zeros(len(self.predictions))),
        )

    def rows(self) -> tuple[Array, Array]:
        stored = self.entry.resampling(self.resampling.task, "fvd", _WITH_FEATURES)
        if stored.get("by_name"):
            return stored["reference"], stored["prediction"]
        by_name = np.argsort(self.task.extras["fvd"]["order"])  # release 0.1 stored them in the order of the chunks
        return stored["reference"][by_name], stored["prediction"][by_name]

    def fvd(self) -> list[float]:
        settings, (real, generated) = self.task.provenance.settings["fvd"], self.rows()
        rng, draws = self.resampling.rng("chunks"), []
        for real_times, generated_times in zip(*self.counts(), strict=True):
            real_picks = rng.permutation(_picks(real_times))
            picks = real_picks if _is_paired(self.task) else _picks(generated_times)
            draws.append(
                chunked_distance(real[real_picks], generated[picks], settings["chunk_size"], settings["ridge"])
            )
        return draws

    def fid(self, plane: str) -> list[float]:
        real_counts, generated_counts = self.counts()
        real = self._slice_sets("reference", self.task.provenance.references, plane, real_counts)
        generated = self._slice_sets("prediction", self.task.extras["files"], plane, generated_counts)
        return [gaussian_distance(*pair) for pair in zip(real, generated, strict=True)]

    def _slice_sets(self, side: str, sha256: dict[str, str], plane: str, counts: Array) -> Iterator[Gaussian]:
        """`sha256` has the cases in the order in which they were measured and their features stored."""
        included = list(sha256)[: self.task.provenance.settings["fid"]["max_cases"]]
        volumes = [self.entry.features(self.task.id, side, n, sha256[case])[plane] for n, case in enumerate(included)]
        for row in counts[:, np.searchsorted(sorted(sha256), included)]:
            drawn = np.flatnonzero(row) if row.sum() > 1 else np.arange(len(row))
            times = np.repeat(np.maximum(row[drawn], 1), [len(volumes[n]) for n in drawn])
            yield Gaussian.fit(np.concatenate([volumes[n] for n in drawn]), times)

    def kid(self) -> list[float]:
        kernels = Kernels.of(*self.rows())
        return [kernels.distance(*times) for times in zip(*self.counts(), strict=True)]

    def prdc(self) -> list[Prdc]:
        """A random half varies around the whole as the whole varies around the truth (the delete-half jackknife)."""
        distances = Distances.of(*self.rows())
        neighbours = self.task.provenance.settings["prdc"]["neighbours"] // 2 + 1  # so that balls keep about their size
        shared, own, draws = self.resampling.rng("halves"), self.own_rng("halves"), []

        def half(rng: np.random.Generator, size: int) -> Array:
            return rng.permutation(size)[: max(size // 2, neighbours + 1)]

        for _ in range(self.resampling.resamples):
            references = half(shared, len(self.references))
            predictions = references if _is_paired(self.task) else half(own, len(self.predictions))
            draws.append(distances.among(references, predictions).balls(neighbours).scores())
        return draws

    def ms_ssim(self) -> list[float]:
        pairs = self.entry.resampling(self.resampling.task, "ms_ssim")["pairs"]
        counts = draw_counts(self.own_rng("ms_ssim"), self.resampling.resamples, np.zeros(len(pairs)))
        return [mean_over_pairs(pairs, times) for times in counts]

    def copies(self) -> Array:
        is_copy = self.task.cases.column(metrics.COPIES.score_key, self.predictions)
        return np.asarray(self.counts()[1] @ np.array(is_copy, float) / len(is_copy))


def _picks(times: Array) -> Array:
    return np.repeat(np.arange(len(times)), times.astype(int))


def _draws(draw: _Draw, key: Key) -> Array:
    memo, entry = draw.resampling.memo, id(draw.entry)
    if key.metric == metrics.FID.name:
        planes = [key.part] if key.part else PLANES
        for plane in planes:
            if (entry, plane) not in memo:
                memo[entry, plane] = draw.fid(plane)
        return np.asarray(np.mean([memo[entry, plane] for plane in planes], axis=0))
    if key.metric in Prdc._fields:
        if (entry, "prdc") not in memo:
            memo[entry, "prdc"] = draw.prdc()
        return np.array([getattr(scores, key.metric) for scores in memo[entry, "prdc"]])
    return np.asarray({"fvd": draw.fvd, "kid": draw.kid, "ms_ssim": draw.ms_ssim, "copies": draw.copies}[key.metric]())


def resample(resampling: Resampling, key: Key) -> Resampled:
    whole_set = resampling.facts(key).whole_set
    if _is_paired(resampling.results[0]) and not whole_set:
        return resample_cases(resampling, key)
    entries = [_Draw(resampling, entry) for entry in resampling.entries]
    observed, draws = resampling.observed(key), np.column_stack([_draws(entry, key) for entry in entries])
    if whole_set:  # repeated or fewer volumes bias such a score, so each entry's draws are centred on it
        draws += observed - draws.mean(axis=0)
    if key.metric in _SHARES:
        draws = draws.clip(max=1)
    volumes = min(min(len(entry.references), len(entry.predictions)) for entry in entries)
    if key.metric == metrics.MS_SSIM.name:
        volumes = min(entry.task.extras["ms_ssim"]["volumes"] for entry in entries)
    return Resampled(key, observed, draws, volumes, floor=-np.inf if key.metric == metrics.KID.name else 0.0)


def ranking_extras(resampling: Resampling, order: Sequence[int], baseline: int | None) -> RankingExtras:
    sizes = [len(result.cases.values) for result in resampling.results]
    if min(sizes) == max(sizes):
        return RankingExtras()
    notice = (
        f"The entries of task {resampling.task} have from {min(sizes)} to {max(sizes)} volumes. FVD, FID, Recall and "
        "Coverage depend on that number; set `count` to fix it, or rank by KID."
    )
    return RankingExtras(notices=[notice])
