"""What declares a task: its task files, on top of the bundles that they extend, and nnU-Net's dataset.json."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from scanjudge.core.errors import BadFileError, ChallengeError, UsageError, excerpt
from scanjudge.core.schema import (
    Format,
    Lower,
    OneOrMore,
    Positive,
    Settings,
    did_you_mean,
    merged,
    plain_keys,
    settings_file,
    validated,
)
from scanjudge.execution.jobs import Plugin
from scanjudge.ground_truth.groups import Grouping
from scanjudge.io.folders import children, find_file, find_files
from scanjudge.io.text import parse_json, parse_yaml
from scanjudge.results.derived import GroupKey, WeightedKey
from scanjudge.results.keys import RankingRule

TASK_FILE, SPEC_FILE, MANIFEST_FILE = "task.yaml", "eval_spec.yaml", "manifest_test.json"
NOT_SCORING = {"format", "extends", "hide_cases", "output_socket", "spread", "per_case", "ranking", "patient_column"}
_ON_REQUEST = ("group_keys", "groupings", "run_time", "run_time_limit_s")
Names = Annotated[list[str], OneOrMore]
MetricNames = Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore]


class TaskInfo(Settings):
    id: Annotated[str, Field(pattern=r"^\w[\w .+-]*$")] | None = None
    kind: Annotated[str | None, Lower] = None
    modality: str | None = None
    anatomy: str | None = None
    mode: Annotated[str | None, Lower] = None
    layout: str | None = None  # as `--layout` takes it
    required: bool = True
    description: str | None = None
    label_convention: str | None = None


class BundleInfo(Settings):
    """`departures` lists where the bundle's scores differ from the official code's."""

    version: Annotated[int, Field(ge=1)] = 1
    sources: Names = []
    departures: Names = []


class TaskFile(Settings):
    """`plugins` are Python files beside this one. `packages` are what the image must install, as pip names them."""

    format: Format = 1
    task: TaskInfo = TaskInfo()
    plugins: Names = []
    packages: Names = []
    bundle: BundleInfo | None = None


class CommonSpec(Settings):
    """The keys of eval_spec.yaml that every kind has."""

    format: Format = 1
    extends: str | None = None
    metrics: MetricNames | None = None  # by default all of the kind's
    on_missing: Annotated[Literal["reject", "worst"], Lower] = "reject"
    hide_cases: bool | None = None
    output_socket: str | None = None
    spread: bool = False
    per_case: bool = False
    weighted_keys: dict[str, WeightedKey] = {}
    group_keys: dict[str, GroupKey] = {}
    groupings: dict[str, Grouping] = {}  # by column of groups.csv
    run_time: bool = False
    run_time_limit_s: Positive | None = None  # what a failed case counts as
    ranking: RankingRule | None = None
    patient_column: str | None = None  # of groups.csv; by default one that is called patient or subject

    def scoring(self) -> dict[str, Any]:
        """The settings that bear on the scores."""
        unused = {name for name in _ON_REQUEST if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=NOT_SCORING | unused)


def read_settings(folder: Path, name: str) -> dict[str, Any] | None:
    path = find_file(folder, name)
    if path is None:
        return None
    with settings_file(path.name):
        data = parse_yaml(path.read_bytes())
        if data is not None and not isinstance(data, dict):
            raise BadFileError("file should hold `key: value` lines")
        try:
            return plain_keys(data or {})
        except ValueError as error:
            raise BadFileError(str(error)) from None


def has_task_files(folder: Path) -> bool:
    return any(find_file(folder, name) for name in (TASK_FILE, SPEC_FILE))


HOME = Path(__file__).parent.parent / "bundles"
_NOT_INHERITED = {"id", "description", "required"}


def list_benchmarks() -> list[str]:
    """The names of the shipped bundles."""
    return [name for name in _extendable() if not name.startswith("_")]


def is_shipped(plugin: str) -> bool:
    """Whether the plug-in of that name comes with one of our bundles."""
    return (HOME / plugin).parent != HOME and (HOME / plugin).is_file()


def _extendable() -> list[str]:
    """A bundle whose name starts with `_` holds what several others share."""
    return sorted(path.parent.name for path in HOME.glob(f"*/{TASK_FILE}"))


def find_bundle(name_or_folder: str | Path) -> Path:
    folder = Path(name_or_folder).absolute()
    if name_or_folder not in list_benchmarks() and folder.is_dir() and find_file(folder, TASK_FILE):
        return folder
    if isinstance(name_or_folder, str) and name_or_folder.lower() in list_benchmarks():
        return HOME / name_or_folder.lower()
    raise UsageError(
        f"Unknown benchmark {str(name_or_folder)!r}{did_you_mean(str(name_or_folder), list_benchmarks())}. "
        f"Give a folder with a {TASK_FILE}, or one of: {excerpt(list_benchmarks(), 60)}."
    )


@dataclass(frozen=True)
class TaskFiles:
    """What one folder's two files say. `base` is the bundle that they extend."""

    home: Path
    task_file: TaskFile
    stated_spec: dict[str, Any]
    base: TaskFiles | None

    @classmethod
    def read(cls, home: Path) -> TaskFiles:
        for path in children(home):
            stem, _, ending = path.name.lower().partition(".")
            # A misspelt task file would otherwise be passed over, and the defaults used in silence.
            if ending in ("yaml", "yml") and f"{stem}.yaml" not in (TASK_FILE, SPEC_FILE):
                raise ChallengeError(f"{path.name} is not a task file; they are called {TASK_FILE} and {SPEC_FILE}.")
        task_file = validated(TaskFile, read_settings(home, TASK_FILE) or {}, TASK_FILE)
        spec = read_settings(home, SPEC_FILE) or {}
        if not spec.get("extends"):
            return cls(home, task_file, spec, None)
        name = str(spec["extends"]).lower()
        if name not in _extendable():
            raise ChallengeError(
                f"{SPEC_FILE} extends {name!r}, which is no bundle{did_you_mean(name, list_benchmarks())}. "
                "`scanjudge benchmarks` lists them."
            )
        base = cls.read(HOME / name)
        if task_file.task.kind not in (None, base.info.kind):
            raise ChallengeError(f"{TASK_FILE} says {task_file.task.kind}, but {name} is a {base.info.kind} bundle.")
        return cls(home, task_file, spec, base)

    @cached_property
    def info(self) -> TaskInfo:
        stated = self.task_file.task
        inherited = self.base.info.model_dump(exclude=_NOT_INHERITED | stated.model_fields_set) if self.base else {}
        return stated.model_copy(update=inherited)

    def spec(self, models: Iterable[type[BaseModel]] = ()) -> dict[str, Any]:
        """The settings in force. `models` tell which of them are blocks, to be merged key by key."""
        models = list(models)
        return merged(self.base.spec(models), self.stated_spec, models) if self.base else self.stated_spec

    def plugin_files(self) -> list[Path]:
        paths = []
        for name in self.task_file.plugins:
            path = self.home / name.replace("\\", "/")
            if Path(name).is_absolute() or ".." in path.relative_to(self.home).parts:
                raise ChallengeError(f"The plug-in {name} must lie in the task's folder, to travel with it.")
            if path.suffix != ".py" or not path.is_file():
                beside = [file.name for file in self.home.glob("*.py")]
                raise ChallengeError(
                    f"{TASK_FILE} lists the plug-in {name!r}, which is no .py file in the task's folder"
                    f"{did_you_mean(name, beside)}."
                )
            paths.append(path)
        return paths

    def paths(self) -> list[Path]:
        """The task files and plug-ins in `home`."""
        return [*find_files(self.home, TASK_FILE, SPEC_FILE), *self.plugin_files()]

    @cached_property
    def plugins(self) -> tuple[Plugin, ...]:
        inherited = self.base.plugins if self.base else ()
        bundle = f"{self.home.name}/" if self.home.parent == HOME else ""
        names = {path: bundle + path.relative_to(self.home).as_posix() for path in self.plugin_files()}
        listed = [Plugin(name, path.read_bytes()) for path, name in names.items()]
        return tuple(dict.fromkeys([*inherited, *listed]))

    def packages(self) -> list[str]:
        """What an image needs beside scanjudge. No plug-in is run to find out."""
        inherited = self.base.packages() if self.base else []
        of_plugins = [package for plugin in self.plugins for package in plugin.packages()]
        return list(dict.fromkeys([*inherited, *self.task_file.packages, *of_plugins]))

    def bundle_versions(self) -> dict[str, int]:
        inherited = self.base.bundle_versions() if self.base else {}
        return inherited | ({self.home.name: self.task_file.bundle.version} if self.task_file.bundle else {})


