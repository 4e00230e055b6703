"""A ranking, and its form in ranking.json and ranking.csv."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from scanjudge.core.version import __version__
from scanjudge.tasks.kind import Table

FORMAT = 1


@dataclass(frozen=True)
class Gain:
    """Positive when the entry is better than the baseline."""

    gain: float
    interval: list[float]


@dataclass(frozen=True)
class MetricResult:
    value: float
    interval: list[float]
    rank: int
    gain: Gain | None


@dataclass(frozen=True)
class RankedEntry:
    name: str
    rank: int
    score: float
    rank_interval: list[int]
    chance_first: float
    rank_shares: list[float]
    metrics: dict[str, MetricResult]


@dataclass(frozen=True)
class GroupRanking:
    """The same rule on one group's cases alone."""

    column: str
    name: str
    cases: int
    entries: list[RankedEntry]


@dataclass(frozen=True)
class Agreement:
    mean: float
    interval: list[float]


@dataclass(frozen=True)
class Significance:
    test: str
    p: list[list[float]]  # that the row's entry is better than the column's


@dataclass(frozen=True, kw_only=True)
class Ranking:
    method: str
    score: str  # what `RankedEntry.score` is
    metrics: dict[str, str]  # key -> "higher" or "lower"
    weights: dict[str, float]
    tie_break: list[str]
    within: str | None
    resamples: int
    seed: int
    alpha: float
    holm: bool
    baseline: str | None
    excluded_datasets: list[str]
    entries: list[RankedEntry]  # the best first
    groups: list[GroupRanking]
    kendall_tau: Agreement
    significance: dict[str, Significance]
    tables: list[Table]
    further: Mapping[str, Any]  # what kinds add to ranking.json
    notices: list[str]

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=lambda items: {k: v for k, v in items if (k, v) != ("gain", None)})
        further = fields.pop("further")
        # Release 0.1 wrote auc_gains for every kind of task.
        return {"format": FORMAT, "version": __version__, **fields, "auc_gains": [], **further}

    def rows(self) -> list[Sequence[str | float]]:
        endings = ["", "_low", "_high", *(["_gain", "_gain_low", "_gain_high"] if self.baseline else [])]
        header = ["rank", "name", "score", "rank_low", "rank_high", "chance_first"]
        rows: list[Sequence[str | float]] = [header + [name + ending for name in self.metrics for ending in endings]]
        for entry in self.entries:
            row: list[str | float] = [entry.rank, entry.name, entry.score, *entry.rank_interval, entry.chance_first]
            for metric in entry.metrics.values():
                row += [metric.value, *metric.interval]
                row += [metric.gain.gain, *metric.gain.interval] if metric.gain else []
            rows.append(row)
        return rows
