"""The public half of a task: which files it takes, and whether they are acceptable. `scanjudge check` has only this."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.execution.jobs import Job
from scanjudge.io.names import IMAGE_SUFFIXES, split_name
from scanjudge.io.source import Source

Files = tuple[Source, ...]


class Claim(IntEnum):
    NONE = 0
    IGNORING_CASE = 1
    EXACT = 2


@dataclass
class Assignment:
    """Which of a task's cases have their files, and why the others do not."""

    cases: dict[str, Files] = field(default_factory=dict)
    failed: dict[str, list[Finding]] = field(default_factory=dict)  # missing or unreadable
    problems: list[Finding] = field(default_factory=list)  # refused whatever `on_missing` says
    notices: list[Finding] = field(default_factory=list)

    def fail(self, case: str, problems: Iterable[Finding]) -> None:
        self.cases.pop(case, None)
        self.failed[case] = list(problems)


class Rules(BaseModel):
    """Everything here is published in the participants' manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    kind: str
    required: bool = True
    on_missing: Literal["reject", "worst"] = "reject"
    hide_cases: bool | None = None
    output_socket: str | None = None

    @abstractmethod
    def claims(self, name: str) -> Claim:
        """Whether a file of this name is meant for this task."""

    @abstractmethod
    def assign(self, files: Sequence[Source]) -> Assignment:
        """Match claimed files to the cases."""

    @abstractmethod
    def inspect(self, case: str, files: Files, limits: Limits) -> None:
        """Check headers only. Raises `BadFileError`."""

    @abstractmethod
    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        """A job that checks the content, exactly as measuring would."""

    @abstractmethod
    def instructions(self) -> list[str]:
        """What a participant must send, as Markdown list items."""


class ImageRules(Rules):
    """Rules of a task that takes one image per case, named after it. `aliases` are other accepted names."""

    aliases: dict[str, str] = {}

    @abstractmethod
    def case_names(self) -> Iterable[str]: ...

    @cached_property
    def _names(self) -> tuple[dict[str, str], dict[str, set[str]]]:
        exact = self.aliases | {case: case for case in self.case_names()}
        folded = defaultdict(set)
        for name, case in exact.items():
            folded[name.casefold()].add(case)
        return exact, dict(folded)

    def _case_of(self, name: str) -> tuple[Claim, str]:
        (stem, suffix), (exact, folded) = split_name(name), self._names
        if suffix in IMAGE_SUFFIXES:
            if stem in exact:
                return Claim.EXACT, exact[stem]
            if len(candidates := folded.get(stem.casefold(), ())) == 1:
                return Claim.IGNORING_CASE, next(iter(candidates))
        return Claim.NONE, ""

    def claims(self, name: str) -> Claim:
        return self._case_of(name)[0]

    def assign(self, files: Sequence[Source]) -> Assignment:
        assignment, by_case = Assignment(), defaultdict(list)
        for file in files:
            claim, case = self._case_of(file.name)
            by_case[case].append(file)
            if claim is Claim.IGNORING_CASE:
                assignment.notices.append(Finding(file.name, "matched to a case by ignoring letter case", case))
        for case in self.case_names():
            found = by_case[case]
            if len(found) > 1:
                assignment.problems.append(duplicate(case, found))
            elif found:
                assignment.cases[case] = (found[0],)
            else:
                fix = "Send one file per case, named after the case."
                assignment.fail(case, [Finding(case, "prediction is missing", fix=fix)])
        return assignment

    def naming_instruction(self, suffixes: str) -> str:
        names = list(self.case_names())
        return f"One file for each of the {count(len(names), 'case')}, named `<case>` plus {suffixes}."


def duplicate(subject: str, files: Sequence[Source]) -> Finding:
    return Finding(subject, "duplicate files for one case", excerpt(file.name for file in files), "Keep one.")
