"""From resampled scores to ranks. The methods follow Wiesenfarth et al. (2021), BraTS, SynthRAD2023
and Learn2Reg.

In every array here, row 0 is the observed data and the other rows are the resamples. A row of NaN had nothing to score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanjudge.core.errors import UsageError
from scanjudge.core.types import Array
from scanjudge.engine.resample import ByCase, Resampled
from scanjudge.metrics.curves import ratio
from scanjudge.stats.ranks import bootstrap_test, holm, rank_scores, rank_sum, ranks, wilcoxon

WILCOXON = "Wilcoxon signed-rank"


@dataclass(frozen=True)
class Standing:
    """`shown` is the number that is ranked by, and `title` its name."""

    title: str
    shown: Array
    ranks: Array

    def observed_and_drawn(self) -> tuple[Array, Array]:
        """The ranks, without the resamples that had nothing to score."""
        drawn = self.ranks[1:]
        return self.ranks[0].astype(int), drawn[~np.isnan(drawn).any(axis=1)].astype(int)

    def best_first(self) -> Array:
        return np.argsort(self.ranks[0], kind="stable")


@dataclass(frozen=True)
class Items:
    """`values[entry, item]`, such as of each landmark, and the place of each item's case."""

    values: Array
    cases: Array


@dataclass(frozen=True)
class Judge:
    method: str
    alpha: float
    holm: bool

    def one(self, score: Resampled, tested: Array | None = None, items: Items | None = None) -> Standing:
        """For a score without draws, `tested` may give the Wilcoxon tests that `significance` has made.

        Without `items`, each case is one.
        """
        values = _values(score)
        if self.method == "aggregate-then-rank":
            return Standing(score.key.name, values, ranks(score.key.sign * values))
        if self.method == "normalised-sum":
            scaled = _from_worst_to_best(score.key.sign * values)
            return Standing("normalised sum", scaled, ranks(scaled))
        if score.by_case is None:
            raise UsageError(
                f"{score.key.name} is a score of the whole set, or some cases lack it; use aggregate-then-rank."
            )
        counts = np.vstack([np.ones(score.by_case.counts.shape[1]), score.by_case.counts])
        if self.method == "learn2reg":
            items = items or Items(score.by_case.values, np.arange(counts.shape[1]))
            p = self._adjusted(rank_sum(score.key.sign * items.values, items.cases, counts))
            shown = np.where(np.isnan(values), np.nan, rank_scores((p < self.alpha / 2).sum(axis=1)))
            return Standing("rank score", shown, ranks(shown))
        if self.method == "test-then-rank":
            p = self._adjusted(_wilcoxon(score, score.by_case, counts)) if tested is None else tested[None]
            shown = np.where(np.isnan(values), np.nan, (p < self.alpha).sum(axis=2))
            return Standing("rivals beaten", shown, ranks(shown))
        shown = np.where(np.isnan(values), np.nan, _mean_ranks(score, score.by_case, counts))
        return Standing("mean rank", shown, ranks(-shown))

    def several(self, standings: Sequence[Standing], weights: Sequence[float]) -> Standing:
        """Averages each metric's final rank, but `pooled-ranks` its per-case ranks. `normalised-sum` adds its score.

        `learn2reg` takes the geometric mean of the rank scores.
        """
        if len(standings) == 1:
            return standings[0]
        of_shown = self.method in ("pooled-ranks", "normalised-sum", "learn2reg")
        values = np.array([standing.shown if of_shown else standing.ranks for standing in standings])
        if self.method == "learn2reg":
            values = np.log(values)
        # In a resample, a key counts if every entry has it.
        shares = ~np.isnan([standing.ranks for standing in standings]) * np.reshape(weights, (-1, 1, 1))
        mean = ratio((np.nan_to_num(values) * shares).sum(axis=0), shares.sum(axis=0))
        if self.method == "normalised-sum":
            return Standing("normalised sum", mean * sum(weights), ranks(mean))
        if self.method == "learn2reg":
            return Standing("rank score", np.exp(mean), ranks(mean))
        return Standing("mean rank", mean, ranks(-mean))

    def significance(self, score: Resampled) -> tuple[str, Array]:
        """The test's name, and p[a, b] for "a is better than b".

        Where the entries' means count different cases, the scores themselves are tested, and not case against case.
        """
        cases = score.by_case
        if cases and (self.method == "test-then-rank" or not np.diff(np.isnan(cases.values), axis=0).any()):
            p = _wilcoxon(score, cases, np.ones((1, cases.values.shape[1])))[0]
            return WILCOXON, self._adjusted(p)
        merits = score.key.sign * _values(score)
        return "paired bootstrap", self._adjusted(bootstrap_test(merits[0], merits[1:], score.supports))

    def _adjusted(self, p: Array) -> Array:
        return holm(p) if self.holm else p


def without_draws(score: Resampled) -> Resampled:
    by_case = score.by_case and replace(score.by_case, counts=score.by_case.counts[:0])
    return replace(score, draws=score.draws[:0], by_case=by_case)


def break_ties(standing: Standing, scores: Sequence[Resampled]) -> Standing:
    """Each score decides between the entries that are still tied."""
    ranked = standing.ranks
    for score in scores:
        ranked = ranks(-(ranked * ranked.shape[-1] + np.nan_to_num(ranks(score.key.sign * _values(score)))))
    return Standing(standing.title, standing.shown, ranked)


def _wilcoxon(score: Resampled, cases: ByCase, counts: Array) -> Array:
    """On the means of patients, where those are named."""
    merit = score.key.sign * cases.values
    if cases.patients is not None:
        _, first_cases, patient_of_case = np.unique(cases.patients, return_index=True, return_inverse=True)
        sums = np.array([np.bincount(patient_of_case, row) for row in np.nan_to_num(merit)])
        sizes = np.array([np.bincount(patient_of_case, row) for row in ~np.isnan(merit)])
        merit, counts = ratio(sums, sizes), counts[:, first_cases]
    return wilcoxon(merit, counts, score.key.sign * score.observed)


def _mean_ranks(score: Resampled, cases: ByCase, counts: Array) -> Array:
    """A case that an entry's mean leaves out counts as that mean, so it cannot lift an entry that finds nothing."""
    left_out = np.isnan(cases.values)
    values = np.where(left_out, score.observed[:, None], cases.values)
    values[:, left_out.all(axis=0)] = 0
    return np.asarray(counts @ ranks(score.key.sign * values.T) / counts.sum(axis=1, keepdims=True))


def _from_worst_to_best(merits: Array) -> Array:
    """In each row the worst entry gets 0 and the best 1. If all tie, all get 1."""
    span = np.ptp(merits, axis=1, keepdims=True)
    all_tie = ranks(merits).max(axis=1, keepdims=True) == 1
    return np.where(all_tie, 1.0, ratio(merits - merits.min(axis=1, keepdims=True), span))


def _values(score: Resampled) -> Array:
    """A resample in which any entry has no score is dropped for all."""
    values = np.vstack([score.observed, score.draws])
    values[np.isnan(values).any(axis=1)] = np.nan
    return values
