"""Each case's values. The headline score, the groups, the report and the bootstrap all reduce this one table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from scanjudge.results.keys import FAILED, Key

WHOLE = ""  # the part of a case that has no regions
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

    @classmethod
    def from_view(
        cls, per_case: Mapping[str, Any], terms: dict[str, PartTerms] | None = None, failed: Sequence[str] = ()
    ) -> CaseTable:
        """From case -> part -> metric -> value, or from case -> metric -> value where there are no parts."""
        values = {
            case: own if all(isinstance(value, dict) for value in own.values()) else {WHOLE: own}
            for case, own in per_case.items()
        }
        return cls(values, terms or {}, failed)

    def view(self) -> dict[str, Any]:
        """The reverse of `from_view`: `per_case` of details.json."""
        return {case: parts.get(WHOLE, parts) for case, parts in self.values.items()}

    def rows(self) -> Iterator[tuple[str, str, str, float]]:
        for case, parts in self.values.items():
            for part, values in parts.items():
                for metric, value in values.items():
                    yield case, part, metric, value

    def column(self, key: Key, cases: Sequence[str]) -> list[float | None]:
        """What each case adds to the mean that `key` names; None where the case is left out of it."""
        if key.metric == FAILED:  # a count, as the mean of these
            failed = set(self.failed)
            return [float(len(cases) * (case in failed)) for case in cases]
        if key.part is not None:
            return [self.values[case].get(key.part, {}).get(key.metric) for case in cases]
        of_parts = ([own[key.metric] for own in self.values[case].values() if key.metric in own] for case in cases)
        return [mean(values) if values else None for values in of_parts]

    def mean_of(self, key: Key, cases: Sequence[str]) -> float | None:
        counted = [value for value in self.column(key, cases) if value is not None]
        return mean(counted) if counted else None

    def terms_by_part(self, key: Key, cases: Sequence[str]) -> list[list[Term | None]]:
        """For the key's part, or else for each part: every case's term."""
        parts = [key.part] if key.part is not None else dict.fromkeys(p for own in self.terms.values() for p in own)
        return [[self.terms.get(case, {}).get(part, {}).get(key.metric) for case in cases] for part in parts]
