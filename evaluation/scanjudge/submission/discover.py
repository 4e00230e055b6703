"""Finds a submission's files: loose ones at any depth, or else the members of the first zip."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, LimitError, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.io.archive import list_zip
from scanjudge.io.names import VOLUME_SUFFIXES, is_litter, split_name
from scanjudge.io.source import Source, user_id

_REFERENCE_FOLDERS = {"ground_truth", "ground-truth"}


@dataclass
class Submission:
    files: list[Source] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)
    notices: list[Finding] = field(default_factory=list)


def unreadable_folder(folder: Path, error: OSError) -> ChallengeError:
    return ChallengeError(
        f"The input {folder} cannot be read as {user_id()}: {error.strerror}. "
        "Check that it is mounted and readable for that user."
    )


def discover(
    location: Path,
    is_wanted: Callable[[str], bool],
    limits: Limits,
    *,
    exclude: Collection[Path] = (),
    follow_links: bool = False,
) -> Submission:
    """List the submission at `location`, a folder or a single file.

    `is_wanted` tells whether some task has a use for a file name. Folders in `exclude` are not entered.
    """

    def is_prediction(name: str) -> bool:
        return is_wanted(name) or split_name(name)[1] in VOLUME_SUFFIXES

    found = Submission()
    root = location.resolve()
    try:
        if root.is_file():
            files = [Source(location.name, root)]
        else:
            files = _walk(root, limits, {path.resolve() for path in exclude})
    except LimitError as error:
        return Submission(problems=[error.about("")])
    except OSError as error:
        raise unreadable_folder(Path(error.filename or location), error) from None

    files = _without_extras(files, found)
    zips = [file for file in files if file.name.lower().endswith(".zip")]
    from_zip = bool(zips) and not any(is_prediction(file.name) for file in files)
    if unread := zips[from_zip:]:
        reason = "only the first zip is read" if from_zip else "loose prediction files take precedence"
        found.notices.append(
            Finding("", f"{count(len(unread), 'zip')} left unread: {reason}", excerpt(z.name for z in unread))
        )

    for file in zips[:1] if from_zip else files:
        fault = file_fault(file.path, root, follow_links) if from_zip or is_prediction(file.name) else ""
        if fault:
            found.problems.append(Finding(file.name, fault, fix="Send the file itself."))
        elif from_zip:
            _add_members(file, limits, found)
        else:
            found.files.append(file)
    return found


def _add_members(file: Source, limits: Limits, found: Submission) -> None:
    try:
        listing = list_zip(file.path, limits)
    except BadFileError as error:
        found.problems.append(error.about(file.name))
    else:
        found.files += _without_extras(listing.files, found)
        found.problems += listing.problems


def _walk(root: Path, limits: Limits, exclude: set[Path]) -> list[Source]:
    files, pending, entries = [], [(root, "")], 0
    while pending:
        folder, prefix = pending.pop()
        if prefix.count("/") > limits.max_depth:
            raise LimitError("folders are nested too deeply", f"at most {limits.max_depth}", "Use fewer folders.")
        with os.scandir(folder) as listing:
            for entry in listing:
                entries += 1
                if entries > limits.max_files:
                    raise LimitError("too many files", f"at most {limits.max_files}", "Send the prediction files only.")
                path, name = Path(entry.path), prefix + entry.name.replace("\\", "/")
                if not entry.is_dir(follow_symlinks=False):
                    files.append(Source(name, path))
                elif not is_litter(entry.name) and path not in exclude:
                    pending.append((path, name + "/"))
    return files


def _without_extras(files: list[Source], found: Submission) -> list[Source]:
    """Sorted, without litter, and without anything in a folder that claims to be the ground truth."""
    files = [file for file in files if not any(map(is_litter, file.name.split("/")))]
    kept = [file for file in files if _REFERENCE_FOLDERS.isdisjoint(file.name.lower().split("/")[:-1])]
    if len(kept) < len(files):
        found.notices.append(Finding("", f"{count(len(files) - len(kept), 'file')} in a ground-truth folder ignored"))
    return sorted(kept, key=lambda file: file.name)


def file_fault(path: Path, root: Path, follow_links: bool) -> str:
    """Why `path` must not be opened as part of the submission at `root`, or nothing."""
    if not follow_links and not Path(os.path.realpath(path)).is_relative_to(root):
        return "file is a link that leads out of the submission"
    return "" if path.is_file() else "file is a broken link or not a regular file"
