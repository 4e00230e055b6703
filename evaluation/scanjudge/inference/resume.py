"""Remembers which model and images made each saved prediction, so that only true repeats are skipped."""

from __future__ import annotations

import json
import shutil
from contextlib import suppress
from pathlib import Path

from scanjudge.core.console import log
from scanjudge.core.errors import UsageError, blame_ground_truth
from scanjudge.inference.cases import Case
from scanjudge.io.atomic import write_json
from scanjudge.io.folders import list_files
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source

_STATE, FORMAT = ".scanjudge-predictions.json", 1


class Ledger:
    """`model` is None for a predictor object, which cannot be recognised again."""

    def __init__(self, folder: Path, model: Path | None, not_model: tuple[Path, ...]) -> None:
        self._folder, self._model, self._not_model = folder, model, not_model
        state = {}
        with suppress(OSError, ValueError):
            state = json.loads((folder / _STATE).read_bytes())
        if not isinstance(state, dict) or state.get("format") != FORMAT:
            state = {}
        # What the model itself wrote into its folder while it ran, such as a log, is no part of it.
        self._written_by_model = set(state.get("written_by_model", ()))
        self._at_start = self._model_files()
        own = sorted(self._at_start - self._written_by_model)
        self._key = fingerprint([(name, Source.of(model / name).sha256()) for name in own]) if model else None
        same_model = self._key is not None and state.get("model") == self._key
        self._done: dict[str, str] = state.get("cases", {}) if same_model else {}
        if not same_model and folder.is_dir() and any(folder.iterdir()):
            self._set_aside()
        self.save()

    def _set_aside(self) -> None:
        previous = self._folder.with_name(f"{self._folder.name}.previous")
        if not (self._folder / _STATE).exists() or (previous.exists() and not (previous / _STATE).exists()):
            raise UsageError(
                f"{self._folder} or {previous.name} holds files that scanjudge did not write. Use another output."
            )
        log.warning("The saved predictions are another model's; they move to %s", previous)
        shutil.rmtree(previous, ignore_errors=True)
        self._folder.replace(previous)

    def _model_files(self) -> set[str]:
        if self._model is None:
            return set()
        model = self._model.resolve()
        inner = [place for place in map(Path.resolve, self._not_model) if model in place.parents]
        names = (name for name in list_files(model) if (model / name).is_file())
        return {name for name in names if not any((model / name).is_relative_to(place) for place in inner)}

    def images_key(self, case: Case) -> str:
        with blame_ground_truth(case.name):
            return fingerprint([file.sha256() for file in case.channels]) if self._key else ""

    def has(self, case: Case, images_key: str) -> bool:
        """If not, whatever was saved for the case is stale, and is removed."""
        path = self._folder / case.file_name
        if path.is_file() and self._done.get(case.name) == fingerprint(images_key, Source.of(path).sha256()):
            return True
        path.unlink(missing_ok=True)
        return False

    def add(self, case: Case, images_key: str) -> None:
        self._done[case.name] = fingerprint(images_key, Source.of(self._folder / case.file_name).sha256())
        self.save()

    def save(self) -> None:
        self._written_by_model |= {name for name in self._model_files() - self._at_start if not name.endswith(".py")}
        state = {
            "format": FORMAT,
            "model": self._key,
            "written_by_model": sorted(self._written_by_model),
            "cases": self._done,
        }
        write_json(self._folder / _STATE, state)
