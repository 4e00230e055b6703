"""A result as an entry to rank or report on: its tasks, and the records that resampling needs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.core.errors import BadFileError, ChallengeError, UsageError
from scanjudge.core.schema import settings_file
from scanjudge.core.types import Record
from scanjudge.io.folders import write_json
from scanjudge.io.records import fingerprint, read_record, write_record
from scanjudge.io.text import parse_json
from scanjudge.results.folder import CASES, DETAILS, FEATURES, LESIONS, RESAMPLING, write_csv
from scanjudge.results.formats import current_record, current_task
from scanjudge.results.lesions import Lesion
from scanjudge.results.model import DETAILS_FORMAT, CaseRow, Result, ScoredTask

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
    held: Records = field(default_factory=dict)  # in memory

    @classmethod
    def read(cls, folder: Path, name: str | None = None) -> Self:
        """By default it is named after its folder."""
        if name is None:
            name = folder.resolve().name if folder.name in ("", "..") else folder.name
        if not (folder / DETAILS).is_file():
            raise UsageError(
                f"{folder} has no {DETAILS}. Give folders that `scanjudge evaluate` wrote, with --details."
            )
        with settings_file(f"{name}/{DETAILS}"):
            return cls._of_details(name, folder, parse_json((folder / DETAILS).read_bytes()), {})

    @classmethod
    def of(cls, name: str, result: Result) -> Self:
        """As it would be read back, so that it compares with entries that were."""
        details = _as_stored(result.details)
        folder = result.folder
        if not (folder and (folder / FEATURES).is_dir() and _holds(folder, details)):
            folder = None
        with settings_file(name):
            return cls._of_details(name, folder, details, {task.id: task.records for task in result.tasks.values()})

    @classmethod
    def _of_details(cls, name: str, folder: Path | None, details: object, held: Records) -> Self:
        if not isinstance(details, dict) or details.get("format") not in range(1, DETAILS_FORMAT + 1):
            raise BadFileError("file has a format that this version does not know")
        try:
            entry = cls(name, folder, Result(details).tasks, held=held)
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

    def _stored(self, store: str, task: str, name: str, key: str, advice: str) -> Record:
        task = self.stored_as.get(task, task)
        if (record := self.held.get(task, {}).get(name)) is not None:
            return {
                name: value if isinstance(value, np.ndarray) else _as_stored(value) for name, value in record.items()
            }
        if self.folder is None:
            raise NotStoredError(f"Entry {self.name} does not hold what resampling needs. Score it again{advice}.")
        relative = f"{store}/{task}/{name}.npz"
        try:
            return read_record(self.folder / relative, key)
        except BadFileError as error:
            message = f"Entry {self.name}: {relative}: {error.cause}. Run `scanjudge evaluate` again{advice}."
            raise NotStoredError(message) from None

    def resampling(self, task: str, name: str, advice: str = "") -> Record:
        """One of the records of `Gathered.records`. `advice` says with which options it is kept."""
        record = self._stored(RESAMPLING, task, name, fingerprint(self.tasks[task].scores), advice)
        return current_record(self.tasks[task], name, record) if self.is_converted else record

    def features(self, task: str, side: str, n: int, sha256: str) -> Record:
        advice = " with --features, and with the reference scans present"
        return self._stored(FEATURES, task, f"{side}/{n}", sha256, advice)


def _as_stored(value: object) -> object:
    return json.loads(json.dumps(value))


def _holds(folder: Path, details: object) -> bool:
    """A later run may have taken the folder over."""
    try:
        return bool(json.loads((folder / DETAILS).read_bytes()) == details)
    except (OSError, ValueError):
        return False


def read_features(store: Path | None) -> dict[str, Record]:
    """One task's, for a result that has no folder to leave them in."""
    paths = store.glob("*/*.npz") if store else ()
    return {f"{path.parent.name}/{path.stem}": read_record(path) for path in paths}


def write_entry(folder: Path, result: Result) -> None:
    """Everything that `Entry.read` needs, and the tables."""
    write_json(folder / DETAILS, result.details)
    write_csv(folder / CASES, chain([CaseRow._fields], result.case_rows()))
    if result.has_lesions:
        write_csv(folder / LESIONS, chain([Lesion._fields], result.lesion_rows()))
    for task in result.tasks.values():
        for name, record in task.records.items():
            write_record(folder / RESAMPLING / task.id / f"{name}.npz", record, fingerprint(task.scores))
