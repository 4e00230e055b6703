"""A ranking, and its files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from scanjudge.contract.offers import Cell, Gain, Table
from scanjudge.core.version import __version__
from scanjudge.io.folders import write_json
from scanjudge.ranking.figures import rank_stability
from scanjudge.report.page import render
from scanjudge.results.folder import locked, staging, write_csv, writing_to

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

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=_without_absent)
        of_kinds = fields.pop("of_kinds")
        return {"format": FORMAT, "version": __version__, **fields, **of_kinds}

    def rows(self) -> list[Sequence[Cell]]:
        endings = ["", "_low", "_high", *(["_gain", "_gain_low", "_gain_high"] if self.baseline else [])]
        header = ["rank", "name", "score", "rank_low", "rank_high", "chance_first"]
        rows: list[Sequence[Cell]] = [header + [name + ending for name in self.metrics for ending in endings]]
        for entry in self.entries:
            row: list[Cell] = [entry.rank, entry.name, entry.score, *_ends(entry.rank_interval), entry.chance_first]
            for metric in entry.metrics.values():
                row += [metric.value, *_ends(metric.interval)]
                row += [metric.gain.gain, *_ends(metric.gain.interval)] if metric.gain else []
            rows.append(row)
        return rows


def _ends(interval: Sequence[float] | None) -> Sequence[Cell]:
    return interval or (None, None)


def _without_absent(fields: Iterable[tuple[str, object]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value is not None or name not in _ONLY_IF_GIVEN}


def write_ranking(folder: Path, ranking: Ranking) -> None:
    with locked(folder), staging(folder) as stage, writing_to(folder):
        stability = ranking.kendall_tau and rank_stability(ranking.entries)
        render(stage / "ranking.html", "ranking.html", ranking=ranking, stability=stability)
        write_csv(stage / "ranking.csv", ranking.rows())
        for table in ranking.tables:
            write_csv(stage / f"{table.name}.csv", [table.columns, *table.rows])
        write_json(stage / "ranking.json", ranking.as_json())
