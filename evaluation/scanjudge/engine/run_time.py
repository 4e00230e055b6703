"""How long a participant's algorithm ran, where the platform says so."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field


@dataclass
class RunTimes:
    """The seconds of the jobs that gave one task any output. NaN stands for a job whose time is not known."""

    of_cases: dict[str, float] = field(default_factory=dict)
    shared: float | None = None  # of the jobs whose output is no single case's

    def add(self, case: str | None, seconds: float) -> None:
        if case is None:
            self.shared = (self.shared or 0.0) + seconds
        else:
            self.of_cases[case] = self.of_cases.get(case, 0.0) + seconds

    def by_case(self, cases: Sequence[str], failed: Collection[str], limit: float | None) -> dict[str, float] | None:
        """The cases without a job share that time evenly, and a failed one takes the limit. None if any is unknown."""
        has_failed = set(failed)
        jobless = sum(case not in self.of_cases for case in cases)
        share = math.nan if self.shared is None else self.shared / max(jobless, 1)
        seconds = {case: self.of_cases.get(case, share) for case in cases}
        for case in has_failed.intersection(cases):
            seconds[case] = max(limit or 0.0, seconds[case])  # which is the limit, beside NaN
        return seconds if all(map(math.isfinite, seconds.values())) else None
