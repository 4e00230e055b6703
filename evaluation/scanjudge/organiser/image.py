"""The steps of an image build and an export: `python -m scanjudge.organiser.image STEP ...`.

The Dockerfile calls:
compile                              compile the kernels, so that no run has to
plan SOURCE DIR                      write to DIR which libraries the challenge in SOURCE needs
stage SOURCE DIR                     copy the challenge to DIR
ship DIR WHAT PLATFORM INFO DEVICE   leave WHAT (all, features or settings) in DIR, and describe it in the folder INFO

./export.sh calls:
uploads PLATFORM                     list the files that the platform takes beside the image
pack DIR PLATFORM NAME               write one of them to stdout
size PLATFORM BYTES [CPU_BYTES]      say which of the platform's limits an archive of that size exceeds
places PLATFORM                      for --check: list the folders that the platform mounts
rehearse DIR WHAT PLATFORM           fill them with the challenge's own references, for the image to score
judge DIR PLATFORM                   read what the image wrote
"""

import json
import math
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml
from packaging.requirements import InvalidRequirement, Requirement

from scanjudge.contract.offers import Preparing
from scanjudge.core.errors import ChallengeError, ScanjudgeError, count, excerpt, for_the_organiser
from scanjudge.engine.load import LoadedTask, kind_name, load_tasks, task_folders
from scanjudge.engine.registry import Registry
from scanjudge.example import GROUND_TRUTH as EXAMPLE
from scanjudge.example import is_example
from scanjudge.features.exports import replaced_files
from scanjudge.ground_truth.groups import GROUPS_FILE
from scanjudge.ground_truth.task_files import DATASET_FILE, MANIFEST_FILE, SPEC_FILE, TASK_FILE
from scanjudge.io import lzw
from scanjudge.io.folders import children, find_file, find_files, write_json, write_text
from scanjudge.metrics import precompile
from scanjudge.organiser.init import starter_spec
from scanjudge.organiser.prepare import write_perfect_submission
from scanjudge.platforms import get_platform
from scanjudge.platforms.base import GIB, Platform
from scanjudge.results.folder import write_csv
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
        write_text(folder.home / SPEC_FILE, starter_spec(loaded))
    write_text(find_file(folder.home, TASK_FILE) or folder.home / TASK_FILE, yaml.safe_dump(task_file))


def compile_kernels() -> None:
    precompile.compile_kernels()
    lzw.is_safe(np.frombuffer(b"\x80\x40\x40", np.uint8))


def chosen(source: Path) -> Path:
    """The organiser's challenge or, while their folder holds only its README, the example."""
    return source if any(path.name.lower() != "readme.md" for path in children(source)) else EXAMPLE


def plan(source: Path, target: Path) -> None:
    """No plug-in is run, since the packages that it imports are not installed yet."""
    folders = task_folders(chosen(source), allow_empty=True, reveal=True)
    registry = Registry.with_files()
    kinds = {kind_name(folder, registry) for folder in folders}.intersection(registry.kind_names())
    pip_extras = {extra for kind in kinds for extra in registry.kind(kind).offer(Preparing).pip_extras}
    write_text(target / "extras", "".join(f"{extra}\n" for extra in sorted(pip_extras)))
    packages = {_requirement(package) for folder in folders for package in folder.files.packages()}
    write_text(target / "packages/list.txt", "".join(f"{package}\n" for package in sorted(packages)))
    for folder in folders:
        for wheel in folder.home.glob("*.whl"):  # packages that no index has
            shutil.copy(wheel, target / "packages")


def _requirement(package: str) -> str:
    """pip's list of requirements can also hold options, which a package's name must not become."""
    try:
        return str(Requirement(package))
    except InvalidRequirement:
        raise ChallengeError(f"{package!r} does not name a package; write it as `scikit-learn==1.9.1`.") from None


def stage(source: Path, target: Path) -> None:
    if chosen(source) == EXAMPLE:
        print("ground-truth/ is empty, so this image gets the EXAMPLE challenge.")
    shutil.copytree(chosen(source), target, dirs_exist_ok=True)


def ship(root: Path, what: str, platform: str, info: Path, device: str = "cuda") -> None:
    host = get_platform(platform)
    tasks = read_tasks(root)
    write_csv(info / "leaderboard.csv", leaderboard_rows(tasks, host))
    name = "EXAMPLE challenge" if is_example(root) else "Challenge"
    libraries = "with torch" if device == "cuda" and find_spec("torch") else "without torch"
    lines = [f"{name} for {platform}, {libraries}; ground truth inside: {what}"]
    lines += [f"  {loaded.id}: {loaded.shipment.summary or loaded.kind.name}" for loaded in tasks]
    write_text(info / "contents.txt", "\n".join(lines) + "\n")
    prune(root, tasks, what, host)
    if device == "cpu":
        for path in replaced_files():
            if not path.is_relative_to(root):
                path.unlink(missing_ok=True)


