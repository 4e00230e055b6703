"""Turns a ground-truth folder into tasks, each with its kind, its plug-ins and its keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scanjudge.core.errors import ChallengeError, Finding, GroundTruthError, excerpt
from scanjudge.core.schema import did_you_mean, respelt, validated
from scanjudge.execution.plugin_code import Plugin
from scanjudge.execution.runner import Runner
from scanjudge.ground_truth.dataset import DATASET_FILE
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.groups import GROUPS_FILE, Groups, read_groups
from scanjudge.ground_truth.places import find_task_folders, readable_ground_truth
from scanjudge.ground_truth.rivals import require_one_reading
from scanjudge.ground_truth.task_files import MANIFEST_FILE, SPEC_FILE, TASK_FILE, CommonSpec
from scanjudge.io.folders import children, find_file
from scanjudge.io.names import is_image
from scanjudge.results.keys import WEIGHTED, Key, key_prefixes, matching, require_distinct
from scanjudge.tasks.base import Task
from scanjudge.tasks.kind import Definition, Kind
from scanjudge.tasks.registry import Registry
from scanjudge.tasks.rules import ImageRules, Rules
from scanjudge.tasks.selection import PER_REGION

_NO_DATA = (".yaml", ".yml", ".md", ".txt", MANIFEST_FILE, GROUPS_FILE, DATASET_FILE)


@dataclass(frozen=True)
class LoadedTask:
    """`keys` have `prefix` once `load_tasks` has seen the other tasks."""

    task: Task
    definition: Definition
    plugins_used: Sequence[Plugin]
    groups: Groups
    notices: Sequence[Finding]
    keys: Sequence[Key]
    prefix: str = ""

    @property
    def id(self) -> str:
        return self.task.rules.id

    @property
    def rules(self) -> Rules:
        return self.task.rules

    @property
    def kind(self) -> Kind:
        return self.definition.kind

    def runner(self, runner: Runner) -> Runner:
        """A runner whose workers load this task's plug-ins."""
        return replace(runner, plugins=self.definition.plugins)


def task_folders(root: Path, **options: Any) -> list[TaskFolder]:
    """The options are those of `find_task_folders`."""
    registry = Registry.with_files()

    def is_case_file(name: str) -> bool:
        return is_image(name) or (_may_be_data(name) and any(kind.is_case_file(name) for kind in registry.kinds()))

    return find_task_folders(root, is_case_file, **options)


def kind_name(folder: TaskFolder, registry: Registry | None = None) -> str:
    """What task.yaml says, or else the one kind that fits the files. None of the folder's plug-ins is run."""
    if folder.info.kind:
        return folder.info.kind
    registry = registry or Registry.with_files()
    with readable_ground_truth():
        names = [path.name for path in children(folder.data) if _may_be_data(path.name)]
        fitting = [kind for kind in registry.kinds() if kind.recognises(folder) or any(map(kind.is_case_file, names))]
        settings = {*folder.raw_spec, *folder.overrides}
    fitting = [kind for kind in fitting if settings <= _setting_names(kind, registry)] or fitting
    if len(fitting) == 1:
        return fitting[0].name
    choices = [kind.name for kind in fitting]
    doubt = f", which fit {' and '.join(choices)}" if choices else ""
    raise ChallengeError(
        f"The kind of task {folder.id} is unclear from its files{doubt}. Run `scanjudge init DIR --kind KIND`, "
        f"or set `kind` in {TASK_FILE}, to one of: {excerpt(registry.kind_names())}."
    )


def _may_be_data(name: str) -> bool:
    return not is_image(name) and not name.lower().endswith(_NO_DATA)


def _setting_names(kind: Kind, registry: Registry) -> set[str]:
    models = [kind.spec, *(metric.settings for metric in registry.metrics(kind.name).values() if metric.settings)]
    return {PER_REGION, *(name for model in models for name in model.model_fields)}


def hides_cases(folder: TaskFolder) -> bool | None:
    setting = {name: value for name, value in folder.raw_spec.items() if name == "hide_cases"}
    return validated(CommonSpec, setting, f"{SPEC_FILE} of task {folder.id}").hide_cases


def define(folder: TaskFolder) -> Definition:
    """The task's kind and metrics, with its plug-ins loaded. No reference is read if task.yaml names the kind."""
    with readable_ground_truth():
        registry = Registry.with_files(folder.files.plugins)
        name = kind_name(folder, registry)
    return Definition(folder, registry.kind(name), registry.metrics(name), registry.plugins, not folder.info.kind)


