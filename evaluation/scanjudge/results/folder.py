"""The output folder: earlier results step aside, and new ones appear whole or not at all."""

from __future__ import annotations

import csv
import io
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scanjudge.core.console import log
from scanjudge.core.errors import ChallengeError, UsageError
from scanjudge.io.atomic import write_text
from scanjudge.io.source import user_id

DETAILS, CASES, REPORT, FEATURES, RESAMPLING = "details.json", "cases.csv", "report.html", "features", "resampling"
SCORE_FILES = ("scores.json", "metrics.json")
_STORE_MARK = ".scanjudge"  # shows that a folder is ours to move or replace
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
    """Keeps other runs out of `folder`, and sets its earlier results aside. A run may claim its own folder again."""
    with writing_to(folder):
        folder.resolve().mkdir(parents=True, exist_ok=True)
    with _lock(folder.resolve()):
        set_aside(folder)
        yield


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    claim = folder, threading.get_ident()
    if claim in _claims or sys.platform == "win32":
        yield
        return
    import fcntl

    # The folder itself is locked: the lock ends with the process, and leaves no file for a platform to show.
    with writing_to(folder):
        descriptor = os.open(folder, os.O_RDONLY)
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


def set_aside(folder: Path) -> None:
    """Rename an earlier run's files to `*.previous*`, so that a failure leaves nothing that looks current."""
    with writing_to(folder):
        folder.resolve().mkdir(parents=True, exist_ok=True)
        for name in (*SCORE_FILES, DETAILS, CASES, REPORT):
            path = folder / name
            if path.exists():
                path.replace(path.with_stem(f"{path.stem}.previous"))
        for name in (FEATURES, RESAMPLING):
            store, previous = folder / name, folder / f"{name}.previous"
            if (store / _STORE_MARK).exists():
                if (previous / _STORE_MARK).exists():
                    shutil.rmtree(previous)
                store.replace(previous)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`. On success its content moves up, the scores last."""
    with writing_to(folder):
        stage = Path(tempfile.mkdtemp(prefix=".scanjudge-", dir=folder))
    try:
        yield stage
        with writing_to(folder):
            for path in sorted(stage.iterdir(), key=lambda path: path.name in SCORE_FILES):
                if path.is_dir():
                    (path / _STORE_MARK).touch()
                path.replace(folder / path.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
    write_text(path, text.getvalue())
