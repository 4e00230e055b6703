"""Which files of an output folder we wrote, and so may replace."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from scanjudge.io.folders import write_json
from scanjudge.io.names import is_litter

MARK = ".scanjudge"  # in an output folder, the list of our files; in a folder below it, shows that it is ours
GITIGNORE = ".gitignore"

_SCORES = rb'\{\}\s*|\{\n(?: +(?:"[^\n]*": (?:-?\d+\.\d{1,4}|\d(?:\.\d+)?e\+\d+|\{)|\}),?\n)+\}\n'
_PAGE = rb"(?s)<!doctype html>\n.*\n<footer>scanjudge [^<]*</footer>\n.*</html>\n?"
# A folder may have no list, as after a run that wrote only its scores. Our files are then known by their form.
_FORMS = {
    "metrics.json": _SCORES,
    "scores.json": _SCORES,
    "details.json": rb'(?s)\{\n  "format": \d+,\n  "tasks": \{\n.*\n\}\n',
    "cases.csv": rb"task,case,region,metric,value\n(?:[^\n]*,[-+.e\d]+\n)*+",
    "report.html": _PAGE,
    "ranking.html": _PAGE,
    "ranking.json": rb'(?s)\{\n  "format": \d+,\n.*\n  "kendall_tau": .*\n\}\n',
    "ranking.csv": rb"rank,name,score,rank_low,rank_high,chance_first,[^\n]*\n(?:\d+,[^\n]*,[-+.e\d]*\n)*+",
}


class _List(BaseModel):
    format: int = 1
    sha256: dict[str, str]


@dataclass(frozen=True)
class Written:
    """`digests` has each file's SHA-256, under the name that it was written with."""

    folder: Path
    digests: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Written:
        try:
            return cls(folder, _List.model_validate_json((folder / MARK).read_bytes()).sha256)
        except (FileNotFoundError, ValueError):
            return cls(folder, {})

    def has(self, name: str) -> bool:
        """Whether that file or folder exists, and is as we left it."""
        path, first_name = self.folder / name, name.replace(".previous", "")
        if path.is_dir():
            return not path.is_symlink() and _is_store(path)
        if not path.is_file():
            return False
        if _sha256(path) in (self.digests.get(name), self.digests.get(first_name)):
            return True
        return name not in self.digests and self._has_our_form(path, first_name)

    def is_foreign(self, name: str) -> bool:
        """Whether anything else has that name."""
        return os.path.lexists(self.folder / name) and not self.has(name)

    def _has_our_form(self, path: Path, first_name: str) -> bool:
        if first_name in _FORMS:
            return re.fullmatch(_FORMS[first_name], path.read_bytes()) is not None
        if path.suffix != ".csv" or not self.has("ranking.json"):
            return False
        tables = json.loads((self.folder / "ranking.json").read_bytes()).get("tables", [])
        return path.stem in [table["name"] for table in tables]

    def add(self, files: Iterable[Path]) -> None:
        """Lists files that are about to move into the folder, and those that stepped aside for them."""
        aside = [path for path in self.folder.glob("*.previous.*") if self.has(path.name)]
        digests = {path.name: _sha256(path) for path in [*aside, *files] if path.is_file()}
        write_json(self.folder / MARK, _List(sha256=self.digests | digests).model_dump())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_store(folder: Path) -> bool:
    if not (folder / MARK).exists():
        return False
    return all(path.suffix == ".npz" or is_litter(path.name) or path.is_dir() for path in folder.rglob("*"))


def keep_from_git(folder: Path, pattern: str = "*") -> None:
    """Makes `folder`, with a .gitignore for what we will put there. One that exists is left as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / GITIGNORE).open("x") as file:
        file.write(f"{pattern}\n/{GITIGNORE}\n")
