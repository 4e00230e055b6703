"""A ranking, and its form in ranking.json and ranking.csv."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from scanjudge.contract.offers import Cell, Gain, Table
from scanjudge.core.errors import excerpt
from scanjudge.core.version import __version__

FORMAT = 2
_ONLY_IF_GIVEN = ("gain", "why_no_interval")


@dataclass(frozen=True)
class MetricResult:
    value: float
    interval: list[float] | None
    why_no_interval: str | None
    rank: int
    gain: Gain | None


@dataclass(frozen=True)
class RankedEntry:
    name: str
    rank: int
    score: float
    rank_interval: list[int] | None  # this and the next are None where the cases are too few to resample
    chance_first: float | None
    rank_shares: list[float]
    metrics: dict[str, MetricResult]


@dataclass(frozen=True)
class GroupRanking:
    """The same rule on one group's cases alone."""

    column: str
    name: str
    cases: int
    score: str  # what `RankedEntry.score` is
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
    kendall_tau: Agreement | None
    significance: dict[str, Significance]
    tables: list[Table]
    of_kinds: Mapping[str, Sequence[object]]  # what kinds add to ranking.json
    notices: list[str]
    captions: list[str]  # this and the next are what kinds add to the paper's table, and are not in ranking.json
    seed_sd: dict[str, Mapping[str, float]]

    @property
    def rule(self) -> str:
        """In words."""
        keys = [key if weight == 1 else f"{key} (weight {weight:g})" for key, weight in self.weights.items()]
        rule = f"{self.method} on {excerpt(keys, 12)}"
        rule += f", within each {self.within}" if self.within else ""
        return rule + (f"; ties go by {', then '.join(self.tie_break)}" if self.tie_break else "")

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=_without_absent)
        del fields["captions"], fields["seed_sd"]
        of_kinds = fields.pop("of_kinds")
        return {"format": FORMAT, "version": __version__, **fields, **of_kinds}

    def rows(self) -> list[Sequence[Cell]]:
        endings = ["", "_low", "_high", *(["_gain", "_gain_low", "_gain_high"] if self.baseline else [])]
        header = ["rank", "name", "score", "rank_low", "rank_high", "chance_first"]
        rows: list[Sequence[Cell]] = [header + [name + ending for name in self.metrics for ending in endings]]
        for entry in self.entries:
            row: list[Cell] = [entry.rank, entry.name, entry.score, *ends(entry.rank_interval), entry.chance_first]
            for metric in entry.metrics.values():
                row += [metric.value, *ends(metric.interval)]
                row += [metric.gain.gain, *ends(metric.gain.interval)] if metric.gain else []
            rows.append(row)
        return rows


def ends(interval: Sequence[float] | None) -> Sequence[Cell]:
    return interval or (None, None)


def _without_absent(fields: Iterable[tuple[str, object]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value is not None or name not in _ONLY_IF_GIVEN}
