"""What a classification submission must look like: one table, or one JSON value for each case."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Literal

from scanjudge.core.errors import count
from scanjudge.core.limits import Limits
from scanjudge.execution.jobs import Job
from scanjudge.io.ids import Ids
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.tasks.classification.columns import columns_instruction
from scanjudge.tasks.classification.labels import Scheme
from scanjudge.tasks.classification.predictions import read_submission
from scanjudge.tasks.rules import Assignment, Claim, Files, Rules

ALL_CASES = "predictions"  # the one unit of work
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_TABLE_NAMES = ("predictions", "prediction", "submission", "results")


class ClassificationRules(Rules):
    kind: Literal["classification"] = "classification"
    scheme: Scheme
    cases: list[str]
    needs_probabilities: bool = False

    @cached_property
    def ids(self) -> Ids:
        return Ids(self.cases)

    def is_case_value(self, name: str) -> bool:
        path = PurePosixPath(name)
        is_table = path.stem.casefold() in (*_TABLE_NAMES, self.id.casefold())
        return path.suffix.lower() == ".json" and not is_table and self.ids.find(name[: -len(".json")]) is not None

    def claims(self, name: str) -> Claim:
        path = PurePosixPath(name.casefold())
        if path.suffix not in (*TABLE_SUFFIXES, ".json"):
            return Claim.NONE
        if path.stem == self.id.casefold() or self.is_case_value(name):
            return Claim.EXACT
        if path.stem in _TABLE_NAMES:
            return Claim.IGNORING_CASE
        return Claim.NONE if path.suffix == ".json" else Claim.LOOSE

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
