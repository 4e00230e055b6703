"""Result folders as entries, and whether they can be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scanjudge.core.errors import BadFileError, ChallengeError, UsageError, excerpt
from scanjudge.core.schema import settings_file
from scanjudge.core.types import Record
from scanjudge.io.records import fingerprint, read_record
from scanjudge.io.text import parse_json
from scanjudge.results.folder import DETAILS, FEATURES, RESAMPLING
from scanjudge.results.model import DETAILS_FORMAT, Key


class NotStoredError(ChallengeError):
    """The per-case data that a resample needs was not kept, or no longer fits the result."""


@dataclass(frozen=True)
class Entry:
    name: str
    folder: Path
    tasks: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Entry:
        name = folder.resolve().name if folder.name in ("", "..") else folder.name
        if not (folder / DETAILS).is_file():
            raise UsageError(
                f"{folder} has no {DETAILS}. Give folders that `scanjudge evaluate` wrote, with --details."
            )
        with settings_file(f"{name}/{DETAILS}"):
            details = parse_json((folder / DETAILS).read_bytes())
            if not isinstance(details, dict) or details.get("format") != DETAILS_FORMAT:
                raise BadFileError("file has a format that this version does not know")
            needed = {"kind", "scores", "keys", "per_case", "provenance"}
            tasks = details.get("tasks")
            if not isinstance(tasks, dict) or not all(isinstance(t, dict) and needed <= set(t) for t in tasks.values()):
                raise BadFileError("file is not a result of scanjudge")
        return cls(name, folder, tasks)

    def keys_of(self, task: str) -> list[Key]:
        return [Key(**key) for key in self.tasks[task]["keys"]]

    def find(self, name: str) -> tuple[str, Key]:
        """The task and the key of that name."""
        known = {key.name: (task, key) for task in self.tasks for key in self.keys_of(task)}
        matches = [name] if name in known else [key for key in known if key.casefold() == name.casefold()]
        if len(matches) != 1:
            raise UsageError(f"Entry {self.name} has no score {name}. It has: {excerpt(known, 30)}.")
        return known[matches[0]]

    def _stored(self, path: Path, key: str, task: str) -> Record:
        try:
            return read_record(path, key)
        except BadFileError as error:
            option = (
                " with --features, and with the reference scans present"
                if self.tasks[task]["kind"] == "ct_generation"
                else ""
            )
            shown = path.relative_to(self.folder).as_posix()
            raise NotStoredError(
                f"Entry {self.name}: {shown}: {error.cause}. Run `scanjudge evaluate` again{option}."
            ) from None

    def resampling(self, task: str, name: str) -> Record:
        return self._stored(
            self.folder / RESAMPLING / task / f"{name}.npz", fingerprint(self.tasks[task]["scores"]), task
        )

    def features(self, task: str, side: str, n: int, sha256: str) -> Record:
        return self._stored(self.folder / FEATURES / task / side / f"{n}.npz", sha256, task)


def read_entries(folders: Iterable[str | Path]) -> list[Entry]:
    entries = [Entry.read(Path(folder)) for folder in folders]
    if len(entries) < 2:
        raise UsageError("A ranking needs at least two result folders.")
    if repeated := [name for name, times in Counter(entry.name for entry in entries).items() if times > 1]:
        raise UsageError(f"Entries are named after their folders, and several are called {excerpt(repeated)}.")
    return entries


def require_comparable(entries: Sequence[Entry], task: str) -> None:
    first, references = entries[0].tasks[task], dict[str, str]()
    for entry in entries:
        own, fault = entry.tasks[task], ""
        ours, theirs = first["provenance"]["settings"], own["provenance"]["settings"]
        # A setting that only one version knows was at its default, which keeps the earlier behaviour.
        if differing := [name for name in ours if name in theirs and ours[name] != theirs[name]]:
            fault = f"protocol or settings differ ({excerpt(differing)})"
        elif sorted(own["provenance"]["weights"].values()) != sorted(first["provenance"]["weights"].values()):
            fault = "weights differ"
        elif set(own["per_case"]) != set(first["per_case"]):
            fault = f"case lists differ ({excerpt(sorted(set(own['per_case']) ^ set(first['per_case'])))})"
        elif any(
            references.setdefault(case, digest) != digest for case, digest in own["provenance"]["references"].items()
        ):
            fault = "ground truth differs"
        if fault:
            raise ChallengeError(
                f"Entries {entries[0].name} and {entry.name} cannot be compared on task {task}: their {fault}."
            )