def load_task(folder: TaskFolder, on_missing: str | None = None) -> LoadedTask:
    """`on_missing` overrides the setting if the task's kind has worst values."""
    definition = define(folder)
    kind, notices = definition.kind, []
    if on_missing and kind.has_worst_values:
        folder = replace(folder, overrides=folder.overrides | {"on_missing": on_missing})
        definition = replace(definition, folder=folder)
    if definition.inferred:
        notices.append(Finding("", f"task {folder.id} was inferred to be {kind.name} from its ground truth"))
    with readable_ground_truth():
        if find_file(folder.home, SPEC_FILE) and not folder.raw_spec:
            notices.append(Finding("", f"{SPEC_FILE} of task {folder.id} is empty, so every setting is at its default"))
        try:
            task = kind.load(definition)
        except GroundTruthError as error:
            if not definition.inferred:
                raise
            cause = f"{error.finding.cause} (the task was taken for {kind.name}; `scanjudge init` can set its kind)"
            raise GroundTruthError(replace(error.finding, cause=cause)) from None
        if isinstance(task.rules, ImageRules) and any(task.rules.case_names()):
            require_one_reading(folder, of_label_maps=kind.scores_label_maps)
        notices += [*task.notices, *folder.unlisted()]
        groups = read_groups(folder.data, folder.home)
        if groups.columns and isinstance(task.rules, ImageRules):
            groups.require_rows(folder.references)
    keys = task.score_keys()
    task = _with_respelt_weights(task, [key.name for key in keys])
    keys += [_weighted_key(name, own.weights, keys, folder.id) for name, own in task.spec.weighted_keys.items()]
    _check_ranking(task, keys, groups)
    plugins = Registry(definition.plugins).plugins_behind(kind.name, task.metrics)
    return LoadedTask(task, definition, plugins, groups, notices, keys)


def load_tasks(folders: Iterable[TaskFolder], on_missing: str | None = None) -> list[LoadedTask]:
    tasks = [load_task(folder, on_missing) for folder in folders]
    prefixes = key_prefixes({own.id: own.kind.name for own in tasks}, {own.id: own.keys for own in tasks})
    tasks = [
        replace(own, prefix=prefixes[own.id], keys=[key.prefixed(prefixes[own.id]) for key in own.keys])
        for own in tasks
    ]
    require_distinct(key for own in tasks for key in own.keys)
    return tasks


def _unknown_key(setting: str, name: str, keys: Sequence[Key], task: str) -> ChallengeError:
    names = [key.name for key in keys]
    return ChallengeError(
        f"{SPEC_FILE} of task {task}: {setting} names {name!r}, which is none of the task's keys"
        f"{did_you_mean(name, names)}. They are: {excerpt(names, 20)}."
    )


def _with_respelt_weights(task: Task, keys: Sequence[str]) -> Task:
    if not task.spec.weighted_keys:
        return task
    weighted = {
        name: rule.model_copy(update={"weights": respelt(rule.weights, keys)})
        for name, rule in task.spec.weighted_keys.items()
    }
    return replace(task, spec=task.spec.model_copy(update={"weighted_keys": weighted}))


def _weighted_key(name: str, weights: Mapping[str, float], keys: Sequence[Key], task: str) -> Key:
    by_name = {key.name: key for key in keys}
    for part in weights.keys() - by_name.keys():
        raise _unknown_key(f"weighted_keys.{name}", part, keys, task)
    rises_with_merit = {weight * by_name[part].sign > 0 for part, weight in weights.items() if weight}
    if len(rises_with_merit) != 1 or "." in name:
        raise ChallengeError(
            f"{SPEC_FILE} of task {task}: weighted_keys.{name} needs a name without a dot, and weights that agree on "
            "which way is better. Where higher and lower keys are mixed, give one sort negative weights."
        )
    return Key(name, rises_with_merit.pop(), WEIGHTED)


def _check_ranking(task: Task, keys: Sequence[Key], groups: Groups) -> None:
    """Now, and not when the challenge has closed."""
    rule = task.spec.ranking
    for pattern in [*rule.metrics, *rule.tie_break] if rule else ():
        if not matching(pattern, keys):
            raise _unknown_key("ranking", pattern, keys, task.rules.id)
    if rule and rule.within and groups.columns and groups.column(rule.within) is None:
        raise ChallengeError(
            f"{SPEC_FILE} of task {task.rules.id}: ranking.within names {rule.within!r}, which is no column of "
            f"groups.csv{did_you_mean(rule.within, groups.columns)}."
        )
