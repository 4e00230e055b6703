"""Turns a ground-truth folder into tasks. Nothing here ever looks at the submission."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from scanjudge.core.errors import ChallengeError, Finding, GroundTruthError, MissingDataError, blame_ground_truth
from scanjudge.core.schema import validated
from scanjudge.example import is_example
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import DataRoot, Layout
from scanjudge.ground_truth.task_files import CommonSpec, Kind, has_task_files
from scanjudge.io.folders import children, list_files
from scanjudge.io.images import open_image
from scanjudge.io.names import is_image
from scanjudge.io.source import user_id
from scanjudge.results.model import Key, key_prefixes, require_distinct
from scanjudge.tasks.base import Task
from scanjudge.tasks.medmnist_c.datasets import dataset_of_label_file

_AIR_HU = -500
_MOST_LABELS = 200  # more distinct values than any label set in use: an image, or instance ids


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


def _is_case_file(name: str) -> bool:
    return is_image(name) or dataset_of_label_file(name) is not None


def _task_places(root: Path) -> list[Path]:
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
    holding = [folder for folder in folders if folder in declared or any(map(_is_case_file, list_files(folder)))]
    if not any(path.is_file() and _is_case_file(path.name) for path in children(root)):
        return holding
    if holding:
        raise ChallengeError(
            "The ground truth has cases both at its top and in sub-folders, so its tasks are unclear. "
            "Give each task a folder of its own, then run `scanjudge init DIR`."
        )
    return [root]


def _with_baked_settings(root: Path, mounted: list[Path], baked: Path | None) -> dict[Path, Path]:
    """Data folder -> folder of its task files. Bare mounted volumes must not lose the image's settings."""
    homes = [] if baked is None or is_example(baked) else _task_places(baked)
    if not any(map(has_task_files, homes)) or any(map(has_task_files, mounted)):
        return {place: place for place in mounted}
    if len(homes) == 1 and len(mounted) <= 1:
        return {next(iter(mounted), root): homes[0]}
    if not {place.name for place in mounted} <= {home.name for home in homes}:
        raise ChallengeError(
            "The mounted ground truth needs one folder per task, named as in the image's ground-truth/."
        )
    return {root / home.name if root / home.name in mounted else home: home for home in homes}


def task_folders(
    root: Path,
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
        places = {root: bundle or root} if bundle or layout else _with_baked_settings(root, _task_places(root), baked)
        if not places:
            raise MissingDataError(
                "The ground-truth folder has no cases. Put label maps, CT volumes or MedMNIST label files in it, "
                "then run `scanjudge init DIR`."
            )
        folders = [TaskFolder(data, home, layout, split, allow_empty, reveal) for data, home in places.items()]
        ids = Counter(folder.id.casefold() for folder in folders)
    if max(ids.values()) > 1:
        raise ChallengeError(f"Two tasks have the id {ids.most_common(1)[0][0]}; give each its own in task.yaml.")
    return folders


def infer_kind(folder: TaskFolder) -> Kind:
    if folder.info.kind:
        return folder.info.kind
    if {"eval_regions", "label_space"} & set(folder.raw_spec):
        return "segmentation"
    has_label_files = any(map(dataset_of_label_file, list_files(folder.data)))
    if has_label_files and not folder.references:
        return "medmnist_c"
    if folder.references and not has_label_files:
        first = next(iter(folder.references.values()))
        with blame_ground_truth(first.name), open_image(first) as image:
            seen = np.empty(0)
            for piece in image.pieces():
                changes = piece[np.flatnonzero(piece[1:] != piece[:-1])]
                seen = np.union1d(seen, image.scaled(np.append(changes, piece[-1]), np.float64))
                if seen[0] <= _AIR_HU:
                    return "ct_generation"
                seen = seen[: _MOST_LABELS + 1]
        if seen.size <= _MOST_LABELS and seen[0] > -0.5 and np.all(np.abs(seen - np.rint(seen)) < 0.25):
            return "segmentation"
    raise ChallengeError(
        f"The kind of task {folder.id} is unclear: its files are not all label maps, Hounsfield volumes or MedMNIST "
        "labels. Run `scanjudge init DIR --kind KIND`, or set `kind` in task.yaml."
    )


def hides_cases(folder: TaskFolder) -> bool | None:
    setting = {name: value for name, value in folder.raw_spec.items() if name == "hide_cases"}
    return validated(CommonSpec, setting, f"eval_spec.yaml of task {folder.id}").hide_cases


def load_task(folder: TaskFolder, on_missing: str | None = None) -> Task:
    """`on_missing` overrides the setting of the tasks that have a worst value."""
    with readable_ground_truth():
        declared = folder.info.kind
        kind = declared or infer_kind(folder)
        if on_missing and kind == "segmentation":
            folder = replace(folder, overrides={"on_missing": on_missing})
        try:
            task: Task = import_module(f"scanjudge.tasks.{kind}.task").load(folder, inferred=not declared)
        except GroundTruthError as error:
            if declared:
                raise
            cause = f"{error.finding.cause} (the task was taken for {kind}; `scanjudge init` can set its kind)"
            raise GroundTruthError(replace(error.finding, cause=cause)) from None
        task.notices.extend(folder.unlisted())
    if not declared:
        task.notices.insert(0, Finding("", f"task {folder.id} was inferred to be {kind} from its ground truth"))
    return task


def prefixes(tasks: list[Task]) -> dict[str, str]:
    return key_prefixes({task.rules.id: task.rules.kind for task in tasks})


def all_keys(tasks: list[Task]) -> list[Key]:
    prefix = prefixes(tasks)
    keys = [key.prefixed(prefix[task.rules.id]) for task in tasks for key in task.score_keys()]
    require_distinct(keys)
    return keys
