"""Finds the tasks of a ground-truth folder, and refuses one with two readings. It never looks at the submission."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from scanjudge.core.errors import (
    BadFileError,
    ChallengeError,
    Finding,
    GroundTruthError,
    MissingDataError,
    excerpt,
    raise_if_machine_fault,
)
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.example import is_example
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.ground_truth.layouts import CHOOSE_LAYOUT, IMAGES, PACK, SIDE_FOLDERS, DataRoot, Layout
from scanjudge.ground_truth.structures import BESIDE_EACH_OTHER, holds_labels, looks_like_structures
from scanjudge.ground_truth.task_files import DATASET_FILE, MANIFEST_FILE, has_task_files
from scanjudge.io.folders import children, list_files
from scanjudge.io.names import is_picture, split_name, split_unread, without_ending
from scanjudge.io.source import user_id

IsCaseFile = Callable[[str], bool]
IsTask = Callable[[Path], bool]
_DIGITS = re.compile(r"\d+")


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
        raise_if_machine_fault(error)
        raise ChallengeError(f"The ground truth cannot be read as {user_id()}: {error.strerror}.") from None


def may_be_table(name: str) -> bool:
    """Whether a path in the ground truth is a table or JSON, and none of those that describe a task."""
    name = name.lower()
    is_ours = name in (MANIFEST_FILE, GROUPS_FILE, DATASET_FILE) or name.startswith(f"{PACK}/")
    return name.endswith((".json", ".csv", ".tsv", ".xlsx")) and not is_ours


def _task_places(root: Path, is_case_file: IsCaseFile, is_task: IsTask) -> list[Path]:
    """`root` itself if it is one task, else its sub-folders that are."""
    folders = [path for path in children(root) if path.is_dir()]
    declared = [folder for folder in folders if has_task_files(folder)]
    if has_task_files(root):
        if declared:
            raise ChallengeError(
                f"Task files lie both in the ground-truth folder and in {declared[0].name}/; keep one set."
            )
        return [root]
    data = DataRoot(root)
    if not declared and folders and (is_task(root) or data.detect() or _has_a_folder_per_case(data)):
        return [root]
    if not declared and looks_like_structures(data, DEFAULT_LIMITS):
        return [root]

    def holds_cases(folder: Path) -> bool:
        has_images = any(name.startswith(folder.name + "/") for name in data.images)
        return has_images or any(map(is_case_file, list_files(folder)))

    holding = [folder for folder in folders if folder in declared or holds_cases(folder)]
    beside = [folder for folder in holding if folder not in declared and folder.name.lower() in SIDE_FOLDERS]
    tasks = [folder for folder in holding if folder not in beside]
    beside = [folder for folder in beside if folder.name.lower() != PACK]
    _require_tasks_not_cases(data, [folder.name for folder in tasks if folder not in declared])
    if any(path.is_file() and is_case_file(path.name) for path in children(root)):
        if tasks:
            raise ChallengeError(
                "The ground truth has cases both at its top and in sub-folders, so its tasks are unclear. "
                "Give each task a folder of its own, then run `scanjudge init DIR`."
            )
        return [root]
    if not beside:
        return tasks
    if not declared and len(tasks) <= 1:
        return [root]  # such as masks/ beside images/ and roi/
    if needed := [f"{folder.name}/" for folder in beside if folder.name.lower() != IMAGES]:
        raise ChallengeError(f"{excerpt(needed)} lies beside the tasks' folders; move it into the one that it is for.")
    return tasks


def _require_tasks_not_cases(data: DataRoot, folders: list[str]) -> None:
    """`liver/c1` and `spleen/c1` are two tasks. `c1/liver` and `c2/liver` might be, but look like two cases."""
    alike = defaultdict[tuple[str, str], set[str]](set)
    undeclared = set(folders)
    for name in data.candidates:
        folder = name.partition("/")[0]
        if folder not in undeclared or "task" in folder.lower():
            continue
        alike["folder", _DIGITS.sub("", folder)].add(folder)
        stem = split_name(name)[0].removeprefix(folder)
        if _DIGITS.search(folder) or not _DIGITS.search(stem):
            alike["file", stem].add(folder)
    if any(len(group) > 1 for group in alike.values()):
        template = data.series_template() or "{case}/NAME"
        raise ChallengeError(
            f"The ground truth's {len(folders)} sub-folders could be tasks, or cases with several files each. If they "
            "are cases, name each one's reference with --layout, or in a task.yaml beside them: "
            f"`task: {{layout: '{template}'}}`, or '{BESIDE_EACH_OTHER}' for a mask of each structure, "
            "which names with numbers do not show by themselves, or '{case}/{rater}' for a label map by each rater. "
            "If they are tasks, give each a task.yaml."
        )


def _has_a_folder_per_case(data: DataRoot) -> bool:
    """`c1/c1.nii.gz`, `c1/c1_seg.nii.gz`, or the DICOM slices of a case in `c1/`."""

    def is_its_folders_case(name: str) -> bool:
        folder, _, file = name.rpartition("/")
        return without_ending(split_name(file)[0]) == folder if folder else (data.root / name).is_dir()

    return bool(data.candidates) and all(map(is_its_folders_case, data.candidates))


def _with_baked_settings(
    root: Path, mounted: list[Path], baked: Path | None, is_case_file: IsCaseFile, is_task: IsTask
) -> dict[Path, Path]:
    """Data folder -> folder of its task files. Bare mounted volumes must not lose the image's settings."""
    homes = [] if baked is None or is_example(baked) else _task_places(baked, is_case_file, is_task)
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
    is_task: IsTask = lambda folder: False,
    bundle: Path | None = None,
    baked: Path | None = None,
    layout: Layout | None = None,
    limits: Limits = DEFAULT_LIMITS,
    **fields: Any,
) -> list[TaskFolder]:
    """`bundle` supplies the settings of the one task. `baked` supplies those that a mounted `root` lacks.

    `fields` are further ones of each `TaskFolder`.
    """
    # A lower limit is meant for submissions, and must not make the references the fault.
    reference_limits = replace(limits, max_voxels=max(limits.max_voxels, DEFAULT_LIMITS.max_voxels))
    with readable_ground_truth():
        children(root)  # fails here if the folder is absent or unreadable
        if bundle or layout:
            places = {root: bundle or root}
        else:
            mounted = _task_places(root, is_case_file, is_task)
            places = _with_baked_settings(root, mounted, baked, is_case_file, is_task)
        if not places and not DataRoot(root).unread(None) and any(map(may_be_table, list_files(root))):
            places = {root: root}  # only their content tells its kind
        if not places:
            endings = sorted({split_unread(name)[1] for name in DataRoot(root).unread(None)})
            unread = f" that can be read: convert its {excerpt(endings)} files" if endings else ""
            raise MissingDataError(
                f"The ground-truth folder has no cases{unread}. Put the references in it, "
                "then run `scanjudge init DIR`."
            )
        folders = [
            TaskFolder(data, home, layout, home_is_baked=home not in (data, bundle), limits=reference_limits, **fields)
            for data, home in places.items()
        ]
        ids = Counter(folder.id.casefold() for folder in folders)
    if max(ids.values()) > 1:
        raise ChallengeError(f"Two tasks have the id {ids.most_common(1)[0][0]}; give each its own in task.yaml.")
    return folders


