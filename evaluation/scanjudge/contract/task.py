"""A task as its kind has loaded it: its named inputs, one case as it is read, and what is gathered from all."""

from collections.abc import Collection, Container, Generator, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.metric import Metric, Selection
from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Expected, Files, Place, Read, Reader, Rules, unreadable
from scanjudge.core.errors import Finding, PluginError, blame_ground_truth, blame_submission
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Record, spanned_axes
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.io.grid import Grid
from scanjudge.io.records import fingerprint
from scanjudge.results.cases import CaseTable, PartTerms, PartValues
from scanjudge.results.keys import Key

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
    alike = (role for role, declared in reference_inputs(inputs).items() if declared.reader.reads_like(reader))
    return next(alike, None)


@dataclass
class Notes:
    """What a kind's `subjects` may say about a case, beside what its metrics measure."""

    notices: list[Finding] = field(default_factory=list)  # for the participant
    facts: Record = field(default_factory=dict)  # JSON values and arrays, for the kind's `gather`
    left_out: dict[str, Container[str]] = field(default_factory=dict)  # part -> the metrics that do not count there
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

    def private_copy(self) -> Self:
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
            value, notices = self._read_prediction()
        self._note(notices)
        return self._streamed(value, blamed) if isinstance(value, Generator) else value

    def _read_prediction(self) -> Read[object]:
        """A plug-in's reader that fails on it, and not on the reference, has met a file of the wrong form."""
        try:
            return self.inputs[PREDICTION].reader.read_with_blame(self.files[PREDICTION], self.expected)
        except PluginError as error:
            failure = error.finding
            role = answer_role(self.inputs)
            if role is None or role not in self.files:
                raise
        self._read(role)
        raise unreadable(f"{failure.cause}: {failure.detail}")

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


Spec = TypeVar("Spec", bound=CommonSpec, covariant=True)
Truth = TypeVar("Truth", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Task(Generic[Spec, Truth]):
    """`rules` is its public half. `truth` is whatever its kind has read of the ground truth for all cases at once."""

    folder: TaskFolder
    spec: Spec
    selection: Selection
    keys: Sequence[Key]  # of its metrics, without a prefix
    inputs: Inputs
    references: Mapping[str, Mapping[str, Files]]  # case -> role -> files
    rules: Rules
    truth: Truth
    notices: Sequence[Finding] = ()  # what the user should hear before any work starts
    # Case -> a name for the cases that share data with it. They are drawn together, unless groups.csv names patients.
    linked: Mapping[str, str] = field(default_factory=dict)

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.selection.metrics

    @property
    def reference(self) -> Input:
        """The first input of the ground truth."""
        return next(iter(reference_inputs(self.inputs).values()))

    def case(self, name: str, prediction: Files, limits: Limits, stand_in: str = "", failed: bool = False) -> Case:
        files = dict(self.references.get(self.rules.place.case_of(name), {}))
        expected = self.rules.expected(name, limits, tolerant=self.rules.on_missing == "worst")
        expected = replace(expected, for_plugins=any(metric.is_users for metric in self.metrics))
        if prediction:
            files[PREDICTION] = prediction
            expected = self.rules.reader.expected_with(prediction, expected)
        return Case(self.inputs, files, expected, stand_in, failed)


AnyTask = Task[Any, Any]


@dataclass(frozen=True)
class Context:
    """One run's options. `runner` has the task's plug-ins."""

    runner: Runner
    limits: Limits = DEFAULT_LIMITS
    weights: Path | None = None
    offline: bool = False
    features: Path | None = None  # where this task keeps per-case features, if they are wanted
    report: bool = False


@dataclass(frozen=True)
class MeasuredCase:
    values: PartValues
    terms: PartTerms
    digest: str
    notices: list[Finding]
    facts: Record


@dataclass
class Gathered:
    """All that a result holds but its scores. The engine fills in the first four, and a kind's `gather` may add."""

    table: CaseTable
    settings: Record  # those in force, which `rank` compares
    references: dict[str, str]  # case -> a digest of its ground truth
    notices: list[Finding]
    private_notices: list[Finding] = field(default_factory=list)  # stored, never logged: a participant reads the log
    evidence: Evidence | None = None  # if it is more than `table`
    records: dict[str, Record] = field(default_factory=dict)  # go into resampling/, for the kind's `restore`
    weight_files: dict[str, str] = field(default_factory=dict)  # of networks: name -> SHA-256
    extras: Record = field(default_factory=dict)  # go into details.json as they are
    left_out: Collection[str] = ()  # metrics that this submission cannot have; a notice must say why
    left_out_keys: Collection[str] = ()  # keys for which the references hold nothing to score


@dataclass(frozen=True)
class Scoring(Generic[Spec, Truth]):
    """A sound submission whose cases have been measured. A failed case has no `files`."""

    task: Task[Spec, Truth]
    context: Context
    files: Mapping[str, Files]
    measured: Mapping[str, MeasuredCase]

    def case(self, name: str) -> Case:
        """To read it again, such as for a picture."""
        return self.task.case(name, self.files[name], self.context.limits)

    def worst_cases(self, gathered: Gathered, most: int = 3) -> list[str]:
        """Of those that were sent, by the first metric."""
        metric, cases = self.task.metrics[0], list(self.files)
        merits = [metric.score_key.sign * (value or 0) for value in gathered.table.column(metric.score_key, cases)]
        return [case for _, case in sorted(zip(merits, cases, strict=True))[:most]]


AnyScoring = Scoring[Any, Any]
