"""Applies a choice of keys and a method to the entries, on all cases and on each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.core.types import Array
from scanjudge.ranking.choice import Choice, TaskKey
from scanjudge.ranking.methods import Judge, Standing, break_ties
from scanjudge.ranking.model import Gain, GroupRanking, MetricResult, RankedEntry
from scanjudge.ranking.resampler import Resampler
from scanjudge.results.model import Group
from scanjudge.tasks.resampling import Resampled


@dataclass(frozen=True)
class Standings:
    resampler: Resampler
    choice: Choice
    judge: Judge
    baseline: int | None
    _scores: dict[tuple[TaskKey, str, str], tuple[Resampled, Standing]] = field(default_factory=dict)

    def judged(self, own: TaskKey, group: Group | None = None) -> tuple[Resampled, Standing]:
        place = (own, group.column, group.name) if group else (own, "", "")
        if place not in self._scores:
            score = self.resampler.resample(own.task, own.key, group)
            self._scores[place] = score, self.judge.one(score)
        return self._scores[place]

    def overall(self) -> Standing:
        if not self.choice.within:
            return self._combined([(own, None, weight) for own, weight in self.choice.weights.items()], None)
        parts: list[tuple[TaskKey, Group | None, float]] = []
        for own, weight in self.choice.weights.items():
            groups = [group for group in self._ranking_groups(own.task) if self._has_score(own, group)]
            parts += [(own, group, weight / len(groups)) for group in groups]
        return self._combined(parts, None)

    def by_group(self) -> list[GroupRanking]:
        """Only where one task is ranked, and all entries have the same groups."""
        (task, *others), rankings = self.choice.tasks, []
        for group in self._shared_groups(task) if not others else ():
            parts = [(own, group, weight) for own, weight in self.choice.weights.items() if self._has_score(own, group)]
            if parts:
                entries = self.entries(self._combined(parts, group), [own for own, _, _ in parts], group)
                rankings.append(GroupRanking(group.column, group.name, len(group.cases), entries))
        return rankings

    def entries(self, standing: Standing, keys: Sequence[TaskKey], group: Group | None = None) -> list[RankedEntry]:
        observed, drawn = standing.ranks[0], standing.ranks[1:]
        chance_first = ((drawn == 1) / (drawn == 1).sum(axis=1, keepdims=True)).mean(axis=0)
        low = np.minimum(np.quantile(drawn, 0.025, axis=0, method="lower"), observed)
        high = np.maximum(np.quantile(drawn, 0.975, axis=0, method="higher"), observed)
        return [
            RankedEntry(
                name=self.resampler.entries[n].name,
                rank=int(observed[n]),
                score=float(standing.shown[0, n]),
                rank_interval=[int(low[n]), int(high[n])],
                chance_first=float(chance_first[n]),
                rank_shares=(np.bincount(drawn[:, n] - 1, minlength=len(observed)) / len(drawn)).tolist(),
                metrics={own.key.name: self._metric_result(own, group, n) for own in keys},
            )
            for n in best_first(standing)
        ]

    def _metric_result(self, own: TaskKey, group: Group | None, entry: int) -> MetricResult:
        score, standing = self.judged(own, group)
        gain = None if self.baseline is None else Gain(*score.gain(entry, self.baseline))
        return MetricResult(float(score.observed[entry]), score.interval(entry), int(standing.ranks[0, entry]), gain)

    def _combined(self, parts: Sequence[tuple[TaskKey, Group | None, float]], tie_group: Group | None) -> Standing:
        standings = [self.judged(own, group)[1] for own, group, _ in parts]
        standing = self.judge.several(standings, [weight for _, _, weight in parts])
        breaking = [own for own in self.choice.tie_break if tie_group is None or self._has_score(own, tie_group)]
        return break_ties(standing, [self.resampler.resample(own.task, own.key, tie_group) for own in breaking])

    def _has_score(self, own: TaskKey, group: Group) -> bool:
        """A group may lack one, as a group of healthy cases lacks a Dice score."""
        observed = self.resampler.of(own.task, group).observed(own.key)
        if np.isnan(observed).all() or not np.isnan(observed).any():
            return not np.isnan(observed).any()
        return not np.isnan(self.resampler.resample(own.task, own.key, group).observed).any()

    def _shared_groups(self, task: str) -> list[Group]:
        first, *others = (
            {(group.column, group.name): set(group.cases) for group in entry.tasks[task].groups}
            for entry in self.resampler.entries
        )
        return self.resampler.entries[0].tasks[task].groups if all(own == first for own in others) else []

    def _ranking_groups(self, task: str) -> list[Group]:
        shared, column = self._shared_groups(task), str(self.choice.within)
        if not shared and any(entry.tasks[task].groups for entry in self.resampler.entries):
            raise ChallengeError(f"The entries were scored with different groups.csv files for task {task}.")
        groups = [group for group in shared if group.column.casefold() == column.casefold()]
        if not groups:
            known = excerpt(dict.fromkeys(group.column for group in shared)) or "none"
            raise UsageError(
                f"Ranking within {column} needs that column in the groups.csv of task {task}, which had: {known}. "
                "Add it and score again, or name the metrics, as --metric, to rank on all cases."
            )
        return groups


def best_first(standing: Standing) -> Array:
    return np.argsort(standing.ranks[0], kind="stable")
