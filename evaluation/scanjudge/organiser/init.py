"""Writes task files and the participants' pack for a folder of ground truth."""

import hashlib
import json
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scanjudge.contract.metric import Metric
from scanjudge.contract.offers import Starter, quoted
from scanjudge.contract.places import PerCase
from scanjudge.contract.task import Context
from scanjudge.core.console import announce
from scanjudge.core.errors import Finding, UsageError, blame_ground_truth, excerpt, for_the_organiser
from scanjudge.core.schema import did_you_mean
from scanjudge.engine.load import LoadedTask, load_tasks, task_folders
from scanjudge.engine.registry import Registry
from scanjudge.execution.runner import open_runner
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import as_layout
from scanjudge.ground_truth.places import readable_ground_truth
from scanjudge.ground_truth.task_files import (
    HOME,
    MANIFEST_FILE,
    SPEC_FILE,
    TASK_FILE,
    TaskFiles,
    find_bundle,
    has_task_files,
)
from scanjudge.io.folders import children, find_file, replacing
from scanjudge.io.images import open_image
from scanjudge.io.text import decode
from scanjudge.organiser.prepare import audit
from scanjudge.results.folder import writing_to
from scanjudge.submission.manifest import PACK, pack_files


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
    layout: str | None = None,
    pack: str | Path | None = None,
    workers: int | None = None,
) -> Initialised:
    """`benchmark` supplies the task files; otherwise `kind` and `mode` replace what would be inferred.

    `layout` says where the references lie. The pack goes to `pack`, by default `participants/` in the folder, and
    always follows the settings in force.
    """
    root = Path(folder)
    bundle = find_bundle(benchmark) if benchmark else None
    if bundle and _already_follows(root, bundle):
        bundle = None  # the folder's own files stay in force, so they are what the pack must describe
    warnings: list[Finding] = []
    task_files: dict[Path, str] = {}
    with for_the_organiser(), open_runner(workers) as runner:
        places = task_folders(root, bundle=bundle, layout=as_layout(layout), reveal=True)
        if layout:
            _require_room_for_layout(*places)
        tasks = load_tasks(_assuming(place, kind, mode) for place in places)
        for loaded in tasks:
            files = _task_files(loaded, bundle, layout)
            task_files |= {loaded.task.folder.data / name: text for name, text in files.items()}
            warnings += [*loaded.notices, *audit(loaded, loaded.context(Context(runner))), *_duplicates(loaded)]
    pack_contents, about_pack = pack_files(Path(pack) if pack else root / PACK, tasks)
    warnings += about_pack

    done = Initialised(warnings=[str(warning) for warning in warnings])
    for path, text in task_files.items():
        if path.parent.is_dir() and (existing := find_file(path.parent, path.name.lower())):
            done.kept.append(existing)
        else:
            _write(path, text.encode("utf-8", "backslashreplace"), done)
    for path, content in pack_contents.items():
        if path.is_file() and path.read_bytes() == content:
            done.kept.append(path)
        else:
            _write(path, content, done)
    announce(warnings, hide_cases=False)
    return done


def _declared_folders(root: Path) -> list[Path]:
    return [folder for folder in (root, *children(root)) if folder.is_dir() and has_task_files(folder)]


def _require_room_for_layout(place: TaskFolder) -> None:
    """It can go into a new task.yaml only."""
    keeps_task_file = find_file(place.home, TASK_FILE) and place.home.parent != HOME
    has_tasks_below = any(folder != place.data for folder in _declared_folders(place.data))
    if as_layout(place.info.layout) != place.layout and (keeps_task_file or has_tasks_below):
        raise UsageError(
            f"--layout cannot take effect, as `init` never changes a task file. Set `layout` in {TASK_FILE} instead."
        )


def _already_follows(root: Path, bundle: Path) -> bool:
    """Whether `root` has the bundle's settings. Other task files cannot be replaced, so they are refused."""
    with readable_ground_truth():
        declared = _declared_folders(root)
        if not declared:
            return False
        present, wanted = TaskFiles.read(root), TaskFiles.read(bundle)
    extends_it = present.base is not None and present.base.home == bundle
    if extends_it or (present.task_file, present.stated_spec) == (wanted.task_file, wanted.stated_spec):
        return True
    raise UsageError(
        f"{declared[0]} already has task files, which `init` never replaces, and they do not follow the benchmark "
        f"{bundle.name}. Delete its {TASK_FILE} and {SPEC_FILE}, or leave --benchmark out."
    )


def _assuming(place: TaskFolder, kind: str | None, mode: str | None) -> TaskFolder:
    options = {name: value.strip().lower() for name, value in (("kind", kind), ("mode", mode)) if value}
    known = Registry.with_files(place.files.plugins).kind_names()
    if kind and options["kind"] not in known:
        raise UsageError(f"Unknown kind {kind!r}{did_you_mean(kind, known)}; choose from {excerpt(known, 20)}.")
    task_file = find_file(place.home, TASK_FILE)
    for name, value in options.items():
        stated = getattr(place.files.info, name)
        if stated != value and (stated or task_file):
            where = f"the benchmark {place.home.name}" if place.home != place.data else str(task_file or SPEC_FILE)
            says = f"has `{name}: {stated}`" if stated else f"states no {name}"
            raise UsageError(
                f"--{name} {value} cannot take effect, as {where} {says}, and `init` never changes a task file. "
                f"Set `{name}` in {TASK_FILE}, or delete {TASK_FILE} and {SPEC_FILE} to start again."
            )
    return replace(place, assumed=dict(options), initialising=True)


