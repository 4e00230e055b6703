"""A reader takes one sort of content from a file, or refuses the file. `check` is `read` with the value thrown away."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from scanjudge.core.errors import BadFileError, Finding, blame_plugin
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.io.grid import Grid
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


@contextmanager
def plugin_reading(case: str, what: str) -> Iterator[None]:
    """A `ValueError` refuses the file, as parsers raise that. Any other failure is the plug-in's."""
    with blame_plugin(case, f"the plug-in's {what}", passing=(BadFileError,)):
        try:
            yield
        except ValueError as error:
            raise BadFileError("file cannot be read", str(error), "See the challenge's instructions.") from None


class Reader(Public, Generic[Value]):
    """Its methods raise `BadFileError`. The engine knows whose file it is, and so whose fault."""

    on_grid: ClassVar[bool] = False  # its files lie on the grid of the case's reference
    reads_labels: ClassVar[bool] = False  # so a scan beside a reference cannot be mistaken for it
    read_only: ClassVar[bool] = False  # metrics cannot change its values, and so need no copies of their own

    def __class_getitem__(cls, value: object) -> type[Self]:
        """The value's type is for the type checker. Pydantic would build a class for each, which slows start-up."""
        return cls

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

    @property
    def has_empty(self) -> bool:
        return self.nothing is not None or type(self).empty is not Content.empty

    def empty(self, expected: Expected) -> object:
        return self.nothing
