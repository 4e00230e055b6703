"""Finds a submission's files: loose ones at any depth, the members of its zips, and those of the zips in them."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from scanjudge.contract.rules import distinct
from scanjudge.core.errors import BadFileError, ChallengeError, Finding, LimitError, count, raise_if_machine_fault
from scanjudge.core.limits import Limits
from scanjudge.engine.run_time import RunTimes
from scanjudge.io.ids import tails
from scanjudge.io.images import with_data_file
from scanjudge.io.names import DETACHED_SUFFIXES, VOLUME_SUFFIXES, is_image, is_litter, split_name
from scanjudge.io.source import Source, list_inner_zip, list_zip, user_id

_ANY_IMAGE = "any image.nii"
_REFERENCE_FOLDERS = {"ground_truth", "ground-truth"}


@dataclass
class Submission:
    files: list[Source] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)
    notices: list[Finding] = field(default_factory=list)
    run_times: dict[str, RunTimes] = field(default_factory=dict)  # by task


def unreadable_folder(folder: Path, error: OSError) -> ChallengeError:
    raise_if_machine_fault(error)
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

    `is_wanted` says whether any task could take a file of that name. What `exclude` names is passed over.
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

    def admit(file: Source) -> bool:
        if fault := file_fault(file.path, root, follow_links):
            found.problems.append(Finding(file.name, fault, fix="Send the file itself."))
        return not fault

    def may_be_opened(name: str) -> bool:
        return _is_zip(name) or split_name(name)[1] in VOLUME_SUFFIXES or is_wanted(name)

    files = [file for file in _without_extras(files, found) if not may_be_opened(file.name) or admit(file)]
    loose = _Package("", join_data_files([file for file in files if not _is_zip(file.name)], admit))
    packages = [loose, *_zips([file for file in files if _is_zip(file.name)], limits, found)]
    if not is_wanted(_ANY_IMAGE):  # a zip that is named after a case is then that case's folder
        packages = [each.as_folder() if is_wanted(f"{each.name}/{_ANY_IMAGE}") else each for each in packages]
    # A zip of something else, such as code, may have links and the like.
    in_use = [package for package in packages if any(map(is_wanted, package.names()))]
    found.problems += [problem for package in in_use or packages for problem in package.problems]
    found.files = _merged(packages, is_wanted, name_zips=len(in_use) > 1)
    return found


@dataclass(frozen=True)
class _Package:
    """The loose files, or one zip's."""

    name: str
    files: list[Source]
    problems: Sequence[Finding] = ()

    def as_folder(self) -> Self:
        return replace(self, name="", files=[replace(file, name=f"{self.name}/{file.name}") for file in self.files])

    def names(self) -> list[str]:
        return [*(file.name for file in self.files), *(problem.subject for problem in self.problems)]


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _zips(archives: list[Source], limits: Limits, found: Submission) -> Iterator[_Package]:
    """The zips share the limits. One that cannot be listed may hold predictions, so it is a problem."""
    pending = deque((archive.name, archive) for archive in archives)
    while pending:
        name, archive = pending.popleft()
        try:
            listing = list_inner_zip(archive, limits) if archive.member else list_zip(archive.path, limits)
        except BadFileError as error:
            found.problems.append(error.about(name))
            return
        limits = listing.limits_left
        files = _without_extras(listing.files, found)
        if not archive.member:
            pending.extend((f"{name}/{file.name}", file) for file in files if _is_zip(file.name))
            files = [file for file in files if not _is_zip(file.name)]
        yield _Package(name, join_data_files(files, lambda _: True), listing.problems)


def _merged(packages: list[_Package], is_wanted: Callable[[str], bool], name_zips: bool) -> list[Source]:
    """Without a file that an earlier package has too, with the same bytes and at most other folders around it."""
    merged: list[Source] = []
    by_name: dict[str, Source] = {}
    by_tail = defaultdict[str, list[Source]](list)
    for package in packages:
        new = []
        for file in package.files:
            namesakes = {*by_tail[file.name], *(by_name[tail] for tail in tails(file.name) if tail in by_name)}
            if not any(is_wanted(file.name) and len(distinct([file, other])) == 1 for other in namesakes):
                new.append(file)
        for file in new:
            by_name[file.name] = file
            for tail in tails(file.name):
                by_tail[tail].append(file)
        prefix = f"{package.name}/" if name_zips and package.name else ""
        merged += [replace(file, name=prefix + file.name) for file in new]
    return merged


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
                if path in exclude:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    files.append(Source(name, path))
                elif not is_litter(entry.name):
                    pending.append((path, name + "/"))
    return files


def _without_extras(files: list[Source], found: Submission) -> list[Source]:
    """Sorted, without litter, and without anything in a folder that claims to be the ground truth."""
    files = [file for file in files if not any(map(is_litter, file.name.split("/")))]
    kept = [file for file in files if _REFERENCE_FOLDERS.isdisjoint(file.name.lower().split("/")[:-1])]
    if len(kept) < len(files):
        ignored = count(len(files) - len(kept), "file")
        found.notices.append(Finding.general(f"{ignored} in a ground-truth folder ignored"))
    return sorted(kept, key=lambda file: file.name)


def file_fault(path: Path, root: Path, follow_links: bool) -> str:
    """Why `path` must not be opened as part of the submission at `root`, or nothing."""
    if not follow_links and not Path(os.path.realpath(path)).is_relative_to(root):
        return "file is a link that leads out of the submission"
    return "" if path.is_file() else "file is a broken link or not a regular file"
