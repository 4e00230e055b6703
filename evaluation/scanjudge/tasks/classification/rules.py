"""What a classification submission must look like: one table, or one JSON value for each case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from scanjudge.core.errors import count
from scanjudge.core.limits import Limits
from scanjudge.execution.jobs import Job
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.tasks.classification.columns import columns_instruction
from scanjudge.tasks.classification.expected import ExpectedTable
from scanjudge.tasks.classification.predictions import read_submission
from scanjudge.tasks.rules import Assignment, Files

ALL_CASES = "predictions"  # the one unit of work


class ClassificationRules(ExpectedTable):
    kind: Literal["classification"] = "classification"

    def assign(self, files: Sequence[Source]) -> Assignment:
        """Only their content tells a second prediction from a table of notes, so all files are read."""
        by_claim = sorted(files, key=lambda file: (-self.claims(file.name), file.name))
        return Assignment({ALL_CASES: tuple(by_claim)})

    def case_count(self, assignment: Assignment) -> int:
        return len(self.cases)

    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        """A table has no header to check apart from its content."""

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        return self.model_copy(update={"on_missing": "reject"}).reading(files, limits)

    def reading(self, files: Files, limits: Limits) -> Job[Any]:
        key = fingerprint(self.model_dump_json(), [file.name for file in files])
        memory_bytes = (1 << 28) + 400 * len(self.cases) * (len(self.scheme.columns) + 1)
        return Job(read_submission, ALL_CASES, files, self, key, limits=limits, memory_bytes=memory_bytes)

    def instructions(self) -> list[str]:
        outcome = "the worst values" if self.on_missing == "worst" else "the whole submission refused"
        return [
            f"One table of all {count(len(self.cases), 'case')}, named `predictions.csv` or `predictions.json`.",
            columns_instruction(self.scheme),
            *(["This task needs probabilities: classes alone are refused."] if self.needs_probabilities else []),
            f"A missing case or an unusable value gets {outcome}.",
        ]
