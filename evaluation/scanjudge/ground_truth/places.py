"""Finds the tasks of a ground-truth folder. Nothing here ever looks at the submission."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scanjudge.core.errors import ChallengeError, MissingDataError
from scanjudge.example import is_example
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import DataRoot, Layout
from scanjudge.ground_truth.task_files import has_task_files
from scanjudge.io.folders import children, list_files
from scanjudge.io.source import user_id

IsCaseFile = Callable[[str], bool]


@contextmanager
def readable_ground_truth() -> Iterator[None]:
    try:
        yield
    except ChallengeError:
        raise
    except FileNotFoundError:
        raise MissingDataError(
            "The ground-truth folder does not exist. Mount it, or pass --ground-truth DIR."
        ) from None
    except OSError as error:
        raise ChallengeError(f"The ground truth cannot be read as {user_id()}: {error.strerror}.") from None


def _task_places(root: Path, is_case_file: IsCaseFile) -> list[Path]:
    """`root` itself if it is one task, else its sub-folders that are."""
    folders = [path for path in children(root) if path.is_dir()]
    declared = [folder for folder in folders if has_task_files(folder)]
    if has_task_files(root):
        if declared:
            raise ChallengeError(
                f"Task files lie both in the ground-truth folder and in {declared[0].name}/; keep one set."
            )
        return [root]
    if not declared and folders and DataRoot(root).detect():
        return [root]
    holding = [folder for folder in folders if folder in declared or any(map(is_case_file, list_files(folder)))]
    if not any(path.is_file() and is_case_file(path.name) for path in children(root)):
        return holding
    if holding:
        raise ChallengeError(
            "The ground truth has cases both at its top and in sub-folders, so its tasks are unclear. "
            "Give each task a folder of its own, then run `scanjudge init DIR`."
        )
    return [root]


def _with_baked_settings(
    root: Path, mounted: list[Path], baked: Path | None, is_case_file: IsCaseFile
) -> dict[Path, Path]:
    """Data folder -> folder of its task files. Bare mounted volumes must not lose the image's settings."""
    homes = [] if baked is None or is_example(baked) else _task_places(baked, is_case_file)
    if not any(map(has_task_files, homes)) or any(map(has_task_files, mounted)):
        return {place: place for place in mounted}
    if len(homes) == 1 and len(mounted) <= 1:
        return {next(iter(mounted), root): homes[0]}
    if not {place.name for place in mounted} <= {home.name for home in homes}:
        raise ChallengeError(
            "The mounted ground truth needs one folder per task, named as in the image's ground-truth/."
        )
    return {root / home.name if root / home.name in mounted else home: home for home in homes}


def find_task_folders(
    root: Path,
    is_case_file: IsCaseFile,
    *,
    bundle: Path | None = None,
    baked: Path | None = None,
    layout: Layout | None = None,
    split: str = "test",
    allow_empty: bool = False,
    reveal: bool = False,
) -> list[TaskFolder]:
    """`bundle` supplies the settings of the one task. `baked` supplies those that a mounted `root` lacks."""
    with readable_ground_truth():
        children(root)  # fails here if the folder is absent or unreadable
        if bundle or layout:
            places = {root: bundle or root}
        else:
            places = _with_baked_settings(root, _task_places(root, is_case_file), baked, is_case_file)
        if not places:
            raise MissingDataError(
                "The ground-truth folder has no cases. Put the references in it, then run `scanjudge init DIR`."
            )
        folders = [TaskFolder(data, home, layout, split, allow_empty, reveal) for data, home in places.items()]
        ids = Counter(folder.id.casefold() for folder in folders)
    if max(ids.values()) > 1:
        raise ChallengeError(f"Two tasks have the id {ids.most_common(1)[0][0]}; give each its own in task.yaml.")
    return folders
