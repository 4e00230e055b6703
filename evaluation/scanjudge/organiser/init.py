"""Writes task files and the participants' pack for a folder of ground truth. Only the pack is ever overwritten."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from scanjudge.core.console import announce
from scanjudge.core.errors import Finding, UsageError, blame_ground_truth, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.execution.runner import open_runner
from scanjudge.ground_truth.bundles import HOME, find_bundle
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import MANIFEST_FILE, SPEC_FILE, TASK_FILE, has_task_files
from scanjudge.io.atomic import write_text
from scanjudge.io.folders import find_file
from scanjudge.io.images import open_image
from scanjudge.io.text import decode
from scanjudge.organiser.prepare import for_the_organiser
from scanjudge.results.folder import writing_to
from scanjudge.submission.manifest import INSTRUCTIONS, MANIFEST, PACK, instructions, manifest_text
from scanjudge.tasks import starter
from scanjudge.tasks.base import Context
from scanjudge.tasks.challenge import LoadedTask, define, load_tasks, task_folders
from scanjudge.tasks.registry import Registry


@dataclass
class Initialised:
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def init(
    folder: str | Path,
    *,
    benchmark: str | Path | None = None,
    kind: str | None = None,
    mode: str | None = None,
    pack: str | Path | None = None,
    workers: int | None = None,
) -> Initialised:
    """`benchmark` supplies the task files; otherwise `kind` and `mode` replace what would be inferred.

    The pack goes to `pack`, by default `participants/` in the folder, and always follows the settings in force.
    """
    root, bundle = Path(folder), find_bundle(benchmark) if benchmark else None
    if bundle and root.is_dir() and has_task_files(root):
        bundle = None  # the folder's own files stay in force, so they are what the pack must describe
    warnings: list[Finding] = []
    with for_the_organiser(), open_runner(workers) as runner:
        places = [_assuming(place, kind, mode) for place in task_folders(root, bundle=bundle, reveal=True)]
        tasks = load_tasks(places)
        for own in tasks:
            warnings += [*own.notices, *own.task.audit(own.runner(runner), Context()), *_duplicates(own.task.folder)]

    done = Initialised()
    for own in tasks:
        for name, text in _task_files(own, bundle).items():
            path = own.task.folder.data / name
            existing = find_file(path.parent, path.name.lower()) if path.parent.is_dir() else None
            if existing is None:
                _write(path, text, done)
            else:
                done.kept.append(existing)
    pack = Path(pack) if pack else root / PACK
    for name, text in {
        MANIFEST: manifest_text(tasks),
        INSTRUCTIONS: instructions([own.rules for own in tasks]),
    }.items():
        _refresh(pack / name, text, done)
    announce(warnings, hide_cases=False)
    done.warnings = [str(warning) for warning in warnings]
    return done


def _assuming(place: TaskFolder, kind: str | None, mode: str | None) -> TaskFolder:
    known = Registry.with_files(place.files.plugins).kind_names()
    if kind not in (None, *known):
        raise UsageError(f"Unknown kind {kind!r}{did_you_mean(str(kind), known)}; choose from {excerpt(known)}.")
    place = replace(place, assumed={"kind": kind, "mode": mode}, initialising=True)
    if re.fullmatch(r"ground[-_ ]?truth", place.id.lower()) and not find_file(place.home, TASK_FILE):
        # The folder's name says nothing about the task, and participants will see the id.
        return replace(place, assumed=place.assumed | {"id": define(place).kind.name})
    return place


def _write(path: Path, text: str, done: Initialised) -> None:
    with writing_to(path.parent):
        write_text(path, text)
    done.written.append(path)


def _refresh(path: Path, text: str, done: Initialised) -> None:
    """An outdated file of the pack steps aside, as the organiser may have added to it."""
    if path.is_file() and path.read_bytes() == text.encode():
        done.kept.append(path)
        return
    if path.is_file():
        with writing_to(path.parent):
            path.replace(path.with_name(f".{path.stem}.previous{path.suffix}"))
    _write(path, text, done)


def _task_files(own: LoadedTask, bundle: Path | None) -> dict[str, str]:
    place = own.task.folder
    if bundle is None:
        task_file = starter.task_file(own.id, own.kind.name, own.kind.starter(own.task).task_lines)
        files = {TASK_FILE: task_file, SPEC_FILE: starter.spec_file(own)}
    elif bundle.parent == HOME:
        files = {TASK_FILE: starter.task_file(own.id, own.kind.name), SPEC_FILE: starter.extending(bundle)}
    else:
        paths = [
            *filter(None, (find_file(bundle, name) for name in (TASK_FILE, SPEC_FILE))),
            *place.files.own_plugin_files(),
        ]
        files = {path.relative_to(bundle).as_posix(): decode(path.read_bytes()) for path in paths}
    if place.references:
        splits = {"format": 1, "train": [], "test": list(place.references)}
        files[MANIFEST_FILE] = json.dumps(splits, indent=1, ensure_ascii=False) + "\n"
    return files


def _duplicates(place: TaskFolder) -> list[Finding]:
    """Cases whose voxels are the same, whatever their names and headers. Empty references are alike by nature."""
    by_content = defaultdict(list)
    for case, file in place.references.items():
        digest, is_empty = hashlib.sha256(), True
        with blame_ground_truth(file.name), open_image(file) as image:
            for piece in image.pieces():
                digest.update(piece.data)
                is_empty = is_empty and not piece.any()
        if not is_empty:
            by_content[digest.digest()].append(case)
    cause = "duplicate cases: their references are identical, so they count more than once"
    return [Finding(excerpt(cases), cause) for cases in by_content.values() if len(cases) > 1]
