"""The kinds of task and their metrics: those in the folder `kinds`, and those of plug-ins."""

import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Self

from scanjudge.contract.kind import Kind
from scanjudge.contract.metric import Metric
from scanjudge.core.errors import ChallengeError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.execution.jobs import Plugin, installed_plugins
from scanjudge.results.model import ScoredTask


@cache
def built_in_kinds() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.parent.glob("kinds/*/kind.py"))


@dataclass(frozen=True)
class _Declared:
    """A record, and the `module:attribute` that holds it."""

    record: Kind | Metric
    found_in: str
    plugin: str = ""

    @cached_property
    def metrics(self) -> list[Metric]:
        records = self.record.metrics if isinstance(self.record, Kind) else [self.record]
        return [replace(metric, found_in=self.found_in, plugin=self.plugin) for metric in records]


@cache
def _built_in(name: str) -> _Declared:
    found_in = f"scanjudge.kinds.{name}.kind:KIND"
    return _Declared(pkgutil.resolve_name(found_in), found_in)


def is_built_in(kind: Kind) -> bool:
    """The name does not tell, since a task's plug-in may have one of ours."""
    return kind.name in built_in_kinds() and kind is _built_in(kind.name).record


def built_in_kind_of(result: ScoredTask) -> Kind | None:
    """None if a plug-in's kind gave that result, or one that this release does not have."""
    if result.provenance.kind_from_plugin or result.kind not in built_in_kinds():
        return None
    return Registry(()).kind(result.kind)


@dataclass(frozen=True)
class Registry:
    """What one task can use. One task's plug-ins are never seen by another."""

    plugins: tuple[Plugin, ...]

    @classmethod
    def with_files(cls, plugins: Iterable[Plugin] = ()) -> Self:
        """The built-in kinds, the installed plug-ins, and these."""
        return cls((*installed_plugins(), *plugins))

    @cached_property
    def _files(self) -> set[str]:
        """The plug-ins that came with the task."""
        return {plugin.name for plugin in self.plugins if not plugin.installed_as}

    @cached_property
    def _declared(self) -> list[_Declared]:
        found: dict[int, _Declared] = {}
        for plugin in self.plugins:
            module = plugin.module()
            for attribute, value in vars(module).items():
                if isinstance(value, Kind | Metric):
                    found.setdefault(id(value), _Declared(value, f"{module.__name__}:{attribute}", plugin.name))
        return list(found.values())

    def _plugin_kinds(self) -> list[_Declared]:
        """A plug-in may also just import one of ours."""
        return [
            declared
            for declared in self._declared
            if isinstance(declared.record, Kind) and not is_built_in(declared.record)
        ]

    def kind_names(self) -> list[str]:
        return list(dict.fromkeys([*built_in_kinds(), *(declared.record.name for declared in self._plugin_kinds())]))

    def _declaration(self, name: str) -> _Declared:
        """A kind in a task's files hides ours, so that a new built-in kind cannot break a task that has its name."""
        found = [declared for declared in self._plugin_kinds() if declared.record.name == name]
        if name in built_in_kinds() and not any(declared.plugin in self._files for declared in found):
            found.append(_built_in(name))
        if not found:
            known = self.kind_names()
            hint = did_you_mean(name, known)
            raise ChallengeError(f"task.kind {name!r} is unknown{hint}; there are {excerpt(known, 20)}.")
        if len(found) > 1:
            raise ChallengeError(f"The plug-in {found[0].plugin} defines the kind {name}, which exists; rename it.")
        return found[0]

    def kind(self, name: str) -> Kind:
        kind = self._declaration(name).record
        assert isinstance(kind, Kind)
        return kind

    def found_in(self, kind: str) -> str:
        return self._declaration(kind).found_in

    def kinds(self) -> Iterator[Kind]:
        """Each is imported only when the caller gets to it."""
        return map(self.kind, self.kind_names())

    def kinds_for_a_pair(self) -> Iterator[Kind]:
        """Without importing those of ours whose package says that they score `WHOLE_SETS`, which is slow."""
        packages = {name: import_module(f"scanjudge.kinds.{name}") for name in built_in_kinds()}
        return (self.kind(name) for name in self.kind_names() if not hasattr(packages.get(name), "WHOLE_SETS"))

    def metrics(self, kind: str) -> dict[str, Metric]:
        """By name: the kind's metrics, then those that plug-ins add to it."""
        of_kind = self.kind(kind).metrics
        by_name = {metric.name: metric for metric in self._declaration(kind).metrics}
        for declared in self._declared:
            record = declared.record
            if not isinstance(record, Metric) or record.kind != kind or any(record is metric for metric in of_kind):
                continue
            if record.name in by_name:
                raise ChallengeError(
                    f"The plug-in {declared.plugin} defines the metric {record.name}, which exists. "
                    "Give it another name; it may keep the key."
                )
            (by_name[record.name],) = declared.metrics
        return by_name

    def metrics_without_kind(self) -> list[Metric]:
        """Those in the task's files that no kind can use, as after a slip in the kind's name."""
        records = [declared.record for declared in self._declared if declared.plugin in self._files]
        listed = {id(metric) for record in records if isinstance(record, Kind) for metric in record.metrics}
        unlisted = [record for record in records if isinstance(record, Metric) and id(record) not in listed]
        return [metric for metric in unlisted if metric.kind not in self.kind_names()]

    def plugins_behind(self, kind: str, metrics: Sequence[Metric]) -> list[Plugin]:
        """Those that bear on a task's scores: all but installed plug-ins whose kinds and metrics it does not use."""
        used = {self._declaration(kind).plugin, *(metric.plugin for metric in metrics)}
        unused = {declared.plugin for declared in self._declared} - used
        return [plugin for plugin in self.plugins if not plugin.installed_as or plugin.name not in unused]
