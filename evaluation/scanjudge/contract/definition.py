"""A task before it is loaded: its settings as they were given, and the metrics that it may choose from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import PurePath
from typing import TypeVar

from scanjudge.contract.metric import PER_REGION, Metric, Selection
from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import ALL_CASES, Files, Place, Rules
from scanjudge.contract.task import PREDICTION, Input, Inputs, Task, reference_inputs
from scanjudge.core.errors import ChallengeError, Finding, UsageError, blame_ground_truth, excerpt
from scanjudge.core.schema import Settings, did_you_mean, merged, plain_keys, respelt, validated
from scanjudge.execution.jobs import Plugin
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Layout, side_folder_of
from scanjudge.ground_truth.task_files import SPEC_FILE, CommonSpec, MetricNames
from scanjudge.io.ids import case_id
from scanjudge.io.names import split_name
from scanjudge.io.placement import ReferenceGrid, reference_notices

Spec = TypeVar("Spec", bound=CommonSpec)
Truth = TypeVar("Truth")
References = dict[str, dict[str, Files]]  # case -> role -> files


class _RegionMetrics(Settings):
    metrics: MetricNames


@dataclass(frozen=True)
class Definition:
    """Without `metrics` in its settings, a task has its kind's usual ones, and those that its plug-in files add."""

    folder: TaskFolder
    kind: str
    spec_class: type[CommonSpec]
    available: Mapping[str, Metric]
    kind_metrics: Sequence[str]  # the kind's
    added_metrics: Sequence[str]
    plugins: tuple[Plugin, ...]
    replaced_metrics: Sequence[str] | None = None  # what `metrics` was before `--metric`
    choose_cases: Callable[[Rules], Collection[str]] | None = None  # `--cases`; these rules have no grids yet

    @property
    def inferred(self) -> bool:
        return not self.folder.info.kind

    @cached_property
    def _settings_classes(self) -> list[type[Settings]]:
        classes = list(dict.fromkeys(metric.settings for metric in self.available.values() if metric.settings))
        names = {name for settings in classes for name in settings.model_fields}
        if taken := sorted(names.intersection(self.spec_class.model_fields)):
            raise ChallengeError(f"A metric's setting is called {taken[0]}, which {SPEC_FILE} already uses; rename it.")
        return classes

    @cached_property
    def _metric_keys(self) -> list[str]:
        return [name for settings in self._settings_classes for name in settings.model_fields]

    @cached_property
    def _given(self) -> dict[str, object]:
        return self.folder.files.spec([self.spec_class, *self._settings_classes]) | self.folder.overrides

    @property
    def _where(self) -> str:
        return f"{SPEC_FILE} of task {self.folder.id}"

    def spec(self, model: type[Spec], **defaults: object) -> Spec:
        """The settings that belong to the kind rather than to one of its metrics."""
        others = [*self._metric_keys, PER_REGION] if self._metric_keys else []
        of_kind = {name: value for name, value in self._given.items() if name not in others}
        return validated(model, defaults | of_kind, self._where, also_known=others)

    def task(
        self,
        spec: Spec,
        inputs: Inputs,
        truth: Truth,
        *,
        parts: Sequence[str] = (),
        metrics: Sequence[str] | None = None,
        cases: Sequence[str] | None = None,
        narrow: Callable[[Truth, list[str]], Truth] | None = None,
    ) -> Task[Spec, Truth]:
        """Finds the inputs' files, and reads their grids. `replace` then changes whatever the kind knows better.

        `parts` have keys of their own. `metrics` replace the settings' list, and `cases` those of the first input.
        `narrow` cuts `truth` down to some of the cases. Without it, a kind with `truth` or `cases` refuses `--cases`.
        """
        _check_inputs(self.kind, inputs)
        added = [] if "metrics" in self._given else self.added_metrics
        if added:
            spec = spec.model_copy(update={"metrics": [*(spec.metrics or self.kind_metrics), *added]})
        listed = spec.metrics or self.kind_metrics
        selection = self.select(listed if metrics is None else [*metrics, *added], parts)
        folder = _with_places(self.folder, inputs)
        references = _find_references(folder, inputs)
        folder.require_cases(len(references if cases is None else cases))
        first, *_ = reference_inputs(inputs).values()
        all_cases = list(references if cases is None else cases)
        rules = Rules(
            id=folder.id,
            kind=self.kind,
            required=folder.info.required,
            on_missing=spec.on_missing,
            hide_cases=spec.hide_cases,
            output_socket=spec.output_socket,
            reader=inputs[PREDICTION].reader,
            place=inputs[PREDICTION].place,
            cases=all_cases,
            aliases=_aliases(references, first, folder),
        )
        if self.choose_cases:
            if narrow is None and (truth is not None or cases is not None or ALL_CASES in references):
                raise UsageError(f"Task {folder.id} is scored as one set, so --cases has nothing to choose from.")
            chosen = set(self.choose_cases(rules))
            kept = [case for case in all_cases if case in chosen]
            rules = rules.replaced(cases=kept, left_out=[case for case in all_cases if case not in chosen])
            references = {case: files for case, files in references.items() if case in chosen or case == ALL_CASES}
            truth = narrow(truth, kept) if narrow else truth
        rules, notices = _with_grids(rules, references, first.place, folder) if first.reader.on_grid else (rules, [])
        _require_worst_values(rules, selection.metrics)
        return Task(
            folder=folder,
            spec=spec,
            selection=selection,
            keys=selection.keys(parts),
            inputs=inputs,
            references=references,
            rules=rules,
            truth=truth,
            notices=notices,
        )

    def select(self, names: Sequence[str], parts: Collection[str] = ()) -> Selection:
        """The metrics of these names with their settings, for a task with these regions."""
        per_region = self._per_region(parts)
        lists = self.region_metrics(parts)
        usual = names if self.replaced_metrics is None else self.replaced_metrics
        part_metrics = {part: lists.get(part, list(usual)) for part in parts} if lists else {}
        if self.replaced_metrics is not None:  # a metric of the task keeps its regions, and any other has all
            placed = {name for listed in part_metrics.values() for name in listed}
            for part, listed in part_metrics.items():
                part_metrics[part] = [name for name in names if name in listed or name not in placed]
        in_use = {
            metric.name: metric for listed in part_metrics.values() or [names] for metric in self._metrics(listed)
        }
        by_part = {part: self._settings(given, parts) for part, given in per_region.items()}
        return Selection(tuple(in_use.values()), part_metrics, self._settings({}, parts), by_part)

    def region_metrics(self, parts: Collection[str] | None) -> dict[str, list[str]]:
        """The regions that have a list of their own. `parts` is None while the task's regions are not known."""
        return {
            part: validated(_RegionMetrics, {"metrics": given["metrics"]}, self._where).metrics
            for part, given in self._per_region(parts).items()
            if "metrics" in given
        }

    def _metrics(self, names: Sequence[str]) -> list[Metric]:
        for n, name in enumerate(names):
            if name not in self.available:
                raise ChallengeError(
                    f"{self._where} is invalid: metrics.{n}: {name!r} is no metric"
                    f"{did_you_mean(name, self.available)}. There are: {excerpt(self.available, 60)}."
                )
        if len(set(names)) < len(names):
            raise ChallengeError(f"{self._where} is invalid: metrics lists a metric twice.")
        return [self.available[name] for name in names]

    def _settings(self, overrides: Mapping[str, object], parts: Collection[str]) -> dict[type[Settings], Settings]:
        given = merged(self._given, overrides, self._settings_classes)
        given |= {name: respelt(given[name], parts) for name in self._metric_keys if isinstance(given.get(name), dict)}
        return {
            settings: validated(settings, {k: v for k, v in given.items() if k in settings.model_fields}, self._where)
            for settings in self._settings_classes
        }

    def _per_region(self, parts: Collection[str] | None) -> dict[str, dict[str, object]]:
        given = self._given.get(PER_REGION) or {}
        if not isinstance(given, dict) or not all(isinstance(block, dict) for block in given.values()):
            raise ChallengeError(
                f"{self._where} is invalid: {PER_REGION} should give settings for each region by name."
            )
        parts = given if parts is None else parts
        try:
            by_part = {part: plain_keys(block) for part, block in respelt(given, parts).items()}
        except ValueError as error:
            raise ChallengeError(f"{self._where} is invalid: {PER_REGION}: {error}.") from None
        for part, block in by_part.items():
            if part not in parts:
                fault = f"{part!r} is no region{did_you_mean(part, parts)}"
            elif unknown := [name for name in block if name not in (*self._metric_keys, "metrics")]:
                fault = f"{unknown[0]!r} is no metric's setting{did_you_mean(unknown[0], self._metric_keys)}"
            else:
                continue
            raise ChallengeError(f"{self._where} is invalid: {PER_REGION}: {fault}.")
        return by_part


