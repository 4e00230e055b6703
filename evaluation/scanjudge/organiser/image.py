"""The steps of an image build: `python -m scanjudge.organiser.image STEP ...`, as the Dockerfile calls them.

plan SOURCE DIR               choose the challenge, and write the extras that it needs to DIR/extras
stage SOURCE DIR              copy the challenge to DIR
ship DIR WHAT PLATFORM INFO   leave WHAT (all, features or settings) in DIR, and describe it in the folder INFO
pack DIR KIND                 write an archive for a platform to stdout
compile                       compile the kernels, so that no run has to
"""

from __future__ import annotations

import shutil
import sys
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from scanjudge.core.errors import ChallengeError, ScanjudgeError
from scanjudge.example import GROUND_TRUTH as EXAMPLE
from scanjudge.example import is_example
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.ground_truth.task_files import MANIFEST_FILE, SPEC_FILE, TASK_FILE
from scanjudge.io.atomic import write_text
from scanjudge.io.folders import children, find_file, list_files
from scanjudge.organiser.prepare import for_the_organiser
from scanjudge.platforms import get_platform
from scanjudge.results.folder import write_csv
from scanjudge.tasks import starter
from scanjudge.tasks.challenge import kind_name, load_tasks, task_folders
from scanjudge.tasks.registry import Registry

SHIPPED = ("all", "features", "settings")


def chosen(source: Path) -> Path:
    """The organiser's challenge or, while their folder holds only its README, the example."""
    return source if any(path.name.lower() != "readme.md" for path in children(source)) else EXAMPLE


def plan(source: Path, target: Path) -> None:
    registry, folders = Registry.with_files(), task_folders(chosen(source), allow_empty=True, reveal=True)
    kinds = [registry.kind(name) for name in map(kind_name, folders) if name in registry.kind_names()]
    write_text(target / "extras", "".join(f"{extra}\n" for extra in {"base", *(e for k in kinds for e in k.extras)}))


def stage(source: Path, target: Path) -> None:
    if chosen(source) == EXAMPLE:
        print("ground-truth/ is empty, so this image gets the EXAMPLE challenge.")
    shutil.copytree(chosen(source), target, dirs_exist_ok=True)


def ship(root: Path, what: str, platform: str, info: Path) -> None:
    if what not in SHIPPED:
        raise ChallengeError(f"GROUND_TRUTH must be one of {', '.join(SHIPPED)}, got {what!r}.")
    if platform == "codabench" and what != "settings":
        raise ChallengeError(
            "Codabench pulls the image by name, so anyone can read it. Build with GROUND_TRUTH=settings."
        )
    host, folders = get_platform(platform), task_folders(root, allow_empty=True, reveal=True)
    tasks, described = load_tasks(folders), []
    for own in tasks:
        folder, task = own.task.folder, own.task
        described.append(f"{own.id}: {task.summary()}")
        if what == "settings" or (what == "features" and task.prepared_files()):
            kept = [find_file(folder.data, name) for name in (TASK_FILE, SPEC_FILE)]
            kept += [*folder.files.own_plugin_files(), *task.settings_files()]
            if platform != "codabench":
                kept += [find_file(folder.data, name) for name in (MANIFEST_FILE, GROUPS_FILE)]
                kept += [*task.companion_files(), *(task.prepared_files() if what == "features" else ())]
            inferred = {TASK_FILE: starter.task_file(own.id, own.kind.name), SPEC_FILE: starter.spec_file(own)}
            needs_files = not find_file(folder.data, TASK_FILE)
            _keep_only(folder.data, {path for path in kept if path})
            for name, text in inferred.items():  # with the references gone, nothing can be inferred
                if needs_files and not find_file(folder.data, name):
                    write_text(folder.data / name, text)
    if what == "settings" and root not in [folder.data for folder in folders]:
        for path in set(root.iterdir()) - {root / ".example", *(folder.data for folder in folders)}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    columns = [
        (key.name, host.key_path.format(key.name), "desc" if key.higher_is_better else "asc")
        for own in tasks
        for key in own.keys
    ]
    write_csv(info / "leaderboard.csv", [("title", "path", "order"), *columns])
    heading = "EXAMPLE challenge" if is_example(root) else "Challenge"
    write_text(
        info / "contents.txt",
        "\n  ".join([f"{heading} for {platform}; ground truth inside: {what}", *described]) + "\n",
    )


def pack(root: Path, kind: str) -> None:
    """To stdout: `tar` or `zip` for the ground truth, `program` for Codabench's scoring program."""
    names = list_files(root)
    if kind == "tar":
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|gz") as tar:
            for name in names:
                tar.add(root / name, name)
        return
    with zipfile.ZipFile(sys.stdout.buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        if kind == "program":
            archive.writestr("metadata.yaml", "command: scanjudge evaluate --platform codabench\n")
        for name in names if kind == "zip" else ():
            archive.write(root / name, name)


def _keep_only(folder: Path, kept: set[Path]) -> None:
    """Goes by what may stay, not by what must go: an organiser's stray archive or table is hidden data too."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_dir() and not path.is_symlink():
            with suppress(OSError):  # it still holds a model
                path.rmdir()
        elif path not in kept and path.name != ".example":
            path.unlink()


def compile_kernels() -> None:
    import numpy as np

    from scanjudge.metrics.regions import METRICS
    from scanjudge.metrics.segmentation import score_regions

    reference = np.zeros((8, 8, 8), np.uint8)
    reference[1:6, 1:6, 1:6] = 1
    score_regions(reference, np.roll(reference, 1, 0), (1, 1, 1), {"cube": [1]}, metrics=METRICS)


def main(step: str, *arguments: str) -> None:
    try:
        with for_the_organiser():
            if step == "compile":
                compile_kernels()
            elif step == "pack":
                pack(Path(arguments[0]), arguments[1])
            elif step == "ship":
                ship(Path(arguments[0]), arguments[1], arguments[2], Path(arguments[3]))
            else:
                {"plan": plan, "stage": stage}[step](*map(Path, arguments))
    except ScanjudgeError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
