"""Writes task files and the participants' pack for a folder of ground truth. Never overwrites."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from scanjudge.bundles import find_bundle
from scanjudge.core.console import announce
from scanjudge.core.errors import Finding, UsageError, blame_ground_truth, excerpt
from scanjudge.execution.runner import open_runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import MANIFEST_FILE, SPEC_FILE, TASK_FILE, Kind
from scanjudge.io.atomic import write_text
from scanjudge.io.folders import find_file
from scanjudge.io.images import open_image
from scanjudge.io.text import decode
from scanjudge.organiser import templates
from scanjudge.organiser.prepare import for_the_organiser
from scanjudge.results.folder import writing_to
from scanjudge.submission.manifest import INSTRUCTIONS, MANIFEST, PACK, Manifest, instructions
from scanjudge.tasks.base import Context, Task
from scanjudge.tasks.challenge import all_keys, infer_kind, load_task, task_folders
from scanjudge.tasks.ct_generation.prompts import find_prompts
from scanjudge.tasks.segmentation.rules import SegmentationRules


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

    The pack goes to `pack`, by default `participants/` in the folder.
    """
    if kind not in (None, *get_args(Kind)):
        raise UsageError(f"Unknown kind {kind!r}; choose from {excerpt(get_args(Kind))}.")
    root, bundle = Path(folder), find_bundle(benchmark) if benchmark else None
    files: dict[Path, str] = {}
    warnings: list[Finding] = []
    with for_the_organiser(), open_runner(workers, "cpu", None, None, None) as runner:
        if bundle and root.is_dir() and find_file(root, TASK_FILE):
            bundle = None  # the folder's own files stay in force, so they are what the pack must describe
        tasks = []
        for place in task_folders(root, bundle=bundle, reveal=True):
            place = replace(place, assumed={"kind": kind, "mode": mode})
            if infer_kind(place) == "ct_generation" and not place.raw_spec and not find_prompts(place.data):
                place = replace(place, overrides={"clip": {"prompts": False}})
            task = load_task(place)
            tasks.append(task)
            warnings += [*task.notices, *task.audit(runner, Context()), *_duplicates(place)]
            if place.overrides:
                warnings.append(
                    Finding("", f"task {place.id} has no prompts, so CLIPScore and CLIPScore_mean are left out")
                )
            files |= _task_files(place, task, bundle)
        all_keys(tasks)

    rules, pack = [task.rules for task in tasks], Path(pack) if pack else root / PACK
    manifest = Manifest.model_validate({"tasks": [task.model_dump() for task in rules]})
    pack_files = {pack / MANIFEST: manifest.model_dump_json(indent=1) + "\n", pack / INSTRUCTIONS: instructions(rules)}
    done = Initialised()
    for path, text in (files | pack_files).items():
        existing = find_file(path.parent, path.name.lower()) if path.parent.is_dir() else None
        if existing is None:
            with writing_to(path.parent):
                write_text(path, text)
            done.written.append(path)
            continue
        done.kept.append(existing)
        if path in pack_files and existing.read_bytes() != text.encode():
            fix = f"Delete {pack} and run init again."
            warnings.append(Finding(existing.name, "the participants' pack no longer matches the settings", fix=fix))
    announce(warnings, hide_cases=False)
    done.warnings = [str(warning) for warning in warnings]
    return done


def _task_files(place: TaskFolder, task: Task, bundle: Path | None) -> dict[Path, str]:
    rules, mode = task.rules, None
    if isinstance(rules, SegmentationRules):
        dimensions = {grid.ndim for grid in rules.cases.values()}
        mode = place.info.mode or ("2d" if dimensions == {2} else "3d_volumetric" if dimensions == {3} else None)
        spec = templates.segmentation_spec(rules.label_space)
    elif rules.kind == "ct_generation":
        spec = templates.ct_spec(has_prompts=not place.overrides)
    else:
        spec = templates.MEDMNIST_SPEC
    files = {TASK_FILE: templates.task_file(rules.id, rules.kind, mode), SPEC_FILE: spec}
    if bundle:
        files = {name: decode(path.read_bytes()) for name in files if (path := find_file(bundle, name))}
    if place.references:
        splits = {"format": 1, "train": [], "test": list(place.references)}
        files[MANIFEST_FILE] = json.dumps(splits, indent=1, ensure_ascii=False) + "\n"
    return {place.data / name: text for name, text in files.items()}


def _duplicates(place: TaskFolder) -> list[Finding]:
    """Cases whose voxels are the same, whatever their names and headers."""
    by_content = defaultdict(list)
    for case, file in place.references.items():
        digest = hashlib.sha256()
        with blame_ground_truth(file.name), open_image(file) as image:
            for piece in image.pieces():
                digest.update(piece.data)
        by_content[digest.digest()].append(case)
    cause = "duplicate cases: their references are identical, so they count more than once"
    return [Finding(excerpt(cases), cause) for cases in by_content.values() if len(cases) > 1]
