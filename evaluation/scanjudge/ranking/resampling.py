"""Each score under resampling, drawn jointly for all entries. Set-level scores are recomputed, never averaged."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.frechet import Gaussian, gaussian_distance
from scanjudge.results.entries import Entry
from scanjudge.results.model import Key
from scanjudge.stats.bootstrap import draw_counts, interval
from scanjudge.tasks.ct_generation.scoring import chunked_distance
from scanjudge.tasks.ct_generation.spec import PLANES
from scanjudge.tasks.segmentation.spec import FAILED, case_values, perfect

RESAMPLES, FRECHET_RESAMPLES = 1000, 100
_BLOCK = 250  # resamples of images at a time, to bound memory


def is_frechet(key: Key) -> bool:
    return key.metric in ("fvd", "fid")


@dataclass(frozen=True)
class Resampled:
    """`observed[entry]` and `draws[resample, entry]`; `per_case[entry, case]` if the score is a mean over cases."""

    key: Key
    observed: Array
    draws: Array
    cases: int
    per_case: Array | None = None
    counts: Array | None = None

    @property
    def sign(self) -> int:
        return 1 if self.key.higher_is_better else -1

    def interval(self, entry: int) -> list[float]:
        low, high = interval(self.draws[:, entry], self.cases)
        return [max(low, 0.0) if is_frechet(self.key) else low, high]

    def gain(self, entry: int, baseline: int) -> dict[str, object]:
        """Positive when the entry is the better one."""
        paired = self.sign * (self.draws[:, entry] - self.draws[:, baseline])
        gain = float(self.sign * (self.observed[entry] - self.observed[baseline])) + 0.0
        return {"gain": gain, "interval": interval(paired + 0.0, self.cases)}


@dataclass
class Resampler:
    """The draws depend on the seed and the task alone, so all keys and entries share them."""

    entries: Sequence[Entry]
    resamples: int
    seed: int = 0
    excluded_datasets: Collection[str] = ()
    _shifts: dict[tuple[str, str], tuple[dict[str, Array], int]] = field(default_factory=dict)
    _planes: dict[tuple[str, str], Array] = field(default_factory=dict)

    def _rng(self, *names: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *(zlib.crc32(name.encode()) for name in names)])

    def resample(self, task: str, key: Key) -> Resampled:
        results = [entry.tasks[task] for entry in self.entries]
        observed = np.array([result["scores"][key.name] for result in results])
        if results[0]["kind"] == "medmnist_c":
            return self._robustness(task, key)
        cases = sorted(results[0]["per_case"])
        counts = draw_counts(self._rng(task), self.resamples, np.zeros(len(cases)))
        if is_frechet(key):
            if key.metric == "fvd":
                draws = self._fvd(task, cases, counts)
            else:
                draws = np.mean(
                    [self._fid(task, p, cases, counts) for p in ([key.part] if key.part else PLANES)], axis=0
                )
            # Repeated volumes inflate a Fréchet distance, so each entry's draws are centred on its score.
            return Resampled(key, observed, draws - draws.mean(axis=0) + observed, len(cases))

        if key.metric == FAILED:
            values = np.array(
                [[len(cases) * (case in result["failed_cases"]) for case in cases] for result in results], float
            )
        elif results[0]["kind"] == "segmentation":
            values = np.array(
                [case_values({c: result["per_case"][c] for c in cases}, key) for result in results], float
            )
        else:
            values = np.array([[result["per_case"][case][key.metric] for case in cases] for result in results])
        # A region skipped as empty on both sides is left out of a mean; case against case, it is perfect.
        counted, ideal = ~np.isnan(values), perfect(key.metric)
        sums, sizes = counts @ np.where(counted, values, 0).T, counts @ counted.T
        draws = np.where(sizes > 0, sums / np.maximum(sizes, 1), ideal)
        return Resampled(key, observed, draws, len(cases), np.where(counted, values, ideal), counts)

    def _fvd(self, task: str, cases: list[str], counts: Array) -> Array:
        spec, rng = self.entries[0].tasks[task]["provenance"]["settings"]["fvd"], self._rng(task, "chunks")
        picks = [rng.permutation(np.repeat(np.arange(len(cases)), row.astype(int))) for row in counts]
        draws = np.empty((len(counts), len(self.entries)))
        for n, entry in enumerate(self.entries):
            stored, by_name = entry.resampling(task, "fvd"), np.argsort(entry.tasks[task]["fvd"]["order"])
            reference, prediction = stored["reference"][by_name], stored["prediction"][by_name]
            draws[:, n] = [
                chunked_distance(reference[p], prediction[p], spec["chunk_size"], spec["ridge"]) for p in picks
            ]
        return draws

    def _fid(self, task: str, plane: str, cases: list[str], counts: Array) -> Array:
        if (task, plane) in self._planes:
            return self._planes[task, plane]
        first = self.entries[0].tasks[task]
        included = list(first["files"])[: first["provenance"]["settings"]["fid"]["max_cases"]]
        counts = counts[:, [cases.index(case) for case in included]]

        def slices(entry: Entry, side: str) -> list[Array]:
            digests = (
                entry.tasks[task]["files"] if side == "prediction" else entry.tasks[task]["provenance"]["references"]
            )
            return [entry.features(task, side, n, digests[case])[plane] for n, case in enumerate(included)]

        def fit(volumes: list[Array], row: Array) -> Gaussian:
            drawn = np.flatnonzero(row) if row.sum() > 1 else np.arange(len(row))
            times = np.repeat(np.maximum(row[drawn], 1), [len(volumes[n]) for n in drawn])
            return Gaussian.fit(np.concatenate([volumes[n] for n in drawn]), times)

        reference, draws = slices(self.entries[0], "reference"), np.empty((len(counts), len(self.entries)))
        for n, entry in enumerate(self.entries):
            prediction = slices(entry, "prediction")
            draws[:, n] = [gaussian_distance(fit(reference, row), fit(prediction, row)) for row in counts]
        self._planes[task, plane] = draws
        return draws

    def _robustness(self, task: str, key: Key) -> Resampled:
        own = [k for k in self.entries[0].keys_of(task) if k.metric == key.metric and k.part]
        parts = [k for k in own if k.part == key.part or (key.part is None and k.part not in self.excluded_datasets)]
        observed = np.mean([[entry.tasks[task]["scores"][k.name] for entry in self.entries] for k in parts], axis=0)
        shifts = [self._image_shifts(task, str(k.part)) for k in parts]
        draws = observed + np.mean([shift[key.metric] for shift, _ in shifts], axis=0)
        return Resampled(key, observed, draws, sum(images for _, images in shifts))

    def _image_shifts(self, task: str, dataset: str) -> tuple[dict[str, Array], int]:
        """By how much each resample of images moves each of a dataset's scores, and the number of images.

        An image keeps its clean, corrupted and per-seed results together. BE and rBE are sums of class means
        of per-image parts, so this is exact for them; for AUC it is DeLong's first-order form.
        """
        if (task, dataset) not in self._shifts:
            metrics = ("be", "rbe", "auc", "auc_corrupted")
            shifts = {metric: np.zeros((self.resamples, len(self.entries))) for metric in metrics}
            stored = [entry.resampling(task, dataset) for entry in self.entries]
            positive = stored[0]["positive"]
            one_class_each = len(positive) == 1 or bool((positive.sum(axis=0) == 1).all())
            strata = np.arange(1, len(positive) + 1) @ positive if one_class_each else np.zeros(positive.shape[1])
            rng = self._rng(task, dataset)
            groups = np.concatenate([positive, ~positive]).astype(np.float32)
            sizes = np.maximum(groups.sum(axis=1, keepdims=True), 1)
            for start in range(0, self.resamples, _BLOCK):
                drawn = draw_counts(rng, min(_BLOCK, self.resamples - start), strata).astype(np.float32).T
                drawn_sizes = np.maximum(groups @ drawn, 1)
                for (n, record), metric in itertools.product(enumerate(stored), metrics):
                    parts = np.tile(record[metric], (2, 1)) * groups
                    parts -= parts.sum(axis=1, keepdims=True) / sizes * groups
                    shifts[metric][start : start + _BLOCK, n] = (parts @ drawn / drawn_sizes).sum(axis=0)
            self._shifts[task, dataset] = shifts, positive.shape[1]
        return self._shifts[task, dataset]
