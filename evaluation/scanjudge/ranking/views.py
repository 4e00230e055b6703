"""A ranking as the tables and figures show it: on all cases or on one group, key by key, with the best entry first."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scanjudge.contract.offers import Gain
from scanjudge.core.errors import count
from scanjudge.core.types import Array
from scanjudge.engine.resample import Resampled
from scanjudge.ranking.model import RankedEntry, Ranking, Significance
from scanjudge.ranking.standings import Standings, TaskKey
from scanjudge.results.keys import FAILED
from scanjudge.results.model import Group
from scanjudge.stats.ranks import ranks


@dataclass(frozen=True)
class View:
    """`group` is None for all cases. `score` names the number that decides."""

    standings: Standings
    group: Group | None
    score: str
    entries: Sequence[RankedEntry]

    @cached_property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    @cached_property
    def order(self) -> list[int]:
        """Where each entry stands among those of `standings`."""
        names = [entry.name for entry in self.standings.entries]
        return [names.index(name) for name in self.names]

    @cached_property
    def columns(self) -> list["Column"]:
        scored = self.entries[0].metrics
        return [Column(self, ranked) for ranked in self.standings.choice.weights if ranked.key.name in scored]

    @cached_property
    def failed(self) -> dict[str, int]:
        """How many cases failed, for the entries that had any."""
        counts = self.standings.failed_cases(self.group)
        return {name: counts[name] for name in self.names if name in counts}

    @property
    def has_clear_leader(self) -> bool:
        """Whether the first entry stays first in the resamples, and beats each rival significantly in some key."""
        rivals = range(1, len(self.entries))
        is_stable = self.entries[0].rank_interval == [1, 1] and all(
            entry.rank_interval and entry.rank_interval[0] > 1 for entry in self.entries[1:]
        )
        return is_stable and all(any(column.beats(0, rival) for column in self.columns) for rival in rivals)

    @cached_property
    def ranks_by_method(self) -> dict[str, Array]:
        return {method: ranked[self.order] for method, ranked in self.standings.by_method(self.group).items()}


@dataclass(frozen=True)
class Column:
    """One key of a view. Rows count from the view's first entry."""

    view: View
    ranked: TaskKey

    @property
    def name(self) -> str:
        return self.ranked.key.name

    @property
    def better(self) -> str:
        return "higher" if self.ranked.key.higher_is_better else "lower"

    @property
    def is_count(self) -> bool:
        return self.ranked.key.metric == FAILED

    @property
    def heading(self) -> str:
        unit = self.view.standings.entries[0].tasks[self.ranked.task].facts(self.ranked.key).unit
        return f"{self.name} ({unit})" if unit else self.name

    @property
    def _resampled(self) -> Resampled:
        return self.view.standings.judged(self.ranked, self.view.group)[0]

    @cached_property
    def scores(self) -> list[float]:
        return [entry.metrics[self.name].value for entry in self.view.entries]

    @cached_property
    def intervals(self) -> list[list[float] | None]:
        return [entry.metrics[self.name].interval for entry in self.view.entries]

    @cached_property
    def best(self) -> list[int]:
        """The rows that share the best score."""
        return [int(row) for row in np.flatnonzero(ranks(self.ranked.key.sign * np.array(self.scores)) == 1)]

    @cached_property
    def case_values(self) -> list[Array] | None:
        """Of the cases that count in each row. None unless the score is their mean."""
        by_case = self._resampled.by_case
        if by_case is None or self.is_count:
            return None
        return [values[~np.isnan(values)] for values in by_case.values[self.view.order]]

    def size(self, row: int) -> int:
        """How many cases the score is made of. Where the key's part is a dataset, they are its images."""
        if self.case_values is not None:
            return len(self.case_values[row])
        resampling = self.view.standings.resampling(self.ranked.task, self.ranked.key, self.view.group)
        cases = list(resampling.reducers[self.view.order[row]].evidence.cases)
        return cases.count(self.ranked.key.part or "") or len(cases)

    @property
    def most_penalised(self) -> int:
        """The most cases of one entry whose value holds a penalty."""
        group, entries = self.view.group, self.view.standings.entries
        by_entry = [set(entry.tasks[self.ranked.task].penalised.get(self.name, ())) for entry in entries]
        return max(len(cases.intersection(group.cases) if group else cases) for cases in by_entry)

    @cached_property
    def significance(self) -> Significance:
        test, p = self.view.standings.significance(self.ranked, self.view.group)
        return Significance(test, p[np.ix_(self.view.order, self.view.order)].tolist())

    def beats(self, row: int, rival: int) -> bool:
        return self.significance.p[row][rival] < self.view.standings.judge.alpha

    def gain(self, row: int, rival: int) -> Gain:
        return Gain(*self._resampled.gain(self.view.order[row], self.view.order[rival]))


def penalty_note(columns: Sequence[Column]) -> str:
    """A sentence on the keys whose means hold penalties, if any do."""
    penalised = [column for column in columns if column.most_penalised]
    if not penalised:
        return ""
    keys = ", ".join(column.name for column in penalised)
    cases = count(max(column.most_penalised for column in penalised), "case")
    return f"In up to {cases} of an entry, something missed or false has a penalty in place of a distance ({keys})."


def views_of(ranking: Ranking, standings: Standings) -> list[View]:
    """That of all cases comes first."""
    groups = {(group.column, group.name): group for group in standings.shared_groups(standings.choice.tasks[0])}
    of_groups = [View(standings, groups[each.column, each.name], each.score, each.entries) for each in ranking.groups]
    return [View(standings, None, ranking.score, ranking.entries), *of_groups]
