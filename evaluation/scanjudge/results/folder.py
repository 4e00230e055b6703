"""The output folder: earlier results step aside, new ones appear whole or not at all, and nothing else is touched."""

import codecs
import csv
import hashlib
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from scanjudge.core.console import log
from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.io.folders import replacing, write_json, write_text
from scanjudge.io.names import is_litter
from scanjudge.io.source import user_id
from scanjudge.results.lesions import Lesion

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
    "lesions.csv": ",".join(Lesion._fields).encode() + rb"\n(?:[^\n]*,[-+.e\d]*\n)*+",
    "report.html": _PAGE,
    "ranking.html": _PAGE,
    "ranking.json": rb'(?s)\{\n  "format": \d+,\n.*\n  "kendall_tau": .*\n\}\n',
    "ranking.csv": rb"rank,name,score,rank_low,rank_high,chance_first,[^\n]*\n(?:\d+,[^\n]*,[-+.e\d]*\n)*+",
}
DETAILS, CASES, REPORT, FEATURES, RESAMPLING = "details.json", "cases.csv", "report.html", "features", "resampling"
LESIONS = "lesions.csv"
FIGURES = "figures"  # this folder may hold files of the user's too, so ours are listed one by one
SCORE_FILES = ("scores.json", "metrics.json")
_HIDDEN_FILES = (DETAILS, CASES, LESIONS, REPORT, FEATURES, RESAMPLING)  # they give ground truth away
_RESULT_FILES = (*SCORE_FILES, *_HIDDEN_FILES)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SCRATCH = ".scanjudge-"


class _List(BaseModel, defer_build=True):
    format: int = 1
    sha256: dict[str, str]


@dataclass(frozen=True)
class Written:
    """`digests` has each file's SHA-256, under the name that it was written with."""

    folder: Path
    digests: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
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
        return path.suffix == ".csv" and path.name in self._tables_of_kinds()

    def _tables_of_kinds(self) -> list[str]:
        ranking = json.loads((self.folder / "ranking.json").read_bytes()) if self.has("ranking.json") else {}
        return [f"{table['name']}.csv" for table in ranking.get("tables", [])]

    def of_ranking(self) -> list[str]:
        """The files that one ranking has and the next may lack, as far as they are as we left them."""
        tables = self._tables_of_kinds()
        names = [path.name for path in self.folder.glob("*.csv") if path.name in tables]
        return list(filter(self.has, [*names, *_figures(self.folder)]))

    def add(self, stage: Path, names: Iterable[str]) -> None:
        """Lists files that are about to move into the folder, and those that stepped aside for them."""
        aside = {path.name: path for path in self.folder.glob("*.previous.*") if self.has(path.name)}
        files = aside | {name: stage / name for name in names}
        digests = {name: _sha256(path) for name, path in files.items() if path.is_file()}
        write_json(self.folder / MARK, _List(sha256=self.digests | digests).model_dump())


def _figures(folder: Path) -> list[str]:
    return [f"{FIGURES}/{path.name}" for path in sorted(folder.glob(f"{FIGURES}/*.pdf")) if path.is_file()]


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


