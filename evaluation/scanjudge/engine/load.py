"""Turns a ground-truth folder into tasks, each with its kind, its plug-ins and its keys."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from scanjudge.contract.definition import Definition
from scanjudge.contract.evidence import OfWholeSet
from scanjudge.contract.kind import Kind
from scanjudge.contract.metric import PER_REGION, Metric
from scanjudge.contract.offers import Preparing, Recognition, Shipment
from scanjudge.contract.rules import Rules
from scanjudge.contract.task import AnyTask, Context
from scanjudge.core.errors import (
    BadFileError,
    ChallengeError,
    Finding,
    GroundTruthError,
    ScanjudgeError,
    blame_plugin,
    excerpt,
)
from scanjudge.core.schema import did_you_mean, validated
from scanjudge.engine.choice import has_metrics, with_metrics, without_broken_rules
from scanjudge.engine.derived import derived_keys, unknown_key
from scanjudge.engine.measure import Method
from scanjudge.engine.registry import Registry, is_built_in
from scanjudge.execution.jobs import Plugin
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.groups import GROUPS_FILE, Groups, read_groups
from scanjudge.ground_truth.places import find_task_folders, readable_ground_truth, require_one_reading
from scanjudge.ground_truth.task_files import DATASET_FILE, MANIFEST_FILE, SPEC_FILE, TASK_FILE, CommonSpec
from scanjudge.io.folders import children, find_file
from scanjudge.io.names import is_image
from scanjudge.results.derived import Rule
from scanjudge.results.keys import FAILED_CASES, RUN_TIME, Key, key_prefixes, matching, require_distinct
from scanjudge.results.model import Group

_LINKED = "linked cases"  # the column of patients, if the kind gives them
_NO_DATA = (".yaml", ".yml", ".md", ".txt", MANIFEST_FILE, GROUPS_FILE, DATASET_FILE)


@dataclass(frozen=True)
class LoadedTask:
    """`keys` and `derived` have `prefix` once `load_tasks` has seen the other tasks. `groups` have no scores yet."""

    kind: Kind
    definition: Definition
    task: AnyTask
    method: Method
    plugins_used: Sequence[Plugin]
    groups: Sequence[Group]
    patient_column: str | None
    notices: Sequence[Finding]
    keys: Sequence[Key]
    derived: Mapping[str, Rule]  # each after those that it is made of
    prefix: str = ""

    @property
    def id(self) -> str:
        return self.task.rules.id

    @property
    def rules(self) -> Rules:
        return self.task.rules

    @property
    def shipment(self) -> Shipment:
        return self.kind.offer(Preparing).shipment(self.task)

    def context(self, context: Context) -> Context:
        """With a runner whose workers load this task's plug-ins."""
        return replace(context, runner=replace(context.runner, plugins=self.definition.plugins))

    def prefixed(self, prefix: str) -> Self:
        derived = {
            prefix + name: rule.renamed([prefix + term for term in rule.terms]) for name, rule in self.derived.items()
        }
        return replace(self, prefix=prefix, keys=[key.prefixed(prefix) for key in self.keys], derived=derived)


def task_folders(root: Path, **options: Any) -> list[TaskFolder]:
    """The options are those of `find_task_folders`."""
    registry = Registry.with_files()

    def is_case_file(name: str) -> bool:
        return is_image(name) or (
            _may_be_data(name) and any(kind.offer(Recognition).is_case_file(name) for kind in registry.kinds())
        )

    def is_task(folder: Path) -> bool:
        return any(kind.offer(Recognition).is_declared(folder) for kind in registry.kinds())

    return find_task_folders(root, is_case_file, is_task=is_task, **options)


