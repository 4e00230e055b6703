"""Remembers which model and images made each saved prediction, so that only true repeats are skipped."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from scanjudge.core.console import log
from scanjudge.core.errors import UsageError
from scanjudge.inference.identity import ModelFiles
from scanjudge.io.atomic import replacing, write_json
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.results.folder import writing_to
from scanjudge.tasks.predicting import ModelCase

_STATE = ".scanjudge-predictions.json"


class _State(BaseModel):
    format: Literal[1] = 1
    model: str | None = None
    written_by_model: list[str] = []
    cases: dict[str, str] = {}  # case -> fingerprint of its images and its saved file


class Ledger:
    """The predictions in `folder`. Another model's move to `previous`.

    `model` is None for a predictor object, which cannot be recognised again.
    """

    def __init__(self, folder: Path, previous: Path, model: ModelFiles | None) -> None:
        self._folder, self._model = folder, model
        try:
            self._state = _State.model_validate_json((folder / _STATE).read_bytes())
        except (OSError, ValueError):
            self._state = _State()
        if model is None or self._state.model != model.key(self._state.written_by_model):
            self._state.cases = {}
            _set_aside(folder, previous)
        self.save()

    def images_key(self, case: ModelCase) -> str:
        return case.images_key() if self._model else ""

    def has(self, case: ModelCase, images_key: str) -> bool:
        """If not, whatever was saved for the case is stale, and is removed."""
        path = self._folder / case.file_name
        if path.is_file() and self._state.cases.get(case.name) == fingerprint(images_key, Source.of(path).sha256()):
            return True
        path.unlink(missing_ok=True)
        return False

    def add(self, case: ModelCase, images_key: str, content: bytes) -> None:
        with writing_to(self._folder):
            with replacing(self._folder / case.file_name) as file:
                file.write(content)
            self._state.cases[case.name] = fingerprint(images_key, hashlib.sha256(content).hexdigest())
            self.save()

    def save(self) -> None:
        self._state.model = None
        if self._model:
            self._state.written_by_model = self._model.written(self._state.written_by_model)
            self._state.model = self._model.key(self._state.written_by_model)
        write_json(self._folder / _STATE, self._state.model_dump())


def _set_aside(folder: Path, previous: Path) -> None:
    if not folder.is_dir() or all(path.name == _STATE for path in folder.iterdir()):
        return
    if not (folder / _STATE).exists() or (previous.exists() and not (previous / _STATE).exists()):
        raise UsageError(f"{folder} or {previous} holds files that scanjudge did not write. Use another output.")
    log.warning("The saved predictions may be another model's; they move to %s", previous)
    shutil.rmtree(previous, ignore_errors=True)
    previous.parent.mkdir(parents=True, exist_ok=True)
    folder.replace(previous)
