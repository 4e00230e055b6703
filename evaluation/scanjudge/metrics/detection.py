"""Lesion detection as PI-CAI scores it: candidates matched to lesions in each case, then curves over all cases.

Scores take `weights[draw, case]` (see `curves`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.curves import Curve, SortedScores, ratio

MAX_CANDIDATES = 10_000  # in one map


@dataclass(frozen=True)
class Detections:
    """What became of one case's lesions and candidates. Candidates are given by their confidence."""

    lesions: int
    hits: tuple[float, ...]
    false_positives: tuple[float, ...]
    confidence: float  # of the case: its highest candidate's, or 0
    repeats: int = 1  # how often each false positive counts

    @classmethod
    def worst(cls, lesions: int) -> Self:
        """No map does worse: every lesion missed, all the false positives it may have, and the case called wrongly."""
        return cls(lesions, (), (1.0,), 0.0 if lesions else 1.0, MAX_CANDIDATES)

    def term(self) -> tuple[object, ...]:
        """As a result stores it: the fields in order, without a default."""
        fields = self.lesions, self.hits, self.false_positives, self.confidence
        return fields if self.repeats == 1 else (*fields, self.repeats)


@dataclass(frozen=True)
class DetectionSet:
    cases: Sequence[Detections]

    @cached_property
    def _lesions(self) -> Array:
        return np.array([case.lesions for case in self.cases])

    @property
    def has_lesion(self) -> Array:
        return self._lesions > 0

    @cached_property
    def _sorted_cases(self) -> SortedScores:
        return SortedScores.of(self.has_lesion, np.array([case.confidence for case in self.cases]))

    @cached_property
    def _sorted_candidates(self) -> tuple[SortedScores, Array, Array]:
        """With the case of each candidate, and how often it counts."""
        groups = [group for case in self.cases for group in (case.hits, case.false_positives)]
        owner, is_false = np.divmod(np.repeat(np.arange(len(groups)), [len(group) for group in groups]), 2)
        repeats = np.where(is_false, np.array([case.repeats for case in self.cases])[owner], 1)
        return SortedScores.of(is_false == 0, np.array([value for group in groups for value in group])), owner, repeats

    def lesion_curve(self, weights: Array) -> Curve:
        candidates, owner, repeats = self._sorted_candidates
        return candidates.curve(weights.take(owner, axis=1) * repeats)

    def average_precision(self, weights: Array) -> Array:
        """Over the lesions of all cases; a missed lesion is never recalled. NaN without a lesion."""
        return self.lesion_curve(weights).average_precision(weights @ self._lesions)

    def auroc(self, weights: Array) -> Array:
        """Over cases, a case being positive if it has a lesion. NaN unless there are cases with and without."""
        return self._sorted_cases.curve(weights).auroc()

    def froc(self, weights: Array) -> tuple[Array, Array]:
        """False positives per case and the share of lesions found, at each threshold from the highest down."""
        curve = self.lesion_curve(weights)
        return curve.false / weights.sum(axis=1, keepdims=True), ratio(curve.true, (weights @ self._lesions)[:, None])

    def sensitivity(self, false_positives_per_case: float, weights: Array) -> Array:
        """At the lowest threshold that gives no more false positives, without interpolation. NaN without a lesion."""
        rates, found = self.froc(weights)
        sensitivity: Array = np.where(rates <= false_positives_per_case, found, 0).max(axis=1)
        return sensitivity

    def picai_score(self, weights: Array) -> Array:
        """The mean of average precision and AUROC."""
        score: Array = (self.average_precision(weights) + self.auroc(weights)) / 2
        return score
