"""What an image keeps of the ground truth, and the leaderboard columns that go with it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import yaml

from scanjudge.core.errors import ChallengeError, excerpt
from scanjudge.engine import starter
from scanjudge.engine.load import LoadedTask, load_tasks, task_folders
from scanjudge.ground_truth.dataset import DATASET_FILE
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.ground_truth.task_files import MANIFEST_FILE, SPEC_FILE, TASK_FILE
from scanjudge.io.folders import find_file, find_files, write_json, write_text
from scanjudge.platforms import Platform
from scanjudge.results.model import SPREAD_ENDING

SHIPPED = ("all", "features", "settings")


def read_tasks(root: Path) -> list[LoadedTask]:
    return load_tasks(task_folders(root, allow_empty=True, reveal=True))


def leaderboard_rows(tasks: Sequence[LoadedTask], host: Platform) -> list[tuple[str, ...]]:
    """A header, and a row for each key. The names are those of Grand Challenge's column settings."""
    rows: list[tuple[str, ...]] = [("title", "path", "order", "error_path", "exclude_from_ranking")]
    for loaded in tasks:
        for key in loaded.keys:
            if fault := host.key_fault(key.name):
                raise ChallengeError(
                    f"The leaderboard of {host.name} cannot show {key.name}: {fault}. Rename its task or its region."
                )
            order = "desc" if key.higher_is_better else "asc"
            error_path = host.key_path.format(key.name + SPREAD_ENDING) if loaded.task.spec.spread else ""
            # An entry that lacks a ranked column is left off the leaderboard, and an optional task's may be lacking.
            unranked = "false" if loaded.rules.required else "true"
            rows.append((key.name, host.key_path.format(key.name), order, error_path, unranked))
    return rows


def drop_superseded(tasks: Sequence[LoadedTask]) -> None:
    for loaded in tasks:
        for folder in loaded.shipment.superseded_folders:
            shutil.rmtree(folder)


def prune(root: Path, tasks: Sequence[LoadedTask], what: str, host: Platform) -> None:
    """Goes by what may stay, not by what must go: an organiser's stray archive or table is hidden data too."""
    if what not in SHIPPED:
        raise ChallengeError(f"GROUND_TRUTH must be one of {excerpt(SHIPPED)}, got {what!r}.")
    if host.public_image and what != "settings":
        raise ChallengeError(
            f"On {host.name}, anyone can read the image, as it is pulled by name. Build with GROUND_TRUTH=settings."
        )
    drop_superseded(tasks)
    if what == "all":
        return
    staying = {root / ".example"}
    for loaded in tasks:
        folder, shipment = loaded.task.folder, loaded.shipment
        if what == "features" and not shipment.prepared_files:
            staying.update(folder.data.rglob("*"), _declared_labels(loaded))
            continue
        _declare_kind(loaded)
        staying.update(_declared_labels(loaded), folder.files.paths(), shipment.settings_files)
        if not host.public_image:  # these name the cases
            staying.update(find_files(folder.home, MANIFEST_FILE, GROUPS_FILE), shipment.companion_files)
        if what == "features":
            staying.update(shipment.prepared_files)
    staying = {path.resolve() for path in staying}
    for path in sorted(root.resolve().rglob("*"), reverse=True):  # a folder comes after its content
        if not path.is_dir():
            if path not in staying:
                path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()
    if what == "features":
        read_tasks(root)  # fails now, and not on the platform, if something that they need has gone


def _declared_labels(loaded: LoadedTask) -> list[Path]:
    """Cuts dataset.json down to its labels, and puts it beside the task files."""
    folder = loaded.task.folder
    if not loaded.task.reference.reader.reads_labels or folder.dataset is None:
        return []
    path = find_file(folder.home, DATASET_FILE) or folder.home / DATASET_FILE
    write_json(path, folder.dataset.as_json())
    return [path]


def _declare_kind(loaded: LoadedTask) -> None:
    """With the references gone, nothing can be inferred from them."""
    if not loaded.definition.inferred:
        return
    folder = loaded.task.folder
    task_file = folder.files.task_file.model_dump(mode="json", exclude_unset=True)
    task_file["task"] = task_file.get("task", {}) | {"id": loaded.id, "kind": loaded.kind.name}
    if not find_file(folder.home, SPEC_FILE):
        write_text(folder.home / SPEC_FILE, starter.spec_file(loaded))
    write_text(find_file(folder.home, TASK_FILE) or folder.home / TASK_FILE, yaml.safe_dump(task_file))