def _check_inputs(kind: str, inputs: Inputs) -> None:
    references = reference_inputs(inputs)
    if PREDICTION not in inputs or not references:
        raise ChallengeError(f"The kind {kind} needs the input `{PREDICTION}`, and one of the ground truth.")
    first, *_ = references.values()
    if not first.reader.on_grid and any(declared.reader.on_grid for declared in inputs.values()):
        raise ChallengeError(f"The kind {kind} reads images on a grid, so its first input must be one too.")
    for (role, one), (other_role, other) in combinations(references.items(), 2):
        if isinstance(one.place, PerCase) and one.place == other.place and one.reader.reads_like(other.reader):
            raise ChallengeError(
                f"The inputs {role} and {other_role} of the kind {kind} would be the same files. "
                f'Give one a place, such as PerCase("{other_role}/{{case}}").'
            )


def _with_places(folder: TaskFolder, inputs: Inputs) -> TaskFolder:
    """The first input's template is the layout unless one is stated, and the others' files are no cases."""
    places = [declared.place for declared in reference_inputs(inputs).values()]
    templates = [place.template for place in places if isinstance(place, PerCase) and place.holds_images]
    if templates and places[0].holds_images:
        first = templates.pop(0)
        if first != PerCase().template and not folder.stated_layout:
            folder = replace(folder, layout=Layout((), first))
    reserved = tuple(template for template in templates if not side_folder_of(template))
    return replace(folder, reserved=reserved) if reserved else folder


