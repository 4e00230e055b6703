"""The organiser's folders and ours: listed without litter, and written to whole or not at all."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from scanjudge.core.errors import ChallengeError, excerpt
from scanjudge.io.names import is_litter


def list_files(root: Path) -> list[str]:
    """Every file below `root`, relative to it. Links are followed: this is the organiser's own data."""

    def fail(error: OSError) -> None:
        raise error

    names = []
    for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        ancestors = {parent.resolve() for parent in (here, *here.parents)} if folders else set()
        folders[:] = [f for f in folders if not is_litter(f) and (here / f).resolve() not in ancestors]
        names += [(here / name).relative_to(root).as_posix() for name in files if not is_litter(name)]
    return sorted(names)


def children(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not is_litter(path.name)), key=lambda path: path.name)


def find_file(folder: Path, name: str) -> Path | None:
    """The file of that name in any letter case, also as `.yml` or with Notepad's `.txt` added."""
    spellings = {name, name.replace(".yaml", ".yml"), name + ".txt"}
    with os.scandir(folder) as entries:  # a Path for each of a folder's cases would be slow
        names = sorted(entry.name for entry in entries if entry.name.lower() in spellings)
    found = [folder / spelling for spelling in names if not is_litter(spelling)]
    if len(found) > 1:
        raise ChallengeError(f"{excerpt(path.name for path in found)} are both present; keep one.")
    return found[0] if found else None


def find_files(folder: Path, *names: str) -> list[Path]:
    return [path for name in names if (path := find_file(folder, name))]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """What `replacing` has left in the folder or below it, in a process that was killed."""
    for path in folder.rglob(f".{'[0-9a-f]' * 16}.part"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
