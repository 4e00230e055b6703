"""What the pipeline asks of a task.

A task has a public half, its `Rules`, which decides whether files are acceptable and is all that
`scanjudge check` has, and a hidden half, which holds the references and computes scores.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scanjudge.core.errors import Finding
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.schema import changed_paths
from scanjudge.core.types import Record
from scanjudge.execution.jobs import Job
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.io.images import copy_image
from scanjudge.results.keys import Key
from scanjudge.results.model import TaskResult
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.rules import Files, Rules


@dataclass(frozen=True)
class Context:
    """The options of one run that tasks need."""

    limits: Limits = DEFAULT_LIMITS
    weights: Path | None = None
    offline: bool = False
    features: Path | None = None  # where this task keeps per-case features, if they are wanted
    report: bool = False  # fill `TaskResult.pictures`


@dataclass(frozen=True)
class Accepted:
    """The cases of a submission that passed every check, each with the record of its `first_pass` job."""

    files: Mapping[str, Files]
    records: Mapping[str, Record]


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """No method changes the task, so none depends on another having been called."""

    folder: TaskFolder
    rules: Rules
    spec: CommonSpec
    metrics: Sequence[Metric]  # those in use
    notices: Sequence[Finding] = field(default_factory=list)  # what the user should hear before any work starts

    def score_keys(self) -> list[Key]:
        return [metric.score_key for metric in self.metrics]

    def changed_settings(self) -> list[str]:
        """The dotted paths of the settings that are not at their defaults."""
        return changed_paths(self.spec)

    def require_publishable(self, runner: Runner, context: Context) -> None:  # noqa: B027
        """Raises `ChallengeError` if the four decimals of metrics.json could not tell this task's entries apart."""

    def first_pass(self, cases: Mapping[str, Files], context: Context) -> list[Job[Any]]:
        """A job for each case that finds whatever is wrong with its files. It runs before anything is refused.

        A cheap task measures here. A costly one only verifies, as this default does, and measures in `score`.
        """
        return [self.rules.verification(case, files, context.limits) for case, files in cases.items()]

    @abstractmethod
    def score(self, accepted: Accepted, runner: Runner, context: Context) -> TaskResult:
        """Called once the whole submission is known to be sound. A case that `accepted` lacks has failed."""

    def audit(self, runner: Runner, context: Context) -> list[Finding]:
        """Read every reference that is present. Raises for an unusable one, and warns of what is unwise."""
        return []

    def prepare(self, runner: Runner, context: Context) -> list[Finding]:
        """Fetch weights and store what need not be computed for each submission. Returns what to tell the organiser."""
        return []

    def summary(self) -> str:
        """One line on the task, for an image's list of contents."""
        return self.rules.kind

    def settings_files(self) -> list[Path]:
        """Files beside the task files and plug-ins that any image needs and anyone may read, such as a local model."""
        return []

    def companion_files(self) -> list[Path]:
        """Hidden files that apply to references which are mounted later, such as prompts."""
        return []

    def prepared_files(self) -> list[Path]:
        """What `prepare` stored. If there is any, an image can do without the task's other data."""
        return []

    def superseded_folders(self) -> list[Path]:
        """Data that only `prepare` reads, and whose store is up to date. No image or upload needs it."""
        return []

    def write_perfect_submission(self, target: Path) -> None:
        """The references, as a participant would send them. An organiser checks their image with it."""
        target.mkdir(parents=True, exist_ok=True)
        for case, file in self.folder.references.items():
            copy_image(file, target, case)
