"""A kind's named inputs, and one case as it is read from them."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from scanjudge.contract.places.per_case import PerCase
from scanjudge.contract.reader import Expected, Files, Reader
from scanjudge.contract.rules import Place
from scanjudge.core.errors import Finding, blame_ground_truth, blame_submission
from scanjudge.core.types import Record, spanned_axes
from scanjudge.io.grid import Grid
from scanjudge.io.records import fingerprint

PREDICTION = "prediction"  # the role of what participants send
EMPTY = "empty"  # the stand-in for a failed case, and the laziest submission


@dataclass(frozen=True)
class Input:
    reader: Reader[Any]
    place: Place = field(default_factory=PerCase)

    def __post_init__(self) -> None:
        if not (isinstance(self.reader, Reader) and isinstance(self.place, Place)):
            raise TypeError("Input takes a reader and a place, as in Input(Volume(), PerCase())")


# By role. Beside `prediction` all are ground truth, and the first of those lists the cases.
Inputs = Mapping[str, Input]


def reference_inputs(inputs: Inputs) -> dict[str, Input]:
    return {role: declared for role, declared in inputs.items() if role != PREDICTION}


def answer_role(inputs: Inputs) -> str | None:
    """The first reference that is read as a prediction is, and so could be sent as one."""
    reader = inputs[PREDICTION].reader
    return next((role for role, declared in reference_inputs(inputs).items() if declared.reader == reader), None)


@dataclass
class Notes:
    """What a kind's `subjects` may say about a case, beside what its metrics measure."""

    notices: list[Finding] = field(default_factory=list)  # for the participant
    facts: Record = field(default_factory=dict)  # JSON values and arrays, for the kind's `gather`
    left_out: dict[str, Collection[str]] = field(default_factory=dict)  # part -> the metrics that do not count there
    digest: str | None = None  # of the ground truth, if not that of its readers


@dataclass(frozen=True)
class Case:
    """`case[role]` is that input's value, read on first use. Without a prediction's files, `stand_in` says why."""

    inputs: Inputs
    files: Mapping[str, Files]
    expected: Expected
    stand_in: str = ""
    failed: bool = False  # no part may then be left out for being empty
    notes: Notes = field(default_factory=Notes, init=False)
    _values: dict[str, object] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return self.expected.case

    @property
    def grid(self) -> Grid:
        assert self.expected.grid, "only a case of images has a grid"
        return self.expected.grid.grid

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        """Along the axes of the case's images."""
        return tuple(self.grid.spacing_mm[axis] for axis in spanned_axes(self.grid.shape))

    @property
    def is_read_only(self) -> bool:
        return all(declared.reader.read_only for declared in self.inputs.values())

    def private_copy(self) -> Case:
        """With values of its own, and the same notes."""
        private = copy(self)
        values = {role: self[role] for role in self.inputs if role in self}
        for role in values:
            if not self.inputs[role].reader.read_only:
                values[role] = deepcopy(values[role])
        object.__setattr__(private, "_values", values)
        return private

    def __contains__(self, role: str) -> bool:
        return role in self.files or role == PREDICTION

    def __getitem__(self, role: str) -> Any:
        if role not in self._values:
            self._values[role] = self._read(role)
        return self._values[role]

    def _read(self, role: str) -> object:
        reader = self.inputs[role].reader
        if role != PREDICTION:
            with blame_ground_truth(self.files[role][0].name):
                return reader.read_with_blame(self.files[role], self.expected).value
        if role not in self.files:
            return reader.empty(self.expected)
        files = self.files[role]
        blamed = files[0].name if len(files) == 1 else ""
        with blame_submission(blamed):
            value, notices = reader.read_with_blame(files, self.expected)
        self._note(notices)
        return self._streamed(value, blamed) if isinstance(value, Generator) else value

    def _streamed(self, pieces: Generator[object, None, Sequence[Finding] | None], blamed: str) -> Iterator[object]:
        with blame_submission(blamed):
            notices = yield from pieces
        self._note(notices or ())

    def _note(self, notices: Sequence[Finding]) -> None:
        subject = "" if self.expected.cases else self.name
        self.notes.notices += [replace(notice, subject=notice.subject or subject) for notice in notices]

    def digest(self) -> str:
        if self.notes.digest is not None:
            return self.notes.digest
        roles = [role for role in self.files if role != PREDICTION]
        digests = [self.inputs[role].reader.digest(self.files[role], self[role]) for role in roles]
        return digests[0] if len(digests) == 1 else fingerprint(digests)


class WholeCase:
    """What a kind's metrics are given by default: `case[role]`, and nothing that they could change."""

    def __init__(self, case: Case) -> None:
        self._case = case

    def __getitem__(self, role: str) -> Any:
        return self._case[role]

    def __contains__(self, role: str) -> bool:
        return role in self._case

    @property
    def name(self) -> str:
        return self._case.name

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return self._case.spacing_mm

    @property
    def failed(self) -> bool:
        """Whether the prediction is an empty stand-in for one that is missing or unreadable."""
        return self._case.failed
