"""Which model gave each of the runs that add up in one output of `predict`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from scanjudge.core.schema import Settings
from scanjudge.io.folders import write_json

MODEL_NOTE = ".scanjudge-model.json"


class ModelNote(Settings):
    format: Literal[1] = 1
    code: dict[str, str]  # name -> digest. A model's seeds share their code
    data: dict[str, str] = {}  # all else that it read, such as weights, which may differ by seed
    outdated: bool = False  # another run read one of these too, and has been repeated since that changed

    def has_code_of(self, other: Self) -> bool:
        return all(other.code.get(name, digest) == digest for name, digest in self.code.items())

    @property
    def parts(self) -> Mapping[str, str]:
        return self.code | self.data

    def save(self, folder: Path, predictions: Path) -> None:
        """If this repeats a run after a part of its model has changed, the other runs that read it are outdated."""
        notes, parts = _notes_below(predictions), self.parts
        earlier = notes[folder].parts if folder in notes else {}
        replaced = {(name, digest) for name, digest in earlier.items() if parts.get(name, digest) != digest}
        for run, note in notes.items():
            if not replaced.isdisjoint(note.parts.items()):
                write_json(run / MODEL_NOTE, note.model_dump() | {"outdated": True})
        write_json(folder / MODEL_NOTE, self.model_dump())


def _notes_below(predictions: Path) -> dict[Path, ModelNote]:
    notes = {}
    for path in predictions.rglob(MODEL_NOTE):
        with suppress(ValueError):
            notes[path.parent] = ModelNote.model_validate_json(path.read_bytes())
    return notes
