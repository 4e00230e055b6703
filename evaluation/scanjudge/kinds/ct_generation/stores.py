"""The files that `prepare` writes beside a task's references, and what happens when one no longer fits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, blame_ground_truth
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.source import Source

Content = TypeVar("Content")
STALE = "stored for other files, weights or settings"
_AGAIN = "Run `scanjudge prepare` again where the scans are."


@dataclass(frozen=True)
class Store:
    """It stands for `scans`, which may have been removed since."""

    folder: TaskFolder
    name: str
    title: str
    scans: Mapping[str, Source]

    @property
    def target(self) -> Path:
        return self.folder.data / self.name

    @property
    def path(self) -> Path:
        """Beside the references or, where those were mounted without it, beside the task files."""
        return self.target if self.target.exists() else self.folder.home / self.name

    def require_scans(self, sha256: Mapping[str, str]) -> None:
        """Raises `BadFileError` if scans are present that differ from those with these hashes."""
        if self.scans and self.scans.keys() != sha256.keys():
            raise BadFileError(STALE)
        for name, file in self.scans.items():
            with blame_ground_truth(file.name):
                found = file.sha256()
            if found != sha256[name]:
                raise BadFileError(STALE)

    def read(self, reader: Callable[[Path], Content]) -> tuple[Content | None, list[Finding]]:
        """The content if it is usable, else any notice of why the scans must be measured. Raises if there are none."""
        if self.scans and not self.path.exists():
            return None, []
        try:
            return reader(self.path), []
        except BadFileError as error:
            if not self.scans:
                raise self.unusable(error.cause) from None
            return None, [Finding.general(f"{self.title} were not used: {error.cause}", fix=_AGAIN)]

    def unusable(self, cause: str) -> ChallengeError:
        return ChallengeError(
            f"Task {self.folder.id} has no scans, and its {self.title} cannot be used: {cause}. {_AGAIN}"
        )