_NUMBERED_IMAGE = re.compile(r".+_\d{4}_\d{4}")  # Learn2Reg's: a patient's number, then the fixed or moving image's


def require_one_reading(folder: TaskFolder, *, of_label_maps: bool) -> None:
    """A layout that nobody stated is a guess, which stands only if no other image could be the reference."""
    require_distinct_cases(folder)
    layout = folder.layout_in_use
    if layout is None or folder.stated_layout or not folder.references:
        return
    if of_label_maps and not layout.has_case_folders:
        if folder.dataset:
            return
        if all(map(_NUMBERED_IMAGE.fullmatch, folder.references)):
            cause = (
                "the labels are numbered as a registration's fixed and moving images are. To score displacement "
                "fields, list the pairs in pairs.csv. To score each label map as a case, give `--layout decathlon`, "
                "or that `layout` in task.yaml"
            )
            raise GroundTruthError(Finding(layout.label, cause))
    others = _other_images(folder, layout, layout.channels if of_label_maps else ())
    rivals = list(others)
    if of_label_maps:
        rivals = [template for template, name in others.items() if _is_label_map(folder, name)]
        # A mask beside several scans may just as well bound a synthesis of one from the other.
        if not rivals and layout.has_case_folders and len(others) > 1 and not folder.info.kind:
            rivals = list(others)
    if rivals:
        cause = f"each of several files could be a case's, {CHOOSE_LAYOUT}"
        raise GroundTruthError(Finding(excerpt([layout.label, *rivals]), cause))


def require_distinct_cases(folder: TaskFolder) -> None:
    """`c1` beside `c1_mask` is one case with two files. Read as a label map, the scan would get the blame."""
    if folder.layout_in_use:
        return
    first_of: dict[str, str] = {}
    for case in folder.references:
        first = first_of.setdefault(without_ending(case), case)
        if first != case:
            ending = max(first, case, key=len).removeprefix(without_ending(case))
            cause = f"several files seem to be one case's, {CHOOSE_LAYOUT}"
            raise GroundTruthError(Finding(f"{first}, {case}", cause, fix=f"For example: --layout '{{case}}{ending}'."))


def _other_images(folder: TaskFolder, layout: Layout, channels: Iterable[str]) -> dict[str, str]:
    """A template for each sort of image that is neither reference nor channel, with one file of that sort."""
    root = folder.root
    cases = root.cases(layout)
    used = set[str]()
    for template in (layout.label, *channels):
        used.update(*root.matching(template).values())
    has_pictures = is_picture(next(iter(folder.references.values())).name)
    others: dict[str, str] = {}
    for name in root.candidates:
        top, *below = name.split("/")
        if name in used or is_picture(name) != has_pictures or (top in cases and len(below) > 1):
            continue
        if not below:
            template = "{case}"
        elif layout.has_case_folders:
            stem = re.sub(rf"^{re.escape(top)}(?![^\W_])", "{case}", split_name(name)[0])
            template = "/".join(["{case}", *below[:-1], stem])
        else:
            template = name.rpartition("/")[0] + "/{case}"
        others.setdefault(template, name)
    return others


def _is_label_map(folder: TaskFolder, name: str) -> bool:
    try:
        return holds_labels(folder.root.source(name), folder.limits)
    except BadFileError:
        return False
