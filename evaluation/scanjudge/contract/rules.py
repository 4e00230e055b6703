"""The public half of a task, which is all that `scanjudge check` has: a reader, a place, and the cases.

A reader takes one sort of content from a file, or refuses the file. `check` is `read` with the value thrown away.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, field_validator

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, UsageError, blame_plugin, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.ids import CaseNames, Ids
from scanjudge.io.images import read_header
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source

Files = tuple[Source, ...]
Value = TypeVar("Value")


class Public(BaseModel):
    """A frozen value that the participants' manifest stores, so nothing in it may depend on the answers."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Expected:
    """What is known of a case before its files are read."""

    case: str
    limits: Limits = DEFAULT_LIMITS
    grid: ReferenceGrid | None = None  # of its reference, if that is an image
    cases: Sequence[str] = ()  # for a file that holds all cases
    tolerant: bool = False  # some of those may fail, and take the worst values
    for_plugins: bool = False  # a user's metric gets the values, so their arithmetic must not depend on the file's type


class Read(NamedTuple, Generic[Value]):
    """A notice without a subject is about the case.

    A value too large to hold may be a generator. It reads and refuses as it goes, and returns any further notices.
    """

    value: Value
    notices: Sequence[Finding] = ()


def read_to_end(value: object) -> None:
    """A value that is a generator is only known to be sound at its end."""
    if isinstance(value, Generator):
        deque(value, maxlen=0)


def unreadable(detail: str) -> BadFileError:
    return BadFileError("file cannot be read", detail, "See the challenge's instructions.")


@contextmanager
def plugin_reading(case: str, what: str) -> Iterator[None]:
    """A `ValueError` refuses the file, as parsers raise that. Any other failure may be the plug-in's."""
    with blame_plugin(case, f"the plug-in's {what}", passing=(BadFileError,)):
        try:
            yield
        except ValueError as error:
            raise unreadable(str(error)) from None


class Reader(Public, Generic[Value]):
    """Its methods raise `BadFileError`. The engine knows whose file it is, and so whose fault."""

    on_grid: ClassVar[bool] = False  # its files lie on the grid of the case's reference
    reads_labels: ClassVar[bool] = False  # so a scan beside a reference cannot be mistaken for it
    read_only: ClassVar[bool] = False  # metrics cannot change its values, and so need no copies of their own

    def __class_getitem__(cls, value: object) -> type[Self]:
        """The value's type is for the type checker. Pydantic would build a class for each, which slows start-up."""
        return cls

    def expected_with(self, files: Files, expected: Expected) -> Expected:
        """With what only the prediction's files tell, such as the grid of a reference that states none."""
        return expected

    def inspect(self, files: Files, expected: Expected) -> None:
        """Check headers only, so that most faults are found at once. `read` must refuse the same."""

    @abstractmethod
    def read(self, files: Files, expected: Expected) -> Read[Value]: ...

    def read_with_blame(self, files: Files, expected: Expected) -> Read[Value]:
        """What the engine calls, so that a plug-in's reader is named if it fails."""
        if type(self).read.__module__.startswith("scanjudge."):
            return self.read(files, expected)
        with plugin_reading(expected.case, f"reader {type(self).__name__}"):
            return self.read(files, expected)

    def reads_like(self, other: Reader[object]) -> bool:
        return self == other

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        """What each file must hold, as Markdown list items for the participants."""
        return []

    @property
    def has_empty(self) -> bool:
        return type(self).empty is not Reader.empty

    def empty(self, expected: Expected) -> Value | None:
        """A prediction of nothing, which stands in for a failed case."""
        return None

    def digest(self, files: Files, value: Value) -> str:
        """Stands for a reference: `rank` refuses results whose digests differ."""
        return files[0].sha256()

    def memory_bytes(self, expected: Expected) -> int:
        """What reading and scoring one case adds to a worker's memory."""
        return 1 << 26


class Content(Reader[object]):
    """Any other file: `parse` makes the value from its bytes, or raises `ValueError`. `nothing` is the empty value.

    A manifest brings no code, so it stores neither of them, and `check` has the names and sizes only.
    """

    parse: Callable[[bytes], object] = Field(bytes, exclude=True)
    nothing: object = Field(None, exclude=True)
    max_bytes: int = 1 << 31

    def inspect(self, files: Files, expected: Expected) -> None:
        if not 0 < files[0].size <= self.max_bytes:
            raise BadFileError("file is empty or too large", f"{files[0].size} bytes, at most {self.max_bytes}")

    def read(self, files: Files, expected: Expected) -> Read[object]:
        data = files[0].read_bytes(self.max_bytes)
        with plugin_reading(expected.case, f"{self.parse.__name__}()"):
            return Read(self.parse(data))

    def reads_like(self, other: Reader[object]) -> bool:
        """Whatever their empty values, which may be arrays."""
        without_empty = {"nothing": None}
        return self.model_copy(update=without_empty) == other.model_copy(update=without_empty)

    @property
    def has_empty(self) -> bool:
        return self.nothing is not None or type(self).empty is not Content.empty

    def empty(self, expected: Expected) -> object:
        return self.nothing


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

    def header(self, case: str, files: Files, folder: TaskFolder) -> Header:
        """Of the image that has the case's grid."""
        return read_header(files[0], folder.limits)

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

    def submitted(self, files: Sequence[Source], rules: Rules) -> set[str]:
        """The cases for which `files` hold anything, however faulty."""
        raise UsageError(f"The names of task {rules.id}'s files do not tell their cases. Give --cases a file of ids.")

    def name_of_output(self, stem: str, output: str, suffix: str, rules: Rules) -> str:
        """What to call the file at the path `output` of an algorithm's job, whose input has the name `stem`."""
        return stem + suffix

    def case_of_inputs(self, inputs: Sequence[tuple[str, str]]) -> str | None:
        """The case of an algorithm's job, if it takes several of its inputs to tell. Each is a socket and a name."""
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
    frames: dict[str, str] = {}  # a digest of the DICOM frame of reference, where a reference has one
    aliases: dict[str, str] = {}
    left_out: list[str] = Field(default=[], exclude=True)  # by `--cases`; their files must not pass for another case's

    @field_validator("aliases", "cases", "frames", "other_grids")
    @classmethod
    def _sorted(cls, by_case: dict[str, object] | list[str]) -> dict[str, object] | list[str]:
        """The ground truth's order may follow the answers."""
        return dict(sorted(by_case.items())) if isinstance(by_case, dict) else sorted(by_case)

    def replaced(self, **changes: object) -> Self:
        """Unlike a copy, it is validated, and keeps nothing that was cached."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | changes)

    @property
    def grids(self) -> dict[str, Grid]:
        return self.cases if isinstance(self.cases, dict) else {}

    @cached_property
    def has_pictures(self) -> bool:
        return any(grid.known == "shape" for grid in self.grids.values())

    @cached_property
    def names(self) -> CaseNames:
        return CaseNames(self.id, [*self.cases, *self.left_out], self.aliases)

    @cached_property
    def ids(self) -> Ids:
        return Ids(self.cases)

    def claims(self, name: str) -> Claim:
        return self.place.claims(name, self)

    def expected(self, case: str, limits: Limits, tolerant: bool = False) -> Expected:
        if case in self.grids:
            grid = ReferenceGrid(self.grids[case], self.other_grids.get(case, ()))
            return Expected(case, limits, replace(grid, frame_of_reference=self.frames.get(case, "")))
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
