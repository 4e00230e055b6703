"""A result as an entry to rank or report on: its tasks, and the records that resampling needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from scanjudge.core.errors import BadFileError, ChallengeError, UsageError
from scanjudge.core.schema import settings_file
from scanjudge.core.types import Record
from scanjudge.io.folders import write_json
from scanjudge.io.records import fingerprint, read_record, write_record
from scanjudge.io.text import parse_json
from scanjudge.results.folder import CASES, DETAILS, FEATURES, RESAMPLING, write_csv
from scanjudge.results.formats import current_record, current_task
from scanjudge.results.model import DETAILS_FORMAT, Result, ScoredTask

Records = Mapping[str, Mapping[str, Record]]  # task -> name -> record


class NotStoredError(ChallengeError):
    """The per-case data that a resample needs was not kept, or no longer fits the result."""


@dataclass(frozen=True)
class Entry:
    """`stored_as` has the id that a task's files lie under, if it has been given another since."""

    name: str
    folder: Path | None
    tasks: Mapping[str, ScoredTask]
    is_converted: bool = False  # it was stored in an older format
    stored_as: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        name = folder.resolve().name if folder.name in ("", "..") else folder.name
        if not (folder / DETAILS).is_file():
            raise UsageError(
                f"{folder} has no {DETAILS}. Give folders that `scanjudge evaluate` wrote, with --details."
            )
        with settings_file(f"{name}/{DETAILS}"):
            details = parse_json((folder / DETAILS).read_bytes())
            if not isinstance(details, dict) or details.get("format") not in range(1, DETAILS_FORMAT + 1):
                raise BadFileError("file has a format that this version does not know")
            try:
                entry = cls(name, folder, Result(details).tasks)
                return entry if details["format"] == DETAILS_FORMAT else entry._converted()
            except (KeyError, TypeError, ValueError, AttributeError):
                raise BadFileError("file is not a result of scanjudge") from None

    def _converted(self) -> Self:
        entry = replace(self, is_converted=True)
        tasks = {name: current_task(task, partial(entry.resampling, name)) for name, task in self.tasks.items()}
        return replace(entry, tasks=tasks)

    def with_task_id(self, task_id: str) -> Self:
        """For an entry of one task."""
        (task,) = self.tasks.values()
        return replace(self, tasks={task_id: replace(task, id=task_id)}, stored_as={task_id: task.id})

    def _stored(self, relative: str, key: str, advice: str) -> Record:
        try:
            if self.folder is None:
                raise BadFileError("stored file is absent")
            return read_record(self.folder / relative, key)
        except BadFileError as error:
            message = f"Entry {self.name}: {relative}: {error.cause}. Run `scanjudge evaluate` again{advice}."
            raise NotStoredError(message) from None

    def resampling(self, task: str, name: str, advice: str = "") -> Record:
        """One of the records of `Gathered.records`. `advice` says with which options it is kept."""
        path = f"{RESAMPLING}/{self.stored_as.get(task, task)}/{name}.npz"
        record = self._stored(path, fingerprint(self.tasks[task].scores), advice)
        return current_record(self.tasks[task], name, record) if self.is_converted else record

    def features(self, task: str, side: str, n: int, sha256: str) -> Record:
        advice = " with --features, and with the reference scans present"
        return self._stored(f"{FEATURES}/{self.stored_as.get(task, task)}/{side}/{n}.npz", sha256, advice)


def write_entry(folder: Path, result: Result, records: Records) -> None:
    """Everything that `Entry.read` needs, and cases.csv."""
    write_json(folder / DETAILS, result.details)
    rows = [(task.id, *row) for task in result.tasks.values() for row in task.cases.rows()]
    write_csv(folder / CASES, [("task", "case", "region", "metric", "value"), *rows])
    for task, of_task in records.items():
        key = fingerprint(result.tasks[task].scores)
        for name, record in of_task.items():
            write_record(folder / RESAMPLING / task / f"{name}.npz", record, key)
