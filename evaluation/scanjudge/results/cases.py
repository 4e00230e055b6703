"""Each case's values. The headline score, the groups, the report and the bootstrap all reduce this one table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from scanjudge.results.keys import FAILED, TIMED, Key

WHOLE = ""  # the part of a case that has no regions, or of what is measured on all of them at once
ITEMISED = (
    "itemised"  # an extra: metric -> case -> the values, such as of its landmarks, that the case's is the mean of
)
Term = Sequence[Any]  # what one case gives a metric of the whole set: numbers, or lists of them
PartValues = dict[str, dict[str, float]]  # part -> metric -> value
PartTerms = dict[str, dict[str, Term]]


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


@dataclass(frozen=True)
class CaseTable:
    """Both `values` and `terms` go case -> part -> metric. What a rule left out is absent."""

    values: dict[str, PartValues] = field(default_factory=dict)
    terms: dict[str, PartTerms] = field(default_factory=dict)
    failed: Sequence[str] = ()
    seconds: Mapping[str, float] = field(default_factory=dict)  # how long the algorithm ran, if that is a key

    @classmethod
    def from_view(
        cls, per_case: Mapping[str, Any], terms: dict[str, PartTerms] | None = None, failed: Sequence[str] = ()
    ) -> Self:
        """From case -> part -> metric -> value, or from case -> metric -> value where there are no parts."""
        values = {
            case: row if all(isinstance(value, dict) for value in row.values()) else {WHOLE: row}
            for case, row in per_case.items()
        }
        return cls(values, terms or {}, failed)

    def view(self) -> dict[str, Any]:
        """The reverse of `from_view`: `per_case` of details.json."""
        return {case: parts[WHOLE] if list(parts) == [WHOLE] else parts for case, parts in self.values.items()}

    def rows(self) -> Iterator[tuple[str, str, str, float]]:
        for case, parts in self.values.items():
            for part, values in parts.items():
                for metric, value in values.items():
                    yield case, part, metric, value
        for case, seconds in self.seconds.items():
            yield case, WHOLE, TIMED, seconds

    def named_parts(self, cases: Sequence[str]) -> list[str]:
        parts = dict.fromkeys(part for case in cases for part in self.values.get(case, ()))
        return [part for part in parts if part != WHOLE]

    def counts(self, key: Key) -> bool:
        """Whether any case counts for the key."""
        rows = (row for table in (self.values, self.terms) for parts in table.values() for row in parts.items())
        return any(key.part in (None, part) and key.metric in by_metric for part, by_metric in rows)

    def column(self, key: Key, cases: Sequence[str]) -> list[float | None]:
        return self.column_of(key.metric, key.part, cases)

    def column_of(self, metric: str, part: str | None, cases: Sequence[str]) -> list[float | None]:
        """What each case adds to the mean of one part, or of all; None where the case is left out of it."""
        if metric == FAILED:  # a count, as the mean of these
            failed = set(self.failed)
            return [float(len(cases) * (case in failed)) for case in cases]
        if metric == TIMED:
            return [self.seconds.get(case) for case in cases]
        of_cases = [self.values.get(case, {}) for case in cases]
        if part is not None:
            return [parts.get(part, {}).get(metric) for parts in of_cases]
        of_parts = ([values[metric] for values in parts.values() if metric in values] for parts in of_cases)
        return [mean(values) if values else None for values in of_parts]

    def terms_by_part(self, metric: str, cases: Sequence[str]) -> dict[str, list[Term | None]]:
        of_cases = [self.terms.get(case, {}) for case in cases]
        parts = dict.fromkeys(part for parts in of_cases for part, terms in parts.items() if metric in terms)
        return {part: [parts_of.get(part, {}).get(metric) for parts_of in of_cases] for part in parts}