DATASET_FILE = "dataset.json"
IGNORE = "ignore"
_FORM = 'Write them as {"background": 0, "liver": 1, "abdomen": [1, 2]} or as {"0": "background", "1": "liver"}.'


@dataclass(frozen=True)
class Dataset:
    """nnU-Net's and the Decathlon's. `structures` gives each name its labels, without 0 and the `ignore_label`."""

    structures: dict[str, list[int]]
    ignore_label: int | None

    def as_json(self) -> dict[str, object]:
        """The labels alone. The rest of the file may name hidden cases."""
        ignored = {IGNORE: self.ignore_label} if self.ignore_label else {}
        structures = {name: labels if len(labels) > 1 else labels[0] for name, labels in self.structures.items()}
        return {"labels": {"background": 0, **structures, **ignored}}


def read_dataset(data: Path, home: Path) -> Dataset | None:
    """From beside the references, or beside their folder if that is called `labelsTr` or the like, or from `home`."""
    data = data.absolute()
    lies_above = re.search("label|mask|seg", data.name, re.IGNORECASE) and (data.parent / DATASET_FILE).is_file()
    above = [data.parent] if lies_above else []
    for folder in (data, *above, home):
        path = find_file(folder, DATASET_FILE)
        if path is not None:
            with settings_file(path.name):
                return _parsed(parse_json(path.read_bytes()))
    return None


