"""The output folder: earlier results step aside, new ones appear whole or not at all, and nothing else is touched."""

import csv
import io
import itertools
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from scanjudge.core.console import log
from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.io.folders import write_text
from scanjudge.io.source import user_id
from scanjudge.results.ownership import GITIGNORE, MARK, Written, keep_from_git

DETAILS, CASES, REPORT, FEATURES, RESAMPLING = "details.json", "cases.csv", "report.html", "features", "resampling"
SCORE_FILES = ("scores.json", "metrics.json")
_HIDDEN_FILES = (DETAILS, CASES, REPORT, FEATURES, RESAMPLING)  # they give ground truth away
_RESULT_FILES = (*SCORE_FILES, *_HIDDEN_FILES)
_SCRATCH = ".scanjudge-"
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
            stem = name.partition(".")[0]
            targets = (path.with_stem(f"{stem}.edited-{number}") for number in itertools.count(1))
            target = next(target for target in targets if not os.path.lexists(target))
            path.rename(target)
            log.warning("Notice: %s was changed after it was written, so it is kept as %s.", path, target.name)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`, which must be locked. On success its content moves up, the scores last."""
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
            _publish(stage, folder)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _is_scratch(path: Path) -> bool:
    """A run that was killed may not have marked it yet."""
    if not re.fullmatch(rf"{re.escape(_SCRATCH)}\w{{8}}", path.name) or not os.access(path, os.R_OK):
        return False
    return path.is_dir() and ((path / MARK).exists() or not any(path.iterdir()))


def _publish(stage: Path, folder: Path) -> None:
    names = [path.name for path in stage.iterdir() if not path.name.startswith(".")]
    require_free(folder, names)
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
        written.add(stage / name for name in names)
    for name in sorted(names, key=lambda name: name in SCORE_FILES):
        (stage / name).replace(folder / name)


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
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
    write_text(path, text.getvalue())