def _write(path: Path, content: bytes, done: Initialised) -> None:
    with writing_to(path.parent), replacing(path) as file:
        file.write(content)
    done.written.append(path)


def _task_files(loaded: LoadedTask, bundle: Path | None, layout: str | None) -> dict[str, str]:
    place = loaded.task.folder
    layout_lines = [f"layout: {quoted(layout)}"] if layout else []
    if bundle is None:
        task_lines = loaded.kind.offer(Starter).lines(loaded.task).task
        if place.assumed.get("mode") and not any(line.startswith("mode:") for line in task_lines):
            raise UsageError(f"--mode cannot take effect, as task {loaded.id} is {loaded.kind.name}, which has none.")
        files = {TASK_FILE: _starter_task(loaded, [*task_lines, *layout_lines]), SPEC_FILE: starter_spec(loaded)}
    elif bundle.parent == HOME:
        files = {TASK_FILE: _starter_task(loaded, layout_lines), SPEC_FILE: _extending(bundle)}
    else:
        paths = place.files.paths()
        files = {path.relative_to(bundle).as_posix(): decode(path.read_bytes()) for path in paths}
    if loaded.task.references and isinstance(loaded.task.reference.place, PerCase):
        splits = place.splits or {"train": [], "test": list(loaded.task.references)}
        left_out = place.unchosen_cases()
        content = {"format": 1, "train": [*splits["train"], *left_out], "test": splits["test"]}
        files[MANIFEST_FILE] = json.dumps(content, indent=1, ensure_ascii=False) + "\n"
    return files


def _duplicates(loaded: LoadedTask) -> list[Finding]:
    """Cases whose voxels are the same, whatever their names and headers. Empty references are alike by nature."""
    if not loaded.task.reference.place.holds_images:  # images beside a table of labels are not its cases
        return []
    by_content = defaultdict(list)
    for case, file in loaded.task.folder.references.items():
        digest = hashlib.sha256()
        is_empty = True
        with blame_ground_truth(file.name), open_image(file) as image:
            for piece in image.pieces():
                digest.update(piece.data)
                is_empty = is_empty and not piece.any()
        if not is_empty:
            by_content[digest.digest()].append(case)
    cause = "duplicate cases: their references are identical, so they count more than once"
    return [Finding(excerpt(cases), cause) for cases in by_content.values() if len(cases) > 1]


def _starter_task(loaded: LoadedTask, further_lines: Sequence[str]) -> str:
    lines = [
        f"id: {quoted(loaded.id)}",
        f"kind: {loaded.kind.name}",
        *further_lines,
        "required: true  # false lets an entry leave this task out",
        "# modality: CT",
        "# anatomy: thorax",
    ]
    return "format: 1\ntask:\n" + "".join(f"  {line}\n" for line in lines) + "# plugins: [my_metrics.py]\n"


def starter_spec(loaded: LoadedTask) -> str:
    of_kind = loaded.kind.offer(Starter).lines(loaded.task)
    available = list(loaded.definition.available.values())
    names = [] if of_kind.has_metrics else [metric.name for metric in loaded.task.metrics]
    lines = ["format: 1", *of_kind.spec]
    if loaded.kind.has_worst_values:
        lines.append("on_missing: reject  # or worst: a missing or unreadable case takes the worst values")
    if names:
        choices = ", ".join(metric.name for metric in available)
        lines += textwrap.wrap(choices, 110, initial_indent="# Any of: ", subsequent_indent="#   ")
        lines.append(f"metrics: [{', '.join(names)}]")
    lines += _settings_lines(available)
    if loaded.task.metrics:
        lines.append(f"# ranking: {{metrics: [{loaded.task.metrics[0].key}]}}  # `scanjudge rank` then needs no option")
    return "\n".join(lines) + "\n"


def _extending(bundle: Path) -> str:
    """An eval_spec.yaml that takes a shipped bundle's settings, and shows them."""
    settings = decode((bundle / SPEC_FILE).read_bytes()).splitlines()
    shown = [f"# {line}".rstrip() for line in settings if not line.startswith(("format:", "extends:"))]
    heading = "# The bundle's settings follow. A key that you set here replaces the bundle's."
    return "\n".join(["format: 1", f"extends: {bundle.name}", heading, *shown]) + "\n"


def _settings_lines(metrics: Sequence[Metric]) -> list[str]:
    lines = []
    for settings in dict.fromkeys(metric.settings for metric in metrics if metric.settings):
        defaults = settings.model_construct().model_dump(mode="json")
        for name, declared in settings.model_fields.items():
            comment = f"  # {declared.description}" if declared.description else ""
            lines.append(f"# {name}: {quoted(defaults.get(name))}{comment}")
    return list(dict.fromkeys(lines))
