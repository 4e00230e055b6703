"""What the pipeline asks of every kind of task.

A task has a public half, its `Rules`, which decides whether files are acceptable and is all that
`scanjudge check` has, and a hidden half, which holds the references and computes scores.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from scanjudge.core.errors import Finding
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job
from scanjudge.results.model import Key, TaskResult
from scanjudge.tasks.rules import Files, Rules

if TYPE_CHECKING:
    from scanjudge.execution.runner import Runner

Measured = Iterable[tuple[Job[Any], Record]]


@dataclass(frozen=True)
class Context:
    """The options of one run that tasks need."""

    limits: Limits = DEFAULT_LIMITS
    weights: Path | None = None
    offline: bool = False
    features: Path | None = None  # where this task keeps per-case features, if they are wanted
    report: bool = False


class Task(Protocol):
    @property
    def rules(self) -> Rules: ...

    @property
    def notices(self) -> list[Finding]:
        """What the user should hear before any work starts."""
        ...

    @property
    def costly(self) -> bool:
        """Whether every file of the whole submission must be verified before this task is measured."""
        ...

    def score_keys(self) -> list[Key]: ...

    def start(self, context: Context) -> list[Job[Any]]:
        """Get what measuring needs, such as weights. Returns jobs that must succeed first."""
        ...

    def measurements(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]: ...

    def reduce(self, measured: Measured, context: Context) -> TaskResult:
        """Scores from the records of `measurements`, which arrive once and in order."""
        ...

    def illustrate(self, result: TaskResult, cases: Mapping[str, Files], context: Context) -> Record:
        """Pictures' raw material, for the report."""
        ...

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        """Read every reference that is present. Raises for an unusable one, and warns of what is unwise."""
        ...

    def prepare(self, runner: Runner, context: Context) -> None:
        """Fetch weights and store what need not be computed for each submission."""
        ...