def pack(root: Path, platform: str, name: str) -> None:
    """Changes `root`, so it is for a container that is thrown away."""
    drop_superseded(read_tasks(root))
    get_platform(platform).uploads[name](root, sys.stdout.buffer)


def check_size(platform: str, size_bytes: int, cpu_size_bytes: int | None = None) -> None:
    """Prints each limit that the archive exceeds, or raises if one is binding. `cpu_size_bytes` is without torch."""
    for limit in get_platform(platform).image_limits:
        if size_bytes <= limit.size_bytes:
            continue
        message = f"The archive has {size_bytes / GIB:.2f} GiB, which is over {limit.description}. "
        if cpu_size_bytes is not None and cpu_size_bytes <= limit.size_bytes:
            message += f"With --device cpu it would have {cpu_size_bytes / GIB:.2f} GiB, and fit."
        else:
            message += "--ground-truth features or settings leaves scans out of it."
        if limit.binding:
            raise ChallengeError(message)
        print(message)


def places(host: Platform) -> list[Path]:
    ground_truth = host.mounted_ground_truth(host.input)
    return [host.input, host.output] if host.references else [host.input, host.output, ground_truth]


def rehearse(root: Path, what: str, host: Platform) -> None:
    """`what` is what the image keeps of the ground truth in `root`."""
    tasks = read_tasks(root)
    with TemporaryDirectory() as scratch:
        for loaded in tasks:
            # A lone task may be called ground-truth, and a submission's folder of that name is never read.
            files = Path(scratch, "submission", loaded.id if len(tasks) > 1 else "")
            write_perfect_submission(loaded, files)
            if not any(files.iterdir()):
                fault = f"task {loaded.id} has no references here to check it with"
                raise ChallengeError(f"The image was built, but {fault}.")
        host.deliver(Path(scratch, "submission"), [loaded.rules for loaded in tasks])
    if what == "settings":
        drop_superseded(tasks)
        shutil.copytree(root, host.mounted_ground_truth(host.input), dirs_exist_ok=True)
    host.output.chmod(host.output_mode)


def judge(root: Path, host: Platform) -> str:
    """Raises if a leaderboard column has no score. Otherwise says which keys fall short of their best value."""
    written = json.loads((host.output / host.score_file).read_text())
    scores = written["metrics"] if host.nested else written
    best: dict[str, float | None] = {}
    for loaded in read_tasks(root):
        of_metric = {metric.name: metric.best for metric in loaded.task.metrics}
        best |= {key.name: of_metric.get(key.metric) for key in loaded.keys}
    if lacking := [name for name in best if name not in scores]:
        raise ChallengeError(f"The image gave no score for the columns {excerpt(lacking)}.")
    short = [
        f"{name} is {scores[name]:g}, not {value:g}"
        for name, value in best.items()
        if value is not None and not math.isclose(scores[name], value, abs_tol=1e-3)
    ]
    verdict = f"The image works: it filled {count(len(best), 'column')} for {host.name}."
    if short:
        return f"{verdict} Make sure that the references should fall short of the best value: {excerpt(short)}."
    return f"{verdict} The references got the best value of every key that has one."


_STEPS: dict[str, Callable[..., None]] = {
    "compile": compile_kernels,
    "plan": lambda source, target: plan(Path(source), Path(target)),
    "stage": lambda source, target: stage(Path(source), Path(target)),
    "ship": lambda root, what, platform, info, device: ship(Path(root), what, platform, Path(info), device),
    "uploads": lambda platform: print(*get_platform(platform).uploads),
    "pack": lambda root, platform, name: pack(Path(root), platform, name),
    "size": lambda platform, *sizes: check_size(platform, *map(int, sizes)),
    "places": lambda platform: print(*places(get_platform(platform))),
    "rehearse": lambda root, what, platform: rehearse(Path(root), what, get_platform(platform)),
    "judge": lambda root, platform: print(judge(Path(root), get_platform(platform))),
}


def main(step: str, *arguments: str) -> None:
    try:
        with for_the_organiser():
            _STEPS[step](*arguments)
    except ScanjudgeError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
