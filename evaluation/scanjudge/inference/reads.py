"""What a model reads while it loads, wherever that lies: files and environment variables."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


@contextmanager
def watched() -> Iterator[Reads]:
    """Filled as the block runs. For a child process only, as a hook cannot be removed.

    Python does not see what compiled code opens.
    """
    reads: Reads = {}
    notes: set[str] = set()  # such as a count of its runs
    watching = True

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not watching or isinstance(arguments[0], int):
            return
        path = _source(Path(os.fsdecode(arguments[0])).absolute())
        name = str(path)
        if _is_installed(name):
            return
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            notes.update({name} & reads.keys())
        elif name not in reads:
            reads[name] = fingerprint(name)  # as it stays if there is no such file; hashing opens it again
            with suppress(BadFileError, OSError):
                reads[name] = Source.of(path).sha256() if path.is_file() else reads[name]

    class WatchedEnvironment(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: str) -> Any:
            if name != "BATCH_SIZE" and not _is_installed(_calling_file(sys._getframe(1))):
                reads[f"${name}"] = fingerprint(name)  # as it stays if the variable is not set
                reads[f"${name}"] = fingerprint(name, super().__getitem__(name))
            return super().__getitem__(name)

    sys.addaudithook(on_event)
    os.environ.__class__ = WatchedEnvironment
    try:
        yield reads
    finally:
        watching = False
        os.environ.__class__ = os._Environ
    for name in notes:
        del reads[name]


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