_claims: set[tuple[Path, int]] = set()  # the folders that this process has locked, and for which thread


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ChallengeError(
            f"The output folder {folder} cannot be written as {user_id()}: {error.strerror}. "
            "Check that it is mounted, writable for that user and not full."
        ) from None


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keeps other runs out. Earlier results become `*.previous*`, so that a failure leaves none that looks current."""
    with locked(folder):
        with writing_to(folder):
            written = Written.read(folder)
            names = [name for name in _RESULT_FILES if written.has(name)]
            require_free(folder, map(_previous, names))
            _keep_edited(written, [*_RESULT_FILES, *map(_previous, names)])
            for name in names:
                previous = folder / _previous(name)
                if previous.is_dir():
                    shutil.rmtree(previous)
                (folder / name).replace(previous)
        yield


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A run may lock its own folder again."""
    with writing_to(folder):
        folder.resolve().mkdir(parents=True, exist_ok=True)
    claim = folder.resolve(), threading.get_ident()
    if claim in _claims or sys.platform == "win32":
        yield
        return
    import fcntl

    # The folder itself is locked: the lock ends with the process, and leaves no file for a platform to show.
    with writing_to(folder):
        descriptor = os.open(folder.resolve(), os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another run is writing to {folder}. Wait for it, or choose another --output.") from None
        except OSError:
            log.debug("The file system of %s has no locks", folder)
        _claims.add(claim)
        yield
    finally:
        _claims.discard(claim)
        os.close(descriptor)


def _previous(name: str) -> str:
    stem, dot, ending = name.partition(".")
    return f"{stem}.previous{dot}{ending}"


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Refuses a folder in which one of these names is taken by something that we did not write."""
    with writing_to(folder):
        written = Written.read(folder)
        taken = [name for name in names if name not in written.digests and written.is_foreign(name)]
    if taken:
        raise UsageError(
            f"The output folder {folder} holds {excerpt(taken)}, with content that scanjudge did not write. "
            "Move that away, or choose another --output."
        )


def _keep_edited(written: Written, names: Iterable[str]) -> None:
    """A file of ours that someone has changed takes a name that is never replaced."""
    for name in names:
        path = written.folder / name
        if name in written.digests and written.is_foreign(name):
            stem = path.name.partition(".")[0]
            targets = (path.with_stem(f"{stem}.edited-{number}") for number in itertools.count(1))
            target = next(target for target in targets if not os.path.lexists(target))
            path.rename(target)
            log.warning("Notice: %s was changed after it was written, so it is kept as %s.", path, target.name)


@contextmanager
def staging(folder: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
    """A scratch folder inside `folder`, which must be locked. On success its content moves up, the scores last.

    The `outdated` files then go, unless new ones took their place.
    """
    with writing_to(folder):
        for abandoned in filter(_is_scratch, folder.iterdir()):
            shutil.rmtree(abandoned, ignore_errors=True)
        stage = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=folder))
    try:
        with writing_to(folder):
            (stage / MARK).touch()
            keep_from_git(stage)
        yield stage
        with writing_to(folder):
            _publish(stage, folder, outdated)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _is_scratch(path: Path) -> bool:
    """A run that was killed may not have marked it yet."""
    if not re.fullmatch(rf"{re.escape(_SCRATCH)}\w{{8}}", path.name) or not os.access(path, os.R_OK):
        return False
    return path.is_dir() and ((path / MARK).exists() or not any(path.iterdir()))


def _publish(stage: Path, folder: Path, outdated: Collection[str]) -> None:
    figures = _figures(stage)
    names = [path.name for path in stage.iterdir() if not path.name.startswith(".") and path.name != FIGURES] + figures
    require_free(folder, [*names, FIGURES] if figures and not (folder / FIGURES).is_dir() else names)
    if figures:
        (folder / FIGURES).mkdir(exist_ok=True)
    for store in (stage / name for name in names if (stage / name).is_dir()):
        (store / MARK).touch()
        keep_from_git(store)
    written = Written.read(folder)
    _keep_edited(written, names)
    hidden = [name for name in _HIDDEN_FILES if name in (*names, *written.digests) or written.has(_previous(name))]
    if hidden and _stage_gitignore(stage, written, hidden):
        names.insert(0, GITIGNORE)
    # On a platform whose output is public, the folder holds the scores and nothing else.
    if written.digests or not set(names) <= set(SCORE_FILES):
        written.add(stage, names)
    for name in sorted(names, key=lambda name: name in SCORE_FILES):
        (stage / name).replace(folder / name)
    for name in set(outdated).difference(names):
        (folder / name).unlink()


def _stage_gitignore(stage: Path, written: Written, hidden: Collection[str]) -> bool:
    """False if the folder has a .gitignore of the user's."""
    lines = [f"/{spelling}" for name in hidden for spelling in (name, _previous(name))]
    lines += [f"/{name.replace('.', '.edited-*.')}" for name in hidden if "." in name]
    if written.is_foreign(GITIGNORE):
        notice = "Notice: %s is your own. See that it keeps out %s, which show ground truth."
        log.warning(notice, written.folder / GITIGNORE, excerpt(hidden))
        return False
    write_text(stage / GITIGNORE, "\n".join(["# These give ground truth away.", *lines, f"/{MARK}", f"/{GITIGNORE}\n"]))
    return True


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with replacing(path) as file:
        csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
        )
