"""From resampled scores to ranks. The methods follow Wiesenfarth et al. (2021).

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
        """`pooled-ranks` averages the per-case ranks of all metrics; the other methods each metric's final rank."""
        if len(standings) == 1:
            return standings[0]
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


def _values(score: Resampled) -> Array:
    return np.vstack([score.observed, score.draws])
