"""Finds a submission's files: loose ones at any depth, or else the members of the first zip, or of a zip in that."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from scanjudge.core.errors import BadFileError, ChallengeError, Finding, LimitError, count, excerpt
from scanjudge.core.limits import Limits
from scanjudge.io.archive import Listing, list_inner_zip, list_zip
from scanjudge.io.images import with_data_file
from scanjudge.io.names import DETACHED_SUFFIXES, VOLUME_SUFFIXES, is_image, is_litter, split_name
from scanjudge.io.source import Source, user_id
from scanjudge.tasks.rules import Claim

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
    claim_on: Callable[[str], Claim],
    limits: Limits,
    *,
    exclude: Collection[Path] = (),
    follow_links: bool = False,
) -> Submission:
    """List the submission at `location`, a folder or a single file.

    `claim_on` gives the strongest claim of any task on a file name. Folders in `exclude` are not entered.
    """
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

    def is_prediction(name: str) -> bool:
        return claim_on(name) > Claim.LOOSE or split_name(name)[1] in VOLUME_SUFFIXES

    def admit(file: Source) -> bool:
        if fault := file_fault(file.path, root, follow_links):
            found.problems.append(Finding(file.name, fault, fix="Send the file itself."))
        return not fault

    files = _without_extras(files, found)
    archive = _zip_to_read(files, is_prediction, found)
    if archive is None:
        to_open = [file for file in files if is_prediction(file.name) or claim_on(file.name)]
        refused = {file.name for file in to_open if not admit(file)}
        found.files = join_data_files([file for file in files if file.name not in refused], admit)
    elif admit(archive):
        try:
            listing = list_zip(archive.path, limits)
            files = _members(listing, found)
            if inner := _zip_to_read(files, is_prediction, found):
                archive = inner
                files = _members(list_inner_zip(inner, listing.limits_left), found)
            found.files = join_data_files(files, lambda _: True)
        except BadFileError as error:
            found.problems.append(error.about(archive.name))
    return found


def _zip_to_read(files: list[Source], is_prediction: Callable[[str], bool], found: Submission) -> Source | None:
    zips = [file for file in files if file.name.lower().endswith(".zip")]
    if not zips:
        return None
    if any(is_prediction(file.name) for file in files):
        chosen, unread, reason = None, zips, "loose prediction files take precedence"
    else:
        chosen, unread, reason = zips[0], zips[1:], "only the first zip is read"
    if unread:
        cause = f"{count(len(unread), 'zip')} left unread: {reason}"
        found.notices.append(Finding("", cause, excerpt(file.name for file in unread)))
    return chosen


def _members(listing: Listing, found: Submission) -> list[Source]:
    found.problems += listing.problems
    return _without_extras(listing.files, found)


def join_data_files(files: list[Source], admit: Callable[[Source], bool]) -> list[Source]:
    """Each detached header takes its data file as a companion, if that is among `files`, beside it, and admitted."""
    if not any(split_name(file.name)[1] in DETACHED_SUFFIXES for file in files):
        return files
    by_name = {file.name.casefold(): file for file in files} | {file.name: file for file in files}

    def beside(header: Source, name: str) -> Source | None:
        folder, slash, _ = header.name.rpartition("/")
        name = folder + slash + name
        data = by_name.get(name) or by_name.get(name.casefold())
        return data if data and admit(data) else None

    joined = [with_data_file(file, partial(beside, file)) for file in files]
    taken = {data.name for file in joined for data in file.companions if not is_image(data.name)}
    return [file for file in joined if file.name not in taken]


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
