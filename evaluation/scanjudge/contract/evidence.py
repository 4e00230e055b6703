"""What a metric is reduced from, and the reductions that any metric can use: a mean, or a function of whole cases.

`weights[draw, case]` says how often each case counts: once each for the score itself and, on a group's cases, for that
group's; or as often as a resample drew it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from scanjudge.core.errors import raise_if_machine_fault
from scanjudge.core.types import Array
from scanjudge.metrics.curves import ratio
from scanjudge.results.cases import WHOLE, CaseTable, Term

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
    def of(cls, table: CaseTable) -> Self:
        return cls(sorted(table.values), table)

    def measurements(self, metric: str) -> Measurements:
        return self._measurements.setdefault(metric, Measurements(self.table, metric, self.cases))

    @cached_property
    def is_sent(self) -> Array:
        """False where the case has failed."""
        failed = set(self.table.failed)
        return np.array([case not in failed for case in self.cases])

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, case in enumerate(self.cases):
            places.setdefault(case, []).append(place)
        return places

    def places_of(self, cases: Iterable[str]) -> Array:
        return np.array(sorted(place for case in cases for place in self._places.get(case, ())), int)

    def among(self, cases: Iterable[str]) -> Self:
        """As if all other cases had the weight 0, at a cost that grows with these alone."""
        picks = self.places_of(cases)
        return type(self)(
            [self.cases[place] for place in picks.tolist()],
            self.table,
            None if self.shared is None else self.shared.among(picks),
            None if self.strata is None else self.strata[picks],
        )


Result = TypeVar("Result")
_LARGEST = 1e150  # its square, which a standard deviation needs, is still a float


class UnusableValueError(Exception):
    """A metric gave something that is no score. The arguments are the fault, and the value."""


def as_number(value: object) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.tolist()  # None, if it is masked
    if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
        raise UnusableValueError("did not return a number", value)
    if not isinstance(value, int) and not math.isfinite(value):
        raise UnusableValueError("returned NaN or infinity", float(value))
    if abs(value if isinstance(value, int) else float(value)) > _LARGEST:
        raise UnusableValueError("returned a number too large to average", f"beyond {_LARGEST}")
    return float(value)


def as_term(values: object) -> list[object]:
    """Numbers, or lists of them."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, tuple | list):
        raise UnusableValueError("did not return a tuple of numbers, which `reduce` needs", values)
    items = [value.tolist() if isinstance(value, np.ndarray) else value for value in values]
    return [as_term(item) if isinstance(item, tuple | list) else as_number(item) for item in items]


def mean(measurements: Measurements, weights: Array, settings: object = None) -> Scores:
    """Over the cases that count. The overall score is the mean of each case's mean over its parts."""
    return {part: weighted_mean(values, weights) for part, values in measurements.values.items()}


def weighted_mean(values: Array, weights: Array) -> Score:
    """`values` has NaN for a case that is left out."""
    counted = ~np.isnan(values)
    known = np.where(counted, values, 0)
    # One row is summed exactly, so that a score does not depend on the order of the cases.
    sums = weights @ known if len(weights) > 1 else np.array([math.fsum((weights[0] * known).tolist())])
    return Score(ratio(sums, weights @ counted), [counted])


def with_overall(by_part: Scores) -> Scores:
    """Adds the mean over the parts that have a score."""
    if list(by_part) == [WHOLE]:
        return {OVERALL: by_part[WHOLE]}
    if not by_part:
        return {}
    draws = np.array([score.draws for score in by_part.values()])
    overall = ratio(np.nansum(draws, axis=0), (~np.isnan(draws)).sum(axis=0))
    masks = [mask for score in by_part.values() for mask in score.rests_on]
    return {OVERALL: Score(overall, masks, all(score.hit_or_miss for score in by_part.values())), **by_part}


def no_better_than(scores: Scores, limits: Scores, higher_is_better: bool) -> Scores:
    """Each part takes its limit where that is worse, and the overall score is their mean."""

    def limited(part: Part) -> Score:
        score = scores[part]
        if part not in limits:
            return score
        limit = limits[part].draws
        is_worse = limit < score.draws if higher_is_better else limit > score.draws
        return score._replace(draws=np.where(is_worse, limit, score.draws))

    by_part = {part: limited(part) for part in scores if part is not OVERALL}
    return with_overall(by_part) if by_part else {part: limited(part) for part in scores}


@dataclass(frozen=True)
class Pooled:
    """For each part, `function` makes the score from a list of the drawn cases' tuples."""

    function: Callable[[list[Term]], object]

    def __call__(self, measurements: Measurements, weights: Array, settings: object = None) -> Scores:
        return with_overall({part: self._of_part(terms, weights) for part, terms in measurements.terms.items()})

    def _of_part(self, terms: Sequence[Term | None], weights: Array) -> Score:
        counted = np.array([term is not None for term in terms])

        def score(picks: Array) -> float:
            drawn = [_private_copy(term) for pick in picks.tolist() if (term := terms[pick]) is not None]
            return as_number(self.function(drawn)) if drawn else math.nan

        return Score(np.array([_on_drawn_cases(score, times, math.nan) for times in weights]), [counted])


@dataclass(frozen=True)
class OfWholeSet:
    """`function` is given each subject of the drawn cases, in a kind whose metrics take all cases at once."""

    function: Callable[..., object]
    takes_settings: bool

    def __call__(self, shared: WholeSet, weights: Array, settings: object = None) -> Scores:
        arguments = (settings,) if self.takes_settings else ()

        def scores(picks: Array) -> dict[str, float]:
            if not picks.size:
                return {}
            values = defaultdict(list)
            for part, subject in shared.among(picks).subjects():
                values[part].append(as_number(self.function(subject, *arguments)))
            return {part: math.fsum(numbers) / len(numbers) for part, numbers in values.items()}

        rows = [_on_drawn_cases(scores, times, dict[str, float]()) for times in weights]
        parts: dict[Part, None] = dict.fromkeys(part for row in rows for part in row)
        return with_overall({part: Score(np.array([row.get(str(part), math.nan) for row in rows])) for part in parts})


def _on_drawn_cases(score: Callable[[Array], Result], times: Array, undefined: Result) -> Result:
    """A function that works on all cases may fail on a resample, such as one of a single class."""
    try:
        with np.errstate(all="ignore"):
            return score(np.repeat(np.arange(len(times)), times.astype(int)))
    except Exception as error:
        raise_if_machine_fault(error)
        if (times == 1).all():
            raise
        return undefined


def _private_copy(term: Term) -> Term:
    return tuple(list(_private_copy(value)) if isinstance(value, list | tuple) else value for value in term)