def _parsed(content: object) -> Dataset | None:
    """Other tools have files of this name too, which declare no labels."""
    entries = content.items() if isinstance(content, dict) else ()
    labels = next((value for key, value in entries if key.strip().lower() == "labels"), None)
    if not isinstance(labels, dict) or not labels:
        return None
    if all(key.strip().isdecimal() and isinstance(name, str) for key, name in labels.items()):
        pairs = [(name.strip(), _values(key)) for key, name in labels.items()]
    else:
        pairs = [(name.strip(), _values(value)) for name, value in labels.items()]
    structures = {name: values for name, values in pairs if values != [0]}
    if len(structures) < sum(values != [0] for _, values in pairs):
        raise BadFileError("two labels have the same name", fix="Rename one.")
    if any(0 in values for values in structures.values()):
        raise BadFileError("a region includes the background", fix="Take 0 out of it.")
    ignored = [label for name in list(structures) if name.lower() == IGNORE for label in structures.pop(name)]
    if len(ignored) > 1:
        raise BadFileError(f"{IGNORE} has several values", fix="Keep one.")
    in_order = sorted(structures.items(), key=lambda entry: (entry[1], entry[0]))
    return Dataset(dict(in_order), ignored[0] if ignored else None)


def _values(given: object) -> list[int]:
    texts = [str(value).strip() for value in (given if isinstance(given, list) else [given])]
    if not texts or not all(re.fullmatch(r"\d{1,9}(\.0)?", text) for text in texts):
        raise BadFileError("its labels are not whole numbers", ", ".join(texts), _FORM)
    return sorted({int(float(text)) for text in texts})
