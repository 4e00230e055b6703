"""The public half of a task: which files it takes, and whether they are acceptable. `scanjudge check` has only this."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal

from pydantic import SerializeAsAny, field_validator

from scanjudge.contract.reader import Expected, Files, Public, Reader, read_to_end
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, excerpt
from scanjudge.core.limits import Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.io.ids import CaseNames, Ids
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source

ALL_CASES = "predictions"  # stands for the case of a file that holds them all


class Claim(IntEnum):
    """How well a file's name fits a task. Of several tasks, the one with the strongest claim gets the file."""

    NONE = 0
    LOOSE = 1  # without a tool's ending, such as `_seg` or `_0000`, by the name of its folder, or in an unread format
    IGNORING_CASE = 2
    EXACT = 3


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


class Place(Public):
    """Where an input's files lie: in the ground truth, or in a submission."""

    @property
    def holds_images(self) -> bool:
        return False

    @abstractmethod
    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        """Each case's files in the ground truth. `cases` is None for the first input, which decides what they are."""

    @abstractmethod
    def claims(self, name: str, rules: Rules) -> Claim:
        """Whether a submitted file of this name is meant for the task."""

    def could_take(self, name: str, rules: Rules) -> bool:
        """Whether a file that no task claims may still be a prediction for this one."""
        return False

    @abstractmethod
    def assign(self, files: Sequence[Source], rules: Rules, limits: Limits) -> Assignment:
        """Match the task's files to its cases. Two that could each be the prediction are a problem."""

    @abstractmethod
    def instruction(self, rules: Rules) -> str:
        """How to name the files, as a Markdown list item."""

    def example_name(self, rules: Rules) -> str | None:
        """A file name that would be claimed, if that is not plain from the instruction."""
        return None

    def case_of(self, assigned: str) -> str:
        """The reference's case for a name that `assign` gave, if one case can be sent several times."""
        return assigned


class Rules(Public):
    """`cases` gives each its reference's grid, if predictions must lie on that. `aliases` are other accepted names."""

    id: str
    kind: str
    required: bool = True
    on_missing: Literal["reject", "worst"] = "reject"
    hide_cases: bool | None = None
    output_socket: str | None = None
    reader: SerializeAsAny[Reader[Any]]
    place: SerializeAsAny[Place]
    cases: list[str] | dict[str, Grid]
    other_grids: dict[str, tuple[Grid, ...]] = {}  # of the references whose header can be read two ways
    aliases: dict[str, str] = {}

    @field_validator("aliases", "cases", "other_grids")
    @classmethod
    def _sorted(cls, by_case: dict[str, object] | list[str]) -> dict[str, object] | list[str]:
        """The ground truth's order may follow the answers."""
        return dict(sorted(by_case.items())) if isinstance(by_case, dict) else sorted(by_case)

    @property
    def grids(self) -> dict[str, Grid]:
        return self.cases if isinstance(self.cases, dict) else {}

    @cached_property
    def has_pictures(self) -> bool:
        return any(grid.known == "shape" for grid in self.grids.values())

    @cached_property
    def names(self) -> CaseNames:
        return CaseNames(self.id, self.cases, self.aliases)

    @cached_property
    def ids(self) -> Ids:
        return Ids(self.cases)

    def claims(self, name: str) -> Claim:
        return self.place.claims(name, self)

    def expected(self, case: str, limits: Limits, tolerant: bool = False) -> Expected:
        if case in self.grids:
            return Expected(case, limits, ReferenceGrid(self.grids[case], self.other_grids.get(case, ())))
        if case == ALL_CASES:
            return Expected(case, limits, cases=list(self.cases), tolerant=tolerant)
        return Expected(case, limits)

    def accepts(self, case: str, file: Source, limits: Limits) -> bool:
        """Whether the file could be scored as that case's prediction."""
        try:
            self.reader.inspect((file,), self.expected(case, limits))
            read_to_end(self.reader.read_with_blame((file,), self.expected(case, limits)).value)
        except (BadFileError, SubmissionError):
            return False
        return True

    def instructions(self) -> list[str]:
        """What a participant must send, as Markdown list items."""
        outcome = "the worst values" if self.on_missing == "worst" else "the whole submission refused"
        return [
            self.place.instruction(self),
            *self.reader.instructions(list(self.grids.values())),
            f"A missing or unreadable case gets {outcome}.",
        ]


def distinct(files: Sequence[Source]) -> list[Source]:
    """The first of each set of files with the same bytes."""
    by_content: dict[object, Source] = {}
    for file in files:
        try:
            by_content.setdefault(file.sha256(), file)
        except BadFileError:
            by_content[file] = file
    return list(by_content.values())


def duplicate(subject: str, files: Sequence[Source]) -> Finding:
    return Finding(subject, "duplicate files for one case", excerpt(file.name for file in files), "Keep one.")
