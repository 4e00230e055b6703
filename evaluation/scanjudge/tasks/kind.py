"""A kind of task is one record. Everything but its name and how to load a task has a default."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from scanjudge.core.errors import ChallengeError, excerpt
from scanjudge.core.schema import Settings, did_you_mean, merged, plain_keys, respelt, validated
from scanjudge.execution.plugin_code import Plugin
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import SPEC_FILE, CommonSpec, MetricNames
from scanjudge.results.keys import Key
from scanjudge.results.model import ScoredTask
from scanjudge.tasks.base import Task
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.resampling import Resampled, Resampling, resample_cases
from scanjudge.tasks.rules import Rules
from scanjudge.tasks.selection import PER_REGION, Selection

Spec = TypeVar("Spec", bound=CommonSpec)


@dataclass(frozen=True)
class Starter:
    """A kind's lines in the two files that `init` writes. Those on the metrics and their settings are added."""

    spec_lines: Sequence[str] = ()
    task_lines: Sequence[str] = ()
    metrics: Sequence[str] | None = None  # by default those in use; empty if `spec_lines` has that line


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and keeps any name as text


@dataclass(frozen=True)
class Table:
    """A table that `rank` prints, shows and writes as `<name>.csv`."""

    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]


@dataclass(frozen=True)
class RankingExtras:
    """What a kind adds to a ranking. Each of `values` is a list that goes into ranking.json."""

    tables: Sequence[Table] = ()
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    notices: Sequence[str] = ()


class _RegionMetrics(Settings):
    metrics: MetricNames


def _case_list(task: ScoredTask) -> Collection[str]:
    return task.cases.values


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str  # as `kind` has it in task.yaml
    load: Callable[[Definition], Task]
    rules: type[Rules]  # reads the task's entry in a participants' manifest
    title: str = ""
    spec: type[CommonSpec] = CommonSpec
    metrics: Sequence[Metric] = ()
    part_title: str = "part"  # what a key's part is: a region, a dataset
    extras: Sequence[str] = ()  # the pip extras that scoring needs
    has_worst_values: bool = False  # `--on-missing` applies
    scores_label_maps: bool = False  # so a scan beside a reference cannot be mistaken for it
    can_exclude_parts: bool = False  # `rank --exclude-dataset` applies

    recognises: Callable[[TaskFolder], bool] = lambda folder: False  # asked where task.yaml names no kind
    is_case_file: Callable[[str], bool] = lambda name: False  # beside images, which always are
    starter: Callable[[Any], Starter] = lambda task: Starter()

    resample: Callable[[Resampling, Key], Resampled] = resample_cases
    case_list: Callable[[ScoredTask], Collection[str]] = _case_list  # must be the same for entries to be compared
    ranking_extras: Callable[[Resampling, Sequence[int], int | None], RankingExtras] | None = None  # order, baseline
    section: Path | str = ""  # its part of the report: a Jinja file or text, given `task` and `pictures`
    comparing: Callable[[Mapping[str, Any], bool], dict[str, Any]] | None = None  # completes `compare`'s settings
    predicting: Callable[[], Any] | None = None  # gives a `Predicting`, which `scanjudge predict` needs


@dataclass(frozen=True)
class Definition:
    """A task before it is loaded: its folder, its kind, and the metrics that it may choose from."""

    folder: TaskFolder
    kind: Kind
    available: Mapping[str, Metric]
    plugins: tuple[Plugin, ...]
    inferred: bool = False

    @cached_property
    def _settings_classes(self) -> list[type[Settings]]:
        classes = list(dict.fromkeys(metric.settings for metric in self.available.values() if metric.settings))
        for name in {name for own in classes for name in own.model_fields} & set(self.kind.spec.model_fields):
            raise ChallengeError(f"A metric's setting is called {name}, which {SPEC_FILE} already uses; rename it.")
        return classes

    @cached_property
    def _metric_keys(self) -> list[str]:
        return [name for settings in self._settings_classes for name in settings.model_fields]

    @cached_property
    def _given(self) -> dict[str, Any]:
        return self.folder.files.spec([self.kind.spec, *self._settings_classes]) | self.folder.overrides

    @property
    def _where(self) -> str:
        return f"{SPEC_FILE} of task {self.folder.id}"

    def spec(self, model: type[Spec], **defaults: Any) -> Spec:
        """The settings that belong to the kind rather than to one of its metrics."""
        others = [*self._metric_keys, PER_REGION] if self._metric_keys else []
        own = {name: value for name, value in self._given.items() if name not in others}
        return validated(model, defaults | own, self._where, also_known=others)

    def select(self, names: Sequence[str], parts: Collection[str] = ()) -> Selection:
        """The metrics of these names with their settings, for a task with these regions."""
        per_region = self._per_region(parts)
        lists = {
            part: validated(_RegionMetrics, {"metrics": own["metrics"]}, self._where).metrics
            for part, own in per_region.items()
            if "metrics" in own
        }
        part_metrics = {part: lists.get(part, list(names)) for part in parts} if lists else {}
        in_use = {metric.name: metric for own in part_metrics.values() or [names] for metric in self._metrics(own)}
        by_part = {part: self._settings(own, parts) for part, own in per_region.items()}
        return Selection(tuple(in_use.values()), part_metrics, self._settings({}, parts), by_part)

    def _metrics(self, names: Sequence[str]) -> list[Metric]:
        for n, name in enumerate(names):
            if name not in self.available:
                raise ChallengeError(
                    f"{self._where} is invalid: metrics.{n}: {name!r} is no metric"
                    f"{did_you_mean(name, self.available)}. There are: {excerpt(self.available, 60)}."
                )
        if len(set(names)) < len(names):
            raise ChallengeError(f"{self._where} is invalid: metrics lists a metric twice.")
        chosen = [self.available[name] for name in names]
        if str(self._given.get("on_missing")).lower() == "worst":
            for metric in chosen:
                if metric.compute and metric.worst is None and metric.reduce is None:
                    raise ChallengeError(f"on_missing is worst, but the metric {metric.name} declares no worst value.")
        return chosen

    def _settings(self, overrides: Mapping[str, Any], parts: Collection[str]) -> dict[type[Settings], Settings]:
        given = merged(self._given, overrides, self._settings_classes)
        given |= {name: respelt(given[name], parts) for name in self._metric_keys if isinstance(given.get(name), dict)}
        return {
            settings: validated(settings, {k: v for k, v in given.items() if k in settings.model_fields}, self._where)
            for settings in self._settings_classes
        }

    def _per_region(self, parts: Collection[str]) -> dict[str, dict[str, Any]]:
        given = self._given.get(PER_REGION) or {}
        if not isinstance(given, dict) or not all(isinstance(own, dict) for own in given.values()):
            raise ChallengeError(
                f"{self._where} is invalid: {PER_REGION} should give settings for each region by name."
            )
        try:
            by_part = {part: plain_keys(own) for part, own in respelt(given, parts).items()}
        except ValueError as error:
            raise ChallengeError(f"{self._where} is invalid: {PER_REGION}: {error}.") from None
        for part, own in by_part.items():
            if part not in parts:
                fault = f"{part!r} is no region{did_you_mean(part, parts)}"
            elif unknown := [name for name in own if name not in (*self._metric_keys, "metrics")]:
                fault = f"{unknown[0]!r} is no metric's setting{did_you_mean(unknown[0], self._metric_keys)}"
            else:
                continue
            raise ChallengeError(f"{self._where} is invalid: {PER_REGION}: {fault}.")
        return by_part
