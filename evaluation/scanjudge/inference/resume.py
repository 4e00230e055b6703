"""Remembers which model and images made each saved prediction, so that only true repeats are skipped."""

from __future__ import annotations

import hashlib
from itertools import count
from pathlib import Path
from typing import Literal

from scanjudge.contract.offers import ModelCase
from scanjudge.core.console import log
from scanjudge.core.errors import UsageError
from scanjudge.inference.identity import Identity, ModelFiles, Reads
from scanjudge.io.folders import replacing, write_json
from scanjudge.io.names import is_litter, split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.results.folder import keep_from_git, writing_to

_STATE = ".scanjudge-predictions.json"
_UNFINISHED_WRITE = f".{'[0-9a-f]' * 16}.part"


class _State(Identity):
    format: Literal[1] = 1
    reads: Reads | None = None
    cases: dict[str, str] = {}  # case -> fingerprint of its images and its saved file
    files: dict[str, str] = {}  # what we wrote in this folder -> its SHA-256

    @classmethod
    def of(cls, folder: Path) -> _State:
        try:
            return cls.model_validate_json((folder / _STATE).read_bytes())
        except (OSError, ValueError):
            return cls()


class Ledger:
    """The predictions in `folder`. Another model's move to `previous`.

    `model` is None for a predictor object, which cannot be recognised again.
    """

    def __init__(self, folder: Path, previous: Path, model: ModelFiles | None) -> None:
        self.folder, self._previous, self._model = folder, previous, model
        if not (folder / _STATE).exists() and not all(is_litter(path.name) for path in folder.glob("*")):
            raise UsageError(f"{folder} holds files that scanjudge did not write. Use another output.")
        for path in folder.rglob(_UNFINISHED_WRITE):
            path.unlink()
        keep_from_git(folder)
        self._state = _State.of(folder)
        self._images_keys: dict[str, str] = {}
        if not (model and model.recognises(self._state)):
            self.start_again()
        self.save()

    def knows(self, reads: Reads) -> bool:
        """Whether the maker of the saved predictions read all this too."""
        # By content alone: a temporary file has a new name each time.
        return self._state.reads is None or set(reads.values()) <= set(self._state.reads.values())

    def has(self, case: ModelCase) -> bool:
        """If not, whatever was saved for the case is stale, and leaves the folder. Ask this before `add`."""
        images_key = self._images_keys[case.name] = case.images_key() if self._model else ""
        path = self.folder / case.file_name
        if not path.is_file():
            return False
        sha256 = Source.of(path).sha256()
        if self._state.cases.get(case.name) == fingerprint(images_key, sha256):
            self._state.files[case.file_name] = sha256
            return True
        with writing_to(self.folder):
            if self._state.files.get(case.file_name) == sha256:
                path.unlink()
            else:
                self._set_aside([case.file_name])
        return False

    def add(self, case: ModelCase, content: bytes, reads: Reads) -> None:
        with writing_to(self.folder):
            with replacing(self.folder / case.file_name) as file:
                file.write(content)
            sha256 = self._state.files[case.file_name] = hashlib.sha256(content).hexdigest()
            self._state.cases[case.name] = fingerprint(self._images_keys[case.name], sha256)
            self._state.reads = (self._state.reads or {}) | reads
            self.save()

    def save(self, *, running: bool = True) -> None:
        if self._model:
            self._model.update(self._state, running)
        write_json(self.folder / _STATE, self._state.model_dump())

    def start_again(self) -> None:
        """The saved predictions take the place of those that were set aside before."""
        stems = {case.rpartition("/")[2] for case in self._state.cases}
        names = {path.name for path in self.folder.iterdir() if split_name(path.name)[0] in stems}
        names |= {name for name in self._state.files if (self.folder / name).is_file()}
        if names:
            log.warning("The saved predictions may be another model's; they move to %s", self._previous)
            with writing_to(self._previous):
                for name, sha256 in _State.of(self._previous).files.items():
                    path = self._previous / name
                    if path.is_file() and Source.of(path).sha256() == sha256:
                        path.unlink()
                self._set_aside(sorted(names))
                write_json(self._previous / _STATE, _State(files=self._state.files).model_dump())
        self._state = _State(written_by_model=self._state.written_by_model)

    def _set_aside(self, names: list[str]) -> None:
        """A name that is taken gets a number."""
        keep_from_git(self._previous)
        for name in names:
            wanted = self._previous / name
            numbered = (wanted.with_name(f"{n}.{wanted.name}") for n in count(2))
            target = next(path for path in numbered if not path.exists()) if wanted.exists() else wanted
            target.parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).replace(target)
