"""Remembers which model and images made each saved prediction, so that only true repeats are skipped."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from scanjudge.contract.offers import ModelCase
from scanjudge.core.console import log
from scanjudge.core.errors import BadFileError, UsageError
from scanjudge.inference.hosts import Reads
from scanjudge.io.folders import remove_unfinished, replacing, write_json
from scanjudge.io.names import is_litter, split_name
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.results.folder import keep_from_git, writing_to

_NO_PART_OF_A_MODEL = {".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints"}
_STATE = ".scanjudge-predictions.json"


class _State(BaseModel):
    model: str | None = None  # the fingerprint of its folder
    written_by_model: list[str] = []
    running_with: Reads | None = None  # until a run ends in good order: the files that the model only reads
    format: Literal[1] = 1
    reads: Reads | None = None
    cases: dict[str, str] = {}  # case -> fingerprint of its images and its saved file
    files: dict[str, str] = {}  # what we wrote in this folder -> its SHA-256

    @classmethod
    def of(cls, folder: Path) -> Self:
        with suppress(OSError, ValueError):
            return cls.model_validate_json((folder / _STATE).read_bytes())
        return cls()


class ModelFiles:
    """The files of a model's folder, hidden ones too, apart from the `excluded` folders inside it.

    A file that the model writes as it runs may be a log or its weights, and nothing says which. So it counts
    as the model last left it: the model may change it, but if anyone else does, this is another model.
    Every other file counts as it was at the start, which is when the model read it.
    """

    def __init__(self, folder: Path, excluded: Iterable[Path]) -> None:
        self._folder = folder.resolve()
        self._excluded = {path.resolve() for path in excluded}
        self._sha256 = cache(lambda path, *version: Source.of(path).sha256())  # once for each version
        self._at_start, self._sizes_at_start = self._digests_and_sizes()

    def recognises(self, earlier: _State) -> bool:
        if earlier.running_with is None:
            return earlier.model == fingerprint(sorted(self._at_start.items()))
        # That run was killed, and the model may have written to its folder since the last update.
        earlier.written_by_model = _without_code(self._at_start.keys() - earlier.running_with.keys())
        return earlier.running_with == self._only_read(earlier.written_by_model)

    def update(self, state: _State, running: bool) -> None:
        """The model is taken to have written the files that are new or have grown."""
        digests, sizes = self._digests_and_sizes()
        grown = {name for name, size in sizes.items() if size > self._sizes_at_start.get(name, -1)}
        state.written_by_model = _without_code(grown.union(state.written_by_model))
        only_read = self._only_read(state.written_by_model)
        as_left = {name: digests[name] for name in state.written_by_model if name in digests}
        state.model = fingerprint(sorted((only_read | as_left).items()))
        state.running_with = only_read if running else None

    def _only_read(self, written: Collection[str]) -> Reads:
        return {name: digest for name, digest in self._at_start.items() if name not in written}

    def _digests_and_sizes(self) -> tuple[Reads, dict[str, int]]:
        digests, sizes = {}, {}
        for path in _files_below(self._folder, self._excluded | {self._folder}):
            name = path.relative_to(self._folder).as_posix()
            with suppress(BadFileError, OSError):  # it cannot be read, or the model has just removed it
                status = path.stat()
                digests[name] = self._sha256(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                sizes[name] = status.st_size
        return digests, sizes


def _without_code(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.endswith(".py"))


def _files_below(top: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but no folder is entered twice, nor a virtual environment."""
    for folder, folders, files in os.walk(top, followlinks=True):
        wanted = []
        for name in sorted(set(folders) - _NO_PART_OF_A_MODEL):
            place = Path(folder, name).resolve()
            if place not in seen and not os.path.exists(place / "pyvenv.cfg"):  # noqa: PTH110  (it never raises)
                wanted.append(name)
                seen.add(place)
        folders[:] = wanted
        yield from filter(os.path.isfile, (Path(folder, name) for name in set(files) - _NO_PART_OF_A_MODEL))


def require_ours(folder: Path) -> None:
    if not (folder / _STATE).exists() and not all(is_litter(path.name) for path in folder.glob("*")):
        raise UsageError(f"{folder} holds files that scanjudge did not write. Use another output.")


class Ledger:
    """The predictions in `folder`, which has passed `require_ours`. Another model's move to `previous`.

    `model` is None for a predictor object, which cannot be recognised again.
    """

    def __init__(self, folder: Path, previous: Path, model: ModelFiles | None) -> None:
        self.folder, self._previous, self._model = folder, previous, model
        remove_unfinished(folder)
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
