"""What a metric is reduced from, and what a reduction gives.

`weights[draw, case]` says how often each case counts: once each for the score itself and, on a group's cases, for that
group's; or as often as a resample drew it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from scanjudge.core.types import Array
from scanjudge.results.cases import CaseTable, Term

Part = str | None  # a region, label, dataset or plane that has keys of its own
OVERALL: Part = None


class Score(NamedTuple):
    """`draws` has a value for each row of weights, and NaN where those cases give none.

    An interval is as wide as the score's cases are few. `rests_on` has a mask of the cases for each sort that the score
    averages apart, such as the positives and the negatives; by default it rests on all. `hit_or_miss` says that each
    case is simply right or wrong.
    """

    draws: Array
    rests_on: Sequence[Array] = ()
    hit_or_miss: bool = False


Scores = Mapping[Part, Score]
Reduction = Callable[[Any, Array, Any], Scores]  # the measurements or the shared evidence, the weights, the settings


class Shared(Protocol):
    """Arrays with a row for each case, which several of a kind's metrics reduce."""

    def among(self, picks: Array) -> Self:
        """Of the cases at these places. A place may be repeated."""
        ...


class WholeSet(Shared, Protocol):
    """The shared evidence of a kind that has no `subjects` in a single case."""

    def subjects(self) -> Iterable[tuple[str, object]]:
        """Each part, or `WHOLE`, with what a plug-in's metric is given. Values of one part are averaged."""
        ...


@dataclass(frozen=True)
class Measurements:
    """What one metric measured in each of `cases`."""

    table: CaseTable
    metric: str
    cases: Sequence[str]

    @cached_property
    def values(self) -> dict[Part, Array]:
        """A number for each case, or NaN where it was left out. `OVERALL` has each case's mean over its parts."""
        parts = [OVERALL, *self.table.named_parts(self.cases)]
        return {part: np.array(self.table.column_of(self.metric, part, self.cases), float) for part in parts}

    @cached_property
    def terms(self) -> dict[str, list[Term | None]]:
        """For each part, or for `WHOLE`: each case's tuple, or None where it was left out."""
        return self.table.terms_by_part(self.metric, self.cases)


@dataclass(frozen=True)
class Evidence:
    """`cases` names the case of each thing that is weighed, in the same order for every entry.

    Usually that is each case once. Where a case holds many things that are drawn singly, its name is repeated.
    With `strata`, which has a name for each, those of one name are drawn among themselves.
    """

    cases: Sequence[str]
    table: CaseTable = field(default_factory=CaseTable)
    shared: Shared | None = None
    strata: Array | None = None
    _measurements: dict[str, Measurements] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, table: CaseTable) -> Evidence:
        return cls(sorted(table.values), table)

    def measurements(self, metric: str) -> Measurements:
        return self._measurements.setdefault(metric, Measurements(self.table, metric, self.cases))

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, case in enumerate(self.cases):
            places.setdefault(case, []).append(place)
        return places

    def among(self, cases: Iterable[str]) -> Evidence:
        """As if all other cases had the weight 0, at a cost that grows with these alone."""
        picks = np.array(sorted(place for case in cases for place in self._places.get(case, ())), int)
        return Evidence(
            [self.cases[place] for place in picks.tolist()],
            self.table,
            None if self.shared is None else self.shared.among(picks),
            None if self.strata is None else self.strata[picks],
        )