def _find_references(folder: TaskFolder, inputs: Inputs) -> References:
    references: References = {}
    for position, (role, declared) in enumerate(reference_inputs(inputs).items()):
        for case, files in declared.place.find(folder, list(references) if position else None).items():
            references.setdefault(case, {})[role] = files
    return references


def _with_grids(rules: Rules, references: References, place: Place, folder: TaskFolder) -> tuple[Rules, list[Finding]]:
    """With what the first input's headers give, and notices about those headers."""
    grids, other_grids, frames, notices = {}, {}, {}, []
    for case, by_role in references.items():
        files, *_ = by_role.values()
        with blame_ground_truth(files[0].name):
            header = place.header(case, files, folder)
            reference = ReferenceGrid.of(header)
        grids[case] = reference.grid
        if reference.other_grids:
            other_grids[case] = reference.other_grids
        if reference.frame_of_reference:
            frames[case] = reference.frame_of_reference
        notices += reference_notices(files[0].name, header)
    return rules.replaced(cases=grids, other_grids=other_grids, frames=frames), notices


def _aliases(references: References, first: Input, folder: TaskFolder) -> dict[str, str]:
    """A lone prediction's name. Or else the reference images' names, if each differs from its case's id."""
    if folder.lone_prediction:
        name = folder.lone_prediction.name
        return {stem: case for stem in (case_id(name), PurePath(name).stem) for case in references}
    if not (first.reader.on_grid and first.place.holds_images):
        return {}
    aliases = {}
    for case, by_role in references.items():
        (file, *_), *_ = by_role.values()
        if (stem := split_name(file.name)[0]) != case:
            aliases[stem] = case
    return aliases if len(aliases) == len(references) else {}


def _require_worst_values(rules: Rules, metrics: Sequence[Metric]) -> None:
    if rules.on_missing != "worst":
        return
    for metric in metrics:
        if not metric.whole_set and metric.worst is None:
            raise ChallengeError(f"on_missing is worst, but the metric {metric.name} declares no worst value.")
        if metric.whole_set and metric.measure and not rules.reader.has_empty:
            raise ChallengeError(
                f"on_missing is worst, but the metric {metric.name} has `reduce`, and its kind has no empty prediction "
                "to stand in for a failed case. Give the kind `empty`, as its reader's method or `file_kind`'s "
                "argument, or set `on_missing: reject`."
            )
