"""A task as its kind has loaded it, and what is gathered from a submission to it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.inputs import PREDICTION, Case, Input, Inputs, reference_inputs
from scanjudge.contract.metric import Metric
from scanjudge.contract.reader import Files
from scanjudge.contract.rules import Rules
from scanjudge.contract.selection import Selection
from scanjudge.core.errors import Finding
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Record
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.results.cases import CaseTable, PartTerms, PartValues
from scanjudge.results.keys import Key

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

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.selection.metrics

    @property
    def reference(self) -> Input:
        """The first input of the ground truth."""
        return next(iter(reference_inputs(self.inputs).values()))

    def case(self, name: str, prediction: Files, limits: Limits, stand_in: str = "", failed: bool = False) -> Case:
        files = dict(self.references.get(self.rules.place.case_of(name), {}))
        if prediction:
            files[PREDICTION] = prediction
        expected = self.rules.expected(name, limits, tolerant=self.rules.on_missing == "worst")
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


@dataclass
class Gathered:
    """All that a result holds but its scores. The engine fills in the first four, and a kind's `gather` may add."""

    table: CaseTable
    settings: dict[str, Any]  # those in force, which `rank` compares
    references: dict[str, str]  # case -> a digest of its ground truth
    notices: list[Finding]
    private_notices: list[Finding] = field(default_factory=list)  # stored, never logged: a participant reads the log
    evidence: Evidence | None = None  # if it is more than `table`
    records: dict[str, Record] = field(default_factory=dict)  # go into resampling/, for the kind's `restore`
    weight_files: dict[str, str] = field(default_factory=dict)  # of networks: name -> SHA-256
    extras: dict[str, Any] = field(default_factory=dict)  # go into details.json as they are
    left_out: Collection[str] = ()  # metrics that this submission cannot have; a notice must say why
    left_out_keys: Collection[str] = ()  # keys for which the references hold nothing to score
