"""What tells one model from another: the files of its folder, and the files and variables that it reads anywhere."""

import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from pydantic import BaseModel

from scanjudge.core.errors import BadFileError
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source

Reads = dict[str, str]  # a file's path, or `$NAME` of a variable -> a digest of its content
_NO_PART_OF_A_MODEL = {".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MACHINE = ("/proc/", "/sys/", "/dev/", "/etc/")


class Identity(BaseModel):
    model: str | None = None  # the fingerprint of its folder
    written_by_model: list[str] = []
    running_with: Reads | None = None  # until a run ends in good order: the files that the model only reads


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

    def recognises(self, earlier: Identity) -> bool:
        if earlier.running_with is None:
            return earlier.model == fingerprint(sorted(self._at_start.items()))
        # That run was killed, and the model may have written to its folder since the last update.
        earlier.written_by_model = _without_code(self._at_start.keys() - earlier.running_with.keys())
        return earlier.running_with == self._only_read(earlier.written_by_model)

    def update(self, identity: Identity, running: bool) -> None:
        """The model is taken to have written the files that are new or have grown."""
        digests, sizes = self._digests_and_sizes()
        grown = {name for name, size in sizes.items() if size > self._sizes_at_start.get(name, -1)}
        identity.written_by_model = _without_code(grown.union(identity.written_by_model))
        only_read = self._only_read(identity.written_by_model)
        as_left = {name: digests[name] for name in identity.written_by_model if name in digests}
        identity.model = fingerprint(sorted((only_read | as_left).items()))
        identity.running_with = only_read if running else None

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


class Watcher:
    """For a child process only, as a hook cannot be removed. Python does not see what compiled code opens."""

    def __init__(self) -> None:
        reads: Reads = {}
        self._reads = reads
        self._notes: set[str] = set()  # what the model keeps for itself, such as a count of its runs
        self.is_loaded = False  # until then, a file that it writes and then reads may be downloaded weights

        class WatchedEnvironment(os._Environ):  # type: ignore[type-arg]
            def __getitem__(self, name: str) -> Any:
                if name != "BATCH_SIZE" and not _is_installed(_calling_file(sys._getframe(1))):
                    reads[f"${name}"] = fingerprint(name)  # as it stays if the variable is not set
                    reads[f"${name}"] = fingerprint(name, super().__getitem__(name))
                return super().__getitem__(name)

        sys.addaudithook(self._on_event)
        os.environ.__class__ = WatchedEnvironment

    def reads(self) -> Reads:
        return {name: digest for name, digest in self._reads.copy().items() if name not in self._notes}

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        with suppress(ValueError):  # compiled bytecode stands for its source
            path = Path(source_from_cache(str(path)))
        name = str(path)
        if _is_installed(name) or name in self._notes:
            return
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            if self.is_loaded or name in self._reads:
                self._notes.add(name)
        elif name not in self._reads:
            self._reads[name] = fingerprint(name)  # as it stays if there is no such file; hashing opens it again
            with suppress(BadFileError, OSError):
                if path.is_file():
                    self._reads[name] = Source.of(path).sha256()


def _is_installed(path: str) -> bool:
    """Too many to hash, and different on each machine of a cluster."""
    in_package = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return in_package or path.startswith((_STANDARD_LIBRARY, *_MACHINE))


def _calling_file(frame: FrameType) -> str:
    """Past the frames of `os.getenv` and `os.environ.get`."""
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_code.co_filename
