"""What a model reads as it loads and predicts, wherever that lies: files and environment variables."""

from __future__ import annotations

import os
import sys
import sysconfig
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from scanjudge.core.errors import BadFileError
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source

Reads = dict[str, str]  # a file's path, or `$NAME` of a variable -> a digest of its content
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MACHINE = ("/proc/", "/sys/", "/dev/", "/etc/")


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
        path = _source(Path(os.fsdecode(arguments[0])).absolute())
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


def _source(path: Path) -> Path:
    with suppress(ValueError):
        return Path(source_from_cache(str(path)))
    return path


def _is_installed(path: str) -> bool:
    """Too many to hash, and different on each machine of a cluster."""
    in_package = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return in_package or path.startswith((_STANDARD_LIBRARY, *_MACHINE))


def _calling_file(frame: FrameType) -> str:
    """Past the frames of `os.getenv` and `os.environ.get`."""
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_code.co_filename
