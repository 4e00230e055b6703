"""From resampled scores to ranks. The methods follow Wiesenfarth et al. (2021), BraTS and SynthRAD2023.

In every array here, row 0 is the observed data and the other rows are the resamples.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import UsageError
from scanjudge.core.types import Array
from scanjudge.stats import paired
from scanjudge.stats.ranks import ranks, ranks_with_tie_breaks
from scanjudge.tasks.resampling import Resampled


@dataclass(frozen=True)
class Standing:
    """`shown` is the number that is ranked by, and `title` its name."""

    title: str
    shown: Array
    ranks: Array


@dataclass(frozen=True)
class Judge:
    method: str
    alpha: float
    holm: bool

    def one(self, score: Resampled) -> Standing:
        if self.method == "aggregate-then-rank":
            return Standing(score.key.name, _values(score), ranks(score.key.sign * _values(score)))
        if self.method == "normalised-sum":
            scaled = _from_worst_to_best(score.key.sign * _values(score))
            return Standing("normalised sum", scaled, ranks(scaled))
        if score.per_case is None or score.counts is None:
            raise UsageError(
                f"{score.key.name} is a score of the whole set, or some cases lack it; use aggregate-then-rank."
            )
        merit, counts = score.key.sign * score.per_case, np.vstack([np.ones(score.cases), score.counts])
        if self.method == "test-then-rank":
            wins = (self._adjusted(paired.wilcoxon(merit, counts)) < self.alpha).sum(axis=2)
            return Standing("rivals beaten", wins, ranks(wins))
        mean_ranks = counts @ ranks(merit.T) / score.cases
        return Standing("mean rank", mean_ranks, ranks(-mean_ranks))

    def several(self, standings: Sequence[Standing], weights: Sequence[float]) -> Standing:
        """Averages each metric's final rank, but `pooled-ranks` its per-case ranks. `normalised-sum` adds its score."""
        if len(standings) == 1:
            return standings[0]
        if self.method == "normalised-sum":
            total = np.tensordot(weights, [standing.shown for standing in standings], axes=1)
            return Standing("normalised sum", total, ranks(total))
        pooled = self.method == "pooled-ranks"
        mean_ranks = np.average([own.shown if pooled else own.ranks for own in standings], axis=0, weights=weights)
        return Standing("mean rank", mean_ranks, ranks(-mean_ranks))

    def significance(self, score: Resampled) -> tuple[str, Array]:
        """The test's name, and p[a, b] for "a is better than b"."""
        if score.per_case is None:
            return "paired bootstrap", self._adjusted(paired.bootstrap_test(score.key.sign * score.draws))
        p = paired.wilcoxon(score.key.sign * score.per_case, np.ones((1, score.cases)))[0]
        return "Wilcoxon signed-rank", self._adjusted(p)

    def _adjusted(self, p: Array) -> Array:
        return paired.holm(p) if self.holm else p


def break_ties(standing: Standing, scores: Sequence[Resampled]) -> Standing:
    merits = [-standing.ranks, *(score.key.sign * _values(score) for score in scores)]
    return Standing(standing.title, standing.shown, ranks_with_tie_breaks(merits)) if scores else standing


def _from_worst_to_best(merits: Array) -> Array:
    """In each row the worst entry gets 0 and the best 1. If all tie, all get 1."""
    span = np.ptp(merits, axis=1, keepdims=True)
    differ = ranks(merits).max(axis=1, keepdims=True) > 1
    scaled: Array = np.divide(merits - merits.min(axis=1, keepdims=True), span, out=np.ones(merits.shape), where=differ)
    return scaled


def _values(score: Resampled) -> Array:
    return np.vstack([score.observed, score.draws])