def kind_name(folder: TaskFolder, registry: Registry | None = None, metrics: Sequence[str] = ()) -> str:
    """What task.yaml says, or else the one kind that fits the files and has `metrics`. No plug-in file is run."""
    if folder.info.kind:
        return folder.info.kind
    registry = registry or Registry.with_files()
    with readable_ground_truth():
        names = [path.name for path in children(folder.data) if _may_be_data(path.name)]
        is_pair = folder.lone_prediction and folder.references
        kinds = list(registry.kinds_for_a_pair() if is_pair else registry.kinds())
        fitting = [kind for kind in kinds if kind.offer(Recognition).is_declared(folder.data)] or [
            kind
            for kind in kinds
            if kind.offer(Recognition).fits(folder) or any(map(kind.offer(Recognition).is_case_file, names))
        ]
        settings = {*folder.raw_spec, *folder.overrides}
    fitting = [kind for kind in fitting if settings <= _setting_names(kind, registry)] or fitting
    if metrics and not (len(fitting) == 1 and has_metrics(fitting[0], metrics)):
        having = [kind for kind in registry.kinds() if has_metrics(kind, metrics)]
        of_files = [kind for kind in having if kind.sharing is None and folder.references]
        able = [kind for kind in having if kind.offer(Recognition).could_read(folder)]
        fitting = [kind for kind in having if kind in fitting] or of_files or able or fitting
    if is_pair:
        fitting = [kind for kind in fitting if kind.sharing is None]  # the others score whole sets
    if len(fitting) == 1:
        return fitting[0].name
    if folder.lone_prediction and not folder.references:
        raise ChallengeError("--ground-truth is no folder, and no image or table in a format that can be read.")
    if folder.lone_prediction:
        raise ChallengeError(
            "The reference alone does not tell how to score this pair. Give --metric: mae, psnr or ssim for two "
            "images, dice for two label maps. If the reference should be a label map, check that it is the right file."
        )
    choices = [kind.name for kind in fitting]
    doubt = f", which fit {' and '.join(choices)}" if choices else ""
    raise ChallengeError(
        f"The kind of task {folder.id} is unclear from its files{doubt}. Run `scanjudge init DIR --kind KIND`, "
        f"or set `kind` in {TASK_FILE}, to one of: {excerpt(registry.kind_names(), 20)}."
    )


def _may_be_data(name: str) -> bool:
    return not is_image(name) and not name.lower().endswith(_NO_DATA)


def _setting_names(kind: Kind, registry: Registry) -> set[str]:
    models = [kind.spec, *(metric.settings for metric in registry.metrics(kind.name).values() if metric.settings)]
    return {PER_REGION, *(name for model in models for name in model.model_fields)}


def hides_cases(folder: TaskFolder, default: bool) -> bool:
    if "hide_cases" not in folder.raw_spec:
        return default
    given = {"hide_cases": folder.raw_spec["hide_cases"]}
    setting = validated(CommonSpec, given, f"{SPEC_FILE} of task {folder.id}").hide_cases
    return default if setting is None else setting


def define(folder: TaskFolder, metrics: Sequence[str] = ()) -> tuple[Kind, Definition]:
    """The task's kind and metrics, with its plug-ins loaded. No reference is read if task.yaml names the kind."""
    with readable_ground_truth():
        registry = Registry.with_files(folder.files.plugins)
        kind = registry.kind(kind_name(folder, registry, metrics))
    available = {name: _for_kind(metric, kind) for name, metric in registry.metrics(kind.name).items()}
    of_kind = [metric.name for metric in kind.metrics]
    files = {plugin.name for plugin in folder.files.plugins}
    added = [name for name, metric in available.items() if metric.plugin in files and name not in of_kind]
    return kind, Definition(folder, kind.name, kind.spec, available, of_kind, added, registry.plugins)


def _for_kind(metric: Metric, kind: Kind) -> Metric:
    """Where no single case is measured, a plug-in's function is given all cases at once."""
    if metric.measure is None or kind.sharing is None or kind.sharing.keep is None:
        return metric
    if metric.whole_set:
        raise ChallengeError(f"The metric {metric.name} cannot have `reduce`: it is given all cases at once.")
    return replace(metric, measure=None, reduce=OfWholeSet(metric.measure, takes_settings=bool(metric.settings)))


def load_task(folder: TaskFolder) -> LoadedTask:
    return _loaded(*define(folder), on_missing=None)


def _loaded(kind: Kind, definition: Definition, on_missing: str | None) -> LoadedTask:
    folder = definition.folder
    if on_missing and kind.has_worst_values:
        folder = replace(folder, overrides=folder.overrides | {"on_missing": on_missing})
        definition = replace(definition, folder=folder)
    notices = []
    if definition.inferred:
        notices.append(Finding.general(f"task {folder.id} was inferred to be {kind.name} from its ground truth"))
    with readable_ground_truth():
        if find_file(folder.home, SPEC_FILE) and not folder.raw_spec:
            cause = f"{SPEC_FILE} of task {folder.id} is empty, so every setting is at its default"
            notices.append(Finding.general(cause))
        task = _task(kind, definition)
        if task.reference.place.holds_images and task.rules.cases:
            require_one_reading(task.folder, of_label_maps=task.reference.reader.reads_labels)
        notices += [*task.notices, *task.folder.unlisted()]
        groups = read_groups(folder.data, folder.home).regrouped(task.spec.groupings)
    if groups.columns and task.references and not task.rules.cases:
        cause = f"{GROUPS_FILE} was not used: the predictions of task {folder.id} have no cases"
        notices.append(Finding.general(cause))
    keys = [*task.keys, *_requested_keys(task)]
    replaces_metrics_only = folder.overrides.keys() & {"metrics", "ranking", "weighted_keys"} == {"metrics"}
    if definition.replaced_metrics is not None or replaces_metrics_only:
        task, dropped = without_broken_rules(task, keys)
        notices += dropped
    if left_out := len(task.rules.left_out):
        chosen = len(task.rules.cases)
        cause = f"only {chosen} of the {chosen + left_out} cases of task {folder.id} are scored, as --cases asks"
        notices.append(Finding.general(cause))
    members = [Group(*each) for each in groups.members(list(task.rules.cases))]
    further_keys, derived = derived_keys(task, keys, groups, members)
    keys += further_keys
    if task.spec.weighted_keys:  # as respelt, for `rank` to compare
        weighted = {name: derived[name] for name in task.spec.weighted_keys}
        task = replace(task, spec=task.spec.model_copy(update={"weighted_keys": weighted}))
    _check_ranking(task, keys, groups)
    registry = Registry(definition.plugins)
    for metric in registry.metrics_without_kind():
        hint = did_you_mean(metric.kind, registry.kind_names())
        notices.append(Finding.general(f"the metric {metric.name} is not scored: {metric.kind!r} is no kind{hint}"))
    patient_column = groups.patient_column(task.spec.patient_column)
    of_links = Groups()
    if task.linked and not patient_column:
        patient_column = _LINKED
        of_links = Groups(list(task.linked), {_LINKED: list(task.linked.values())})
    return LoadedTask(
        kind=kind,
        definition=definition,
        task=task,
        method=Method(registry.found_in(kind.name), task.spec, task.selection, {key.part for key in task.keys}),
        plugins_used=registry.plugins_behind(kind.name, task.metrics),
        groups=[*members, *(Group(*each) for each in of_links.members(list(task.rules.cases)))],
        patient_column=patient_column,
        notices=notices,
        keys=keys,
        derived=derived,
    )


def _task(kind: Kind, definition: Definition) -> AnyTask:
    if not is_built_in(kind):
        with blame_plugin(definition.folder.id, f"loading the kind {kind.name}", (ScanjudgeError, BadFileError)):
            return kind.task(definition)
    try:
        return kind.task(definition)
    except GroundTruthError as error:
        if not definition.inferred:
            raise
        cause = f"{error.finding.cause} (the task was taken for {kind.name}; `scanjudge init` can set its kind)"
        raise GroundTruthError(replace(error.finding, cause=cause)) from None


def load_tasks(
    folders: Iterable[TaskFolder],
    on_missing: str | None = None,
    metrics: Sequence[str] = (),
    choose_cases: Callable[[Rules], Collection[str]] | None = None,
) -> list[LoadedTask]:
    """`on_missing` overrides the setting where a task's kind has worst values, and `metrics` replace each one's."""
    defined = [define(folder, metrics) for folder in folders]
    if metrics:
        defined = with_metrics(defined, metrics)
    tasks = [_loaded(kind, replace(definition, choose_cases=choose_cases), on_missing) for kind, definition in defined]
    prefixes = key_prefixes({task.id: task.kind.name for task in tasks}, {task.id: task.keys for task in tasks})
    tasks = [task.prefixed(prefixes[task.id]) for task in tasks]
    require_distinct(key for task in tasks for key in task.keys)
    return tasks


def _requested_keys(task: AnyTask) -> list[Key]:
    """Those that the settings add to the metrics' own."""
    spec, may_fail = task.spec, task.rules.on_missing == "worst"
    if spec.run_time and task.references and not task.rules.cases:
        raise ChallengeError(f"run_time is a mean over cases, and the predictions of task {task.rules.id} have none.")
    if spec.run_time and may_fail and not spec.run_time_limit_s:
        raise ChallengeError(
            f"on_missing is worst, so a case that fails at once would improve RunTime. In {SPEC_FILE}, set "
            "run_time_limit_s to the phase's time limit, which such a case then counts as."
        )
    return [key for key, is_wanted in ((FAILED_CASES, may_fail), (RUN_TIME, spec.run_time)) if is_wanted]


def _check_ranking(task: AnyTask, keys: Sequence[Key], groups: Groups) -> None:
    """Now, and not when the challenge has closed."""
    rule = task.spec.ranking
    if rule is None:
        return
    for pattern in [*rule.metrics, *rule.tie_break]:
        if not matching(pattern, keys):
            raise unknown_key("ranking", pattern, [key.name for key in keys], task.rules.id)
    if rule.within and groups.columns and groups.column(rule.within) is None:
        raise ChallengeError(
            f"{SPEC_FILE} of task {task.rules.id}: ranking.within names {rule.within!r}, which is no column of "
            f"groups.csv{did_you_mean(rule.within, groups.columns)}."
        )
